"""Imitation from states when the learner's physics differ from the demonstrator's."""

import sys
from functools import partial
from itertools import product

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformAction

import sojourn
from benchmarks.harness import expert_return, one_per_core, recording, row, run, shared_expert

TASKS = ("Hopper", "Walker2d", "HalfCheetah", "Ant")
CHANGES = ({"gravity": 0.5}, {"density": 2}, {"joint_friction": 3})
SECONDS, LONGER, ENOUGH = 60, 240, 0.85
PLAIN = ("--settings", "discriminator.penalty=0", "absorbing=false", "end_weight=0")
METHODS = {name: ("--method", name) for name in ("match", "i2l", "gaifo")}
METHODS["plain"] = ("--method", "gaifo", *PLAIN)


def tendons():
    """A hopper with two opposed motors on each joint: six actions from 0 to 1."""
    pulls = Box(0, 1, (6,), np.float32)
    return TransformAction(gymnasium.make("Hopper-v4"), lambda pull: pull[:3] - pull[3:], pulls)


def as_words(change):
    return [f"{name}={factor}" for name, factor in change.items()]


def score(policy, task, change, env=None):
    """As a share of the recording's return, in Gymnasium's own environment."""
    options = {"dynamics": change, "simulator": "gymnasium", "episodes": 5, "seed": 10_000}
    return sojourn.evaluate(policy, env or f"{task}-v4", **options).mean_return / expert_return(
        task
    )


def learn(job, task, change, *words, core, env=None, seconds=SECONDS):
    place = ("--env", env or f"{task}-v4", "--dynamics", *as_words(change))
    done = run(*job, *place, "--seconds", seconds, *words, core=core)
    return done, f"{score(done.policy, task, change, env):.2f}"


def imitate(task, change, *words, **options):
    return learn(("imitate", recording(task)), task, change, *words, **options)[1]


def table(*methods):
    """`plain` is gaifo as it was published: no penalty on the slope, and no absorbing ends."""
    methods = methods or METHODS

    def cell(job, core):
        task, change, method = job
        return imitate(task, change, "--states-only", *METHODS[method], core=core)

    scores = one_per_core(cell, product(TASKS, CHANGES, methods))
    for task, change in product(TASKS, CHANGES):
        unchanged = f"{score(shared_expert(task), task, change):.2f}"
        row(task, *as_words(change), unchanged, *(next(scores) for _ in methods))


def named(cell):
    task, changed = cell.split(":")
    return task, next(each for each in CHANGES if changed in each)


def longer(*cells):
    """For cells like Hopper:density: match for longer, and then PPO on the true reward from it."""

    def cell(name, core):
        task, change = named(name)
        job, options = ("imitate", recording(task), "--states-only"), {"core": core}
        done, matched = learn(job, task, change, seconds=LONGER, **options)
        if float(matched) >= ENOUGH:
            return name, matched, ""
        # Five times the rate undoes the caution of --init.
        job = (
            "train",
            "--method",
            "ppo",
            "--init",
            done.folder,
            "--settings",
            "learning_rate=3e-3",
        )
        return name, matched, learn(job, task, change, seconds=LONGER / 2, **options)[1]

    for found in one_per_core(cell, cells):
        row(*found)


def rivals(*cells):
    """The other two methods, for as long."""

    def cell(job, core):
        words = ("--states-only", "--method", job[1])
        return *job, imitate(*named(job[0]), *words, core=core, seconds=LONGER)

    for found in one_per_core(cell, product(cells, ("i2l", "gaifo"))):
        row(*found)


def hopper(only=""):
    """More methods, seeds and controls under half gravity."""
    halved = partial(imitate, "Hopper", CHANGES[0])
    jobs = {f"{name}, states": ["--states-only", "--method", name] for name in ("gail-s", "bco")}
    jobs |= {f"{name}, with actions": ["--method", name] for name in ("gail", "airl")}
    jobs |= {f"match, seed {seed}": ["--states-only", "--seed", seed] for seed in (1, 2)}
    jobs["gaifo under trpo"] = ["--states-only", "--method", "gaifo", "--learner", "trpo"]
    for setting in ("capacity=1", "capacity=20", "discriminator.learning_rate=0"):
        jobs[f"i2l, {setting}"] = ["--states-only", "--method", "i2l", "--settings", setting]
    jobs = {name: partial(halved, *words) for name, words in jobs.items()}
    for name in ("match", "i2l"):
        words = ("--states-only", "--method", name)
        jobs[f"{name}, six actions"] = partial(halved, *words, env=f"{__spec__.name}:tendons")
    jobs = {name: job for name, job in jobs.items() if name.startswith(only)}
    for name, found in zip(
        jobs, one_per_core(lambda job, core: job(core=core), jobs.values()), strict=True
    ):
        row(name, found)


if __name__ == "__main__":
    {"table": table, "longer": longer, "rivals": rivals, "hopper": hopper}[sys.argv[1]](
        *sys.argv[2:]
    )
