"""Imitation from a thinned demonstration, by asking an expert, and of several modes."""

import tempfile
from pathlib import Path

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
    shared_expert,
    spread,
)

walker = shared_expert("Walker2d")


def thinned(task, every, folder):
    """Every so many steps of the first episode."""
    np.savez(
        path := Path(folder, f"{task}.npz"),
        **{key: x[:1000:every] for key, x in np.load(recording(task)).items()},
    )
    return path


def measure(label, data, env, top, variants, seeds=SEEDS):
    def one(job, core):
        done = run("imitate", data, "--env", env[0], *variants[job[0]], "--seed", job[1], core=core)
        return plain_return(done.policy, env[-1]) / top

    scores = one_per_core(one, [(name, seed) for name in variants for seed in seeds])
    for name in variants:
        row(label, name, spread([next(scores) for _ in seeds]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asking = ["--expert", f"{__spec__.name}:walker", "--seconds", 30]
        variants = {"bc": ["--method", "bc"]}
        variants |= {name: ["--method", name, *asking] for name in ("dagger", "searn")}
        measure(
            "Walker2d",
            thinned("Walker2d", 20, scratch),
            ["Walker2d-v4"],
            expert_return("Walker2d"),
            variants,
        )

        sojourn.record(tasks.DoorsExpert(), tasks.doors, out=f"{scratch}/doors", episodes=200)
        variants = {name: ["--method", name] for name in ("bc", "abc")}
        measure("Doors", f"{scratch}/doors", ["benchmarks.tasks:doors", tasks.doors], 1, variants)

        variants = {
            name: ["--method", name, "--seconds", 120] for name in ("bc", "dac", "gail", "match")
        }
        measure(
            "Hopper",
            thinned("Hopper", 20, scratch),
            ["Hopper-v4"],
            expert_return("Hopper"),
            variants,
            [0],
        )
