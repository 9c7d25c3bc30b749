"""Grounding a simulator, where the real system is a second simulator.

python -m benchmarks.grounding references|default|garat|rivals|curve|planted
python -m benchmarks.grounding one PAIR METHOD REAL_STEPS SEED [SETTING=VALUE ...]

Policies are kept in benchmarks/results/grounding, and reused.
"""

import json
import shutil
import sys
import tempfile
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sojourn
from benchmarks.figures import figure
from benchmarks.harness import RESULTS, SEEDS, one_per_core, row, run
from sojourn.simulators.task import Task

KEPT, EPISODES, LOG_NOISE = RESULTS / "grounding", 20, 0.15


class Pair(NamedTuple):
    env: str
    real: dict
    steps: int = 1_000_000
    """Of the simulator's policy."""
    retraining: int = 400_000
    sim: dict = {}  # noqa: RUF012


def scaled(**factors):
    return {"dynamics": {name.replace("mass_", "mass."): each for name, each in factors.items()}}


PAIRS = {
    "pendulum": Pair("InvertedPendulum-v5", scaled(mass_pole=50), 100_000, 100_000),
    "hopper": Pair("Hopper-v5", scaled(mass_torso=1.64)),
    "cheetah": Pair("HalfCheetah-v5", scaled(density=1.43)),
    "walker": Pair("Walker2d-v5", scaled(mass_torso=2.73)),
    "late": Pair("HalfCheetah-v5", scaled(delay=2, motor=0.7)),
    "friction": Pair("Hopper-v5", scaled(contact_friction=1.1)),
    "ant": Pair("Ant-v4", {}, 600_000, 250_000, scaled(gravity=0.5)),
    "minitaur": Pair("sojourn/Minitaur-v0", {"env_kwargs": {"motors": "measured"}}, 60_000, 25_000),
}
HEAVY, COMPARED = list(PAIRS)[:4], ("pendulum", "cheetah")
UNTRAINED = "game.learner.learning_rate=0"
RIVALS = ["gat", "rgat", "ane", "rarl", "randomize", f"garat {UNTRAINED}"]


def flags(options):
    return [
        word
        for name, pairs in options.items()
        for word in (f"--{name.replace('_', '-')}", json.dumps(pairs))
    ]


def kept(name, *words, core=None):
    if not (folder := KEPT / name.replace("/", "-")).exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        shutil.move(run(*words, core=core).folder, folder)
    return folder


def simulated(pair, core=None):
    words = "--env", pair.env, "--method", "ppo", "--steps", pair.steps, *flags(pair.sim)
    return kept(pair.env, "train", *words, core=core)


@cache
def real_return(name, policy):
    env, real = PAIRS[name][:2]
    return sojourn.evaluate(policy, env, episodes=EPISODES, seed=10_000, **real).mean_return


def ends(name, core=None):
    """The real returns of score 0 and score 1.

    The second goes on from the first in the real system, for twice the steps of a retraining.
    """
    pair, start = PAIRS[name], simulated(PAIRS[name], core)
    words = "--env", pair.env, *flags(pair.real)
    unchanged = kept(
        f"{name}-unchanged", "ground", *words, "--method", "ane", "--settings", "noise=0"
    )
    words += "--grounding", unchanged, "--init", start, "--steps", 2 * pair.retraining
    best = kept(f"{name}-real", "train", *words, core=core)
    return real_return(name, start), real_return(name, best)


def log_of(name, policy, steps, seed, sensor_noise=0.0):
    """Exactly `steps` real steps of a policy, with noise on its actions."""
    pair, rng, rows = PAIRS[name], np.random.default_rng(seed), []
    task = Task(pair.env, pair.real.get("env_kwargs"), dynamics=pair.real.get("dynamics"))
    policy, actions, real = sojourn.load_policy(policy), task.spaces.actions, task.open(1)
    obs = real.reset(1000 * seed)
    for _ in range(steps):
        noise = LOG_NOISE * rng.standard_normal(actions.size)
        outcome = real.step(action := actions.to_task(actions.to_unit(policy(obs)) + noise))
        rows.append((obs, action, outcome.next_obs, outcome.terminated, outcome.truncated))
        obs = outcome.obs
    obs, action, following, terminals, timeouts = map(np.concatenate, zip(*rows, strict=True))
    noise = sensor_noise * obs.std(0) * rng.standard_normal((steps + 1, obs.shape[1]))
    timeouts[-1] = not terminals[-1]
    path = Path(tempfile.mkdtemp(dir=RESULTS)) / "real.npz"
    states = {"observations": obs + noise[:-1], "next_observations": following + noise[1:]}
    np.savez(path, actions=action, terminals=terminals, timeouts=timeouts, **states)
    return path


