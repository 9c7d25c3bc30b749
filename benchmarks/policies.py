"""Cloning with memory, from pixels and with several modes, and fine-tuning, beside controls."""

import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

import sojourn
from benchmarks import tasks
from benchmarks.harness import (
    SEEDS,
    expert_return,
    one_per_core,
    plain_return,
    recording,
    row,
    run,
    spread,
)

MEMORIES = {
    "none": [],
    **{flags: flags.split() for flags in ("--history 2", "--history 4", "--recurrent")},
}
HEADS = {head: ["--head", head] for head in ("gaussian", "mixture", "implicit", "flow")}
HEADS["flow, chunks of 4"] = ["--head", "flow", "--chunk", 4]


def demonstrations(folder, expert, env, episodes):
    path = Path(tempfile.mkdtemp(dir=folder), "demonstrations.npz")
    sojourn.record(expert, env, out=path, episodes=episodes)
    return path


def edited(path, folder, change):
    """A copy of a recording with its observations changed."""
    arrays, copy = dict(np.load(path)), Path(tempfile.mkdtemp(dir=folder), "edited.npz")
    np.savez(copy, **{key: change(x) if "observations" in key else x for key, x in arrays.items()})
    return copy


def clone(task, data, env, variants, episodes, digits):
    """A row for each variant: its return over three seeds, and the seconds that a run takes."""
    for name, flags in variants.items():
        runs = list(
            one_per_core(
                lambda seed, core, flags=flags: run(
                    "imitate", data, *flags, "--seed", seed, core=core
                ),
                SEEDS,
            )
        )
        returns = [plain_return(done.policy, env, episodes) for done in runs]
        row(task, name, spread(returns, digits), f"{median(done.seconds for done in runs):.0f} s")


def memory(folder):
    row("Hopper", "expert", f"{expert_return('Hopper'):.0f}")
    positions = edited(recording("Hopper"), folder, lambda obs: obs[:, :5])
    clone("Hopper", positions, partial(tasks.blinkered, "Hopper-v4", range(5)), MEMORIES, 10, 0)
    row("Pendulum", "expert", f"{plain_return(tasks.swing_up, 'Pendulum-v1', 50):.0f}")
    swings = demonstrations(folder, tasks.swing_up, "Pendulum-v1", 50)
    clone(
        "Pendulum", edited(swings, folder, lambda obs: obs[:, :2]), tasks.blinkered, MEMORIES, 50, 0
    )
    errands = demonstrations(folder, tasks.ErrandExpert(), tasks.Errand, 40)
    clone("Errand", errands, tasks.Errand, MEMORIES, 100, 2)


def pixels(folder):
    row("Chase", "expert", f"{plain_return(tasks.chase_expert, tasks.chase, 100):.1f}")
    data = demonstrations(folder, tasks.chase_expert, tasks.chase, 200)
    clone("Chase", data, tasks.chase, {"images": []}, 100, 1)
    clone("Chase", edited(data, folder, np.zeros_like), tasks.chase, {"blind": []}, 100, 1)


def heads(folder):
    data = demonstrations(folder, tasks.DoorsExpert(), tasks.doors, 200)
    clone("Doors", data, tasks.doors, HEADS, 50, 2)
    clone("HalfCheetah", recording("HalfCheetah"), "HalfCheetah-v4", HEADS, 10, 0)


def fine_tuning(folder):
    """The clone's return, its worst in any trial along the way, and that of the policy saved."""
    budgets = [("ppo", 400_000, []), ("sac", 40_000, []), ("td3", 50_000, [])]
    budgets.append(("sac", 40_000, ["--settings", "tether=0"]))
    clones = {
        task: run("imitate", recording(task), "--env", f"{task}-v4", "--method", "bc")
        for task in ("HalfCheetah", "Hopper")
    }

    def tune(job, core):
        task, (method, steps, flags) = job
        words = ("--env", f"{task}-v4", "--method", method, "--steps", steps, *flags)
        done = run("train", "--init", clones[task].folder, *words, core=core)
        worst = min(trial["return"] for trial in done.metrics if "kept" in trial)
        before, after = (plain_return(each.policy, f"{task}-v4") for each in (clones[task], done))
        return (
            task,
            " ".join([method, *flags]),
            f"{steps:,}",
            *(f"{x:.0f}" for x in (before, worst, after)),
        )

    for cells in one_per_core(tune, product(clones, budgets)):
        row(*cells)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (memory, pixels, heads, fine_tuning)}
    for name in sys.argv[1:] or tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[name](scratch)
