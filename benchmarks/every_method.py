"""Start-up, speed and peak memory of every method, on inputs that no default was tuned on.

python -m benchmarks.every_method [JOB or METHOD ...]

The large input has ten times the data and ten times the budget. The command starts with nothing
compiled; Python then finds what the command cached, as a second run of a user's would.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import sojourn
from benchmarks.harness import RESULTS, Finished, one_per_core, row, timed

INPUTS, EPISODES, LENGTH, NOISE = RESULTS / "inputs", 10, 200, 0.3
SWIMMER, TEAM = "Swimmer-v5", "mpe2.simple_reference_v3:parallel_env"
ENVS = {
    "reach": "PointMaze_Open-v3",
    "coordinate": TEAM,
    "soft-q": "Acrobot-v1",
    "maxent": "Taxi-v4",
}
ON_POLICY = "ppo trpo gail gail-s gaifo airl i2l garat rgat rarl dm2 dm2-sil ippo mappo qmix"
IN_PYTHON = "import json, sys, sojourn; getattr(sojourn, sys.argv[1])(**json.loads(sys.argv[2]))"


class Paddler:
    """The swimmer's logged behaviour, with the density that `td` asks for."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def mean(self, obs):
        return np.tanh(obs[..., [2, 1]] * [3, -3] + obs[..., [6, 7]])

    def __call__(self, obs):
        return self.rng.normal(self.mean(obs), NOISE)

    def log_prob(self, obs, action):
        return -0.5 * (((action - self.mean(obs)) / NOISE) ** 2 + np.log(2 * np.pi * NOISE**2)).sum(
            -1
        )


paddler = Paddler()


def record(scale):
    rng, folder = np.random.default_rng(scale), INPUTS / str(scale)
    if folder.exists():
        return
    size = {"episodes": EPISODES * scale, "max_episode_steps": LENGTH}
    heavier = {"out": folder / "swim.npz", "dynamics": {"density": 1.3}}
    sojourn.record(paddler, SWIMMER, **size, **heavier)
    sojourn.record(lambda _: rng.integers(6), ENVS["maxent"], out=folder / "taxi.npz", **size)
    sojourn.record(
        lambda obs: {a: rng.integers(50) for a in obs}, TEAM, out=folder / "team.npz", **size
    )
    pairs = (f"{at},{at + 1}" for at in range(EPISODES * scale - 1))
    (folder / "pairs.csv").write_text("\n".join(["better,worse", *pairs]))


def arguments(job, method, scale):
    folder = INPUTS / str(scale)
    given = {"method": method, "data": folder / ("taxi.npz" if method == "maxent" else "swim.npz")}
    if job == "evaluate":
        known = {"behaviour": "benchmarks.every_method:paddler"} if method == "td" else {}
        return given | {"policy": INPUTS / "clone"} | known
    given["steps"] = scale * (2048 if method in ON_POLICY.split() else 400)
    if job in ("train", "reach", "coordinate"):
        del given["data"]
    if job != "offline" and method not in ("bc", "abc", "t-rex", "preferences"):
        given |= {"env": ENVS.get(method, ENVS.get(job, SWIMMER)), "max_episode_steps": LENGTH}
    given |= {"demos": folder / "team.npz"} if method == "dm2" else {}
    given |= {"comparisons": folder / "pairs.csv"} if method == "preferences" else {}
    return given | ({"expert": INPUTS / "clone"} if method in ("dagger", "searn") else {})


def as_words(job, given):
    first = "policy" if job == "evaluate" else "data"
    flags = (
        [value] if key == first else [f"--{key.replace('_', '-')}", value]
        for key, value in given.items()
    )
    return [word for pair in sorted(flags, key=len) for word in pair]


def measure(method, core):
    cells, runs = [], []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            job, cache = method.job, Path(scratch, "cache")
            outs = [{} if job == "evaluate" else {"out": Path(scratch, name)} for name in "ab"]
            given = arguments(job, method.name, scale)
            command = ["-m", "sojourn", job, *as_words(job, given | outs[0])]
            python = ["-c", IN_PYTHON, job, json.dumps(given | outs[1], default=str)]
            for words, out in zip((command, python), outs, strict=True):
                status, seconds, megabytes = timed(words, core, cache, stderr=subprocess.DEVNULL)
                cells.append("failed" if status else f"{seconds:.1f} s, {megabytes:,.0f} MB")
                runs += (
                    [Finished(out["out"], seconds, megabytes).metrics] if out and not status else []
                )
    start = f"{runs[0][0]['seconds']:.1f} s" if runs and runs[0] else ""
    rates = [v for each in runs[-1:] for at in each for k, v in at.items() if k.endswith("_second")]
    pace = f"{max(rates):,.0f}" if rates else ""
    row(job, f"`{method.name}`", start, pace, *cells)


def prepare():
    record(1), record(10)
    if not (INPUTS / "clone").exists():
        sojourn.imitate(INPUTS / "1/swim.npz", steps=2000, out=INPUTS / "clone", quiet=True)


def main(wanted):
    # A child's peak memory starts at its parent's, so this process must stay small.
    subprocess.run([sys.executable, "-c", f"from {__spec__.name} import *; prepare()"], check=True)
    methods = [each for each in sojourn.methods() if not wanted or {each.job, each.name} & wanted]
    list(one_per_core(measure, methods))


if __name__ == "__main__":
    main(set(sys.argv[1:]))
