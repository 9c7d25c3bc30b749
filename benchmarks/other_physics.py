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
METHODS, SECONDS = ("match", "i2l", "gaifo"), 60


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


def imitate(task, change, *words, core, env=None):
    place = ("--env", env or f"{task}-v4", "--dynamics", *as_words(change))
    done = run("imitate", recording(task), *place, "--seconds", SECONDS, *words, core=core)
    return f"{score(done.policy, task, change, env):.2f}"


def table():
    def cell(job, core):
        task, change, method = job
        return imitate(task, change, "--states-only", "--method", method, core=core)

    scores = one_per_core(cell, product(TASKS, CHANGES, METHODS))
    for task, change in product(TASKS, CHANGES):
        unchanged = f"{score(shared_expert(task), task, change):.2f}"
        row(task, *as_words(change), unchanged, *(next(scores) for _ in METHODS))


def hopper():
    """More methods, seeds and controls under half gravity."""
    learn = partial(imitate, "Hopper", CHANGES[0])
    jobs = {f"{name}, states": ["--states-only", "--method", name] for name in ("gail-s", "bco")}
    jobs |= {f"{name}, with actions": ["--method", name] for name in ("gail", "airl")}
    jobs |= {f"match, seed {seed}": ["--states-only", "--seed", seed] for seed in (1, 2)}
    jobs["gaifo under trpo"] = ["--states-only", "--method", "gaifo", "--learner", "trpo"]
    for setting in ("capacity=1", "capacity=20", "discriminator.learning_rate=0"):
        jobs[f"i2l, {setting}"] = ["--states-only", "--method", "i2l", "--settings", setting]
    jobs = {name: partial(learn, *words) for name, words in jobs.items()}
    for name in ("match", "i2l"):
        words = ("--states-only", "--method", name)
        jobs[f"{name}, six actions"] = partial(learn, *words, env=f"{__spec__.name}:tendons")
    for name, found in zip(
        jobs, one_per_core(lambda job, core: job(core=core), jobs.values()), strict=True
    ):
        row(name, found)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("table", "hopper"):
        {"table": table, "hopper": hopper}[name]()