def one(name, method, real_steps, seed, *settings, core=None):
    """A method like `garat*3` shares the real steps and the retraining among three rounds.

    One like `calibrate+2` retrains for twice as long.
    """
    pair, policy, logs, seconds = PAIRS[name], simulated(PAIRS[name], core), [], np.zeros(2)
    (plain, _, rounds), real_steps, seed = method.partition("*"), int(real_steps), int(seed)
    common = "--env", pair.env, *flags(pair.sim), "--seed", seed
    plain, _, patience = plain.partition("+")
    for turn in range(rounds := int(rounds or 1)):
        logs += [log_of(name, policy, real_steps // rounds, seed + 10 * turn)] if real_steps else []
        words = ["--policy", policy, "--method", plain, *["--settings", *settings] * bool(settings)]
        grounded = run("ground", *logs, *words, *common, core=core)
        words = (
            "--grounding",
            grounded.folder,
            "--steps",
            int(patience or 1) * pair.retraining // rounds,
        )
        retrained = run("train", *words, "--init", policy, *common, core=core)
        policy, seconds = (
            retrained.folder,
            seconds + np.array([grounded.seconds, retrained.seconds]),
        )
    (worst, best), earned = ends(name, core), real_return(name, policy)
    errors = [grounded.result[f"error_{when}"] for when in ("before", "after")]
    row(
        name,
        " ".join([method, *settings]),
        real_steps,
        seed,
        f"{(score := (earned - worst) / (best - worst)):.2f}",
        f"{earned:.0f}",
        "{:.3f} to {:.3f}".format(*errors) if real_steps else "",
        "{:.0f} s + {:.0f} s".format(*seconds),
    )
    return score


def table(names, methods, real_steps, seeds=(0,)):
    def cell(job, core):
        name, (method, *settings), steps, seed = job
        steps *= method not in ("ane", "rarl", "randomize")
        return one(name, method, steps, seed, *settings, core=core)

    references(*names)
    return list(one_per_core(cell, product(names, map(str.split, methods), real_steps, seeds)))


def references(*names):
    for name in names or PAIRS:
        row(name, *(f"{each:.0f}" for each in ends(name)))


def default():
    table(list(PAIRS)[:-1], ["calibrate"], [2000])
    table(["hopper", "cheetah", "walker", "late"], ["calibrate+2"], [2000], [1])


def garat():
    table(HEAVY, ["garat"], [10_000], SEEDS)
    table(list(PAIRS)[5:], ["garat"], [10_000])


def rivals():
    table(COMPARED, RIVALS, [10_000])


def curve():
    methods, budgets = ["calibrate", "garat", "gat"], [100, 1000, 10_000]
    scores = np.reshape(table(["pendulum"], methods, budgets), (len(methods), -1))
    with figure("grounding", 1) as axes:
        for method, each, marker in zip(methods, scores, "os^", strict=True):
            axes.semilogx(budgets, each, marker=marker, label=method, fillstyle="none")
        axes.set(xlabel="real steps", ylabel="score", title="heavy pendulum")
        axes.legend(frameon=False)


def planted(*names, noise=0.02):
    """`fit` on logs whose sensors err by 2% of each reading's spread."""
    PAIRS["same"] = Pair("Hopper-v5", {"dynamics": {}})
    for name, seed in zip(names or [*list(PAIRS)[:5], "same"], count()):
        pair = PAIRS[name]
        log = log_of(name, simulated(pair), 2000, seed, noise)
        done = run("ground", log, "--env", pair.env, "--method", "fit")
        found, truth = done.result["parameters"], pair.real["dynamics"]
        wholes = {"mass": "density", "motor": "motor"}
        true = {key: truth.get(key, truth.get(wholes.get(key.split(".")[0]), 1)) for key in found}
        delay, _ = found.pop("delay")["estimate"], true.pop("delay")
        misses = {key: abs(each["estimate"] / true[key] - 1) for key, each in found.items()}
        held = sum(each["low"] <= true[key] <= each["high"] for key, each in found.items())
        moved, others = ([misses[key] for key in found if (true[key] != 1) == x] for x in (1, 0))
        row(
            name,
            f"{max(moved, default=0):.1%}",
            f"{max(others):.1%}",
            delay,
            f"{held} of {len(found)}",
            sum(not each["determined"] for each in found.values()),
            f"{done.seconds:.0f} s",
        )


if __name__ == "__main__":
    command, *words = sys.argv[1:]
    globals()[command](*words)
