"""Offline methods on regenerated data and on real logs.

python -m benchmarks.offline rivals|sets|logs|ablations|scales|peers|tuning|speed
python -m benchmarks.offline one METHOD SET [SEED] [KEY=VALUE ...]
"""

import json
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import h5py
import numpy as np

import sojourn
from benchmarks.harness import RECORDINGS, SEEDS, one_per_core, plain_return, row, run
from benchmarks.latency import peak_flops
from benchmarks.offline_data import LOCOMOTION, data_set, environment, score
from benchmarks.peers import run_peer

SECONDS, BRIEF = 90, 45
FIRST = ("halfcheetah-medium", "maze-medium")
OTHERS = (
    *("hopper-medium-replay", "walker2d-medium-expert", "maze-large"),
    *("pen-expert", "pen-cloned", "door-expert", "door-human"),
)
LEADS = ("improve", "sdm-gan")
LOGS = {
    "d3rlpy/pendulum_replay.h5": "Pendulum-v1",
    "d3rlpy/cartpole_replay.h5": "CartPole-v0",
    "csv/acrobot_dataset.csv": "Acrobot-v1",
}
ABLATIONS = ("real=1", "real=0.1", "alpha=2.5", "alpha=40", "matching=0")
FIXED, QUICK_MODELS = ("--steps", 12_000), "models.updates=3000"
SMALL = OTHERS[0]


def scored(name, policy):
    episodes = 10 if name.partition("-")[0] in LOCOMOTION else 50
    return score(name, plain_return(policy, partial(environment, name), episodes))


def one(
    method, name, seed=0, *settings, core=None, budget=("--seconds", SECONDS), data=None, gain=1
):
    """Prints a row, and gives the run's score."""
    words = ["--method", method, "--seed", seed, *budget, "--action-bounds", -1, 1]
    words += ["--settings", *settings] * bool(settings)
    done = run("offline", data or data_set(name), *words, core=core, may_diverge=True)
    policy = done.policy
    found, verdict = scored(name, lambda obs: policy(gain * obs)), done.result.get("verdict") or {}
    updates = done.result.get("steps", "diverged")
    costs = f"{done.seconds:.0f} s", f"{done.megabytes:.0f} MB"
    row(method, name, seed, *settings, f"{found:.1f}", updates, *costs, verdict.get("verdict"))
    return found


def each(jobs, **options):
    return list(one_per_core(lambda job, core: one(*job, core=core, **options), jobs))


def rivals():
    names = [method.name for method in sojourn.methods() if method.job == "offline"]
    each(product([name for name in names if name not in (*LEADS, "bc")], FIRST))


def sets():
    each(product(LEADS, FIRST, SEEDS))
    each([*product(LEADS, OTHERS), *product(["bc"], FIRST + OTHERS)])


def ablations():
    jobs = [("sdm-gan", SMALL, 0, QUICK_MODELS, setting) for setting in ABLATIONS]
    each([*jobs, ("sdm-wgan", SMALL, 0, QUICK_MODELS)], budget=FIXED)


def logs():
    def cell(job, core):
        (name, env), method = job
        path = RECORDINGS.parent / name
        done = run("offline", path, "--method", method, core=core)
        returns = sojourn.inspect(path).mean_return, plain_return(done.policy, env, 100)
        verdict = done.result["verdict"]["verdict"]
        row(name, method, *(f"{x:.0f}" for x in returns), verdict, f"{done.seconds:.0f} s")

    list(one_per_core(cell, product(LOGS.items(), ("bc", "improve"))))


def scales():
    def cell(job, core):
        method, keys = job
        with tempfile.TemporaryDirectory() as folder, h5py.File(data_set(SMALL)) as file:
            path = Path(folder) / "scaled.npz"
            np.savez(path, **{key: file[key][:] * (1000 if key in keys else 1) for key in file})
            gain = 1000 if "observations" in keys else 1
            settings = [QUICK_MODELS] * (method == "sdm-gan")
            found = one(method, SMALL, 0, *settings, core=core, budget=FIXED, data=path, gain=gain)
            row(method, f"times 1,000: {keys}", f"{found:.1f}")

    scaled = [], ["rewards"], ["observations", "next_observations"]
    list(one_per_core(cell, product(LEADS, scaled)))


def d3rlpy(method, name, width, batch_size, seconds, core=None):
    """What the peer reports, and its policy."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "actor.npz"
        words = data_set(name), method, out, width, batch_size, seconds
        report = run_peer("d3rlpy", "d3rlpy_offline.py", *words, core=core)[0]
        saved = dict(np.load(out))

    def act(obs):
        x = (obs - saved["mean"]) / saved["std"]
        for layer in (0, 2, 4):
            x = (x.clip(0) if layer else x) @ saved[f"arr_{layer}"].T + saved[f"arr_{layer + 1}"]
        return np.tanh(x)

    np.testing.assert_allclose(act(saved["probe"]), saved["action"], atol=1e-3)
    return report, act


def peers():
    def cell(method, core):
        report, policy = d3rlpy(method, SMALL, 256, 256, 5 * BRIEF, core)
        row(f"d3rlpy {method}", SMALL, f"{scored(SMALL, policy):.1f}", report["updates"])

    each(product(["improve"], [SMALL], SEEDS), budget=("--seconds", BRIEF))
    list(one_per_core(cell, ("td3-bc", "iql")))


def tuning():
    """Going on in the simulator from the default's policy."""
    start = run("offline", data_set(SMALL), "--seconds", BRIEF)
    row("offline", f"{scored(SMALL, start.policy):.1f}")

    def cell(job, core):
        words = "--env", LOCOMOTION["hopper"], "--init", start.folder, "--method", job[0]
        done = run("train", *words, "--steps", job[1], core=core)
        worst = min(each["return"] for each in done.metrics if "return" in each)
        row(*job, f"{score(SMALL, worst):.1f}", f"{scored(SMALL, done.policy):.1f}")

    list(one_per_core(cell, (("ppo", 300_000), ("sac", 40_000))))


def speed():
    """Updates a second at equal settings. A pass is one network over one batch, one way."""
    passes = {"td3-bc": 9 + 2.5, "iql": 6 + 2 + 4 + 3, "cql": 6 * 31 + 3 + 2 + 7}
    for (method, count), (width, size) in product(passes.items(), ((256, 256), (128, 128))):
        settings = {"hidden": [width] * 2, "batch_size": size, "layer_norm": False}
        settings |= {"proposals": 10} if method == "cql" else {}
        settings |= {"verdict.dynamics.updates": 100, "verdict.members": 2}
        words = (
            "--method",
            method,
            "--seconds",
            30 if method == "cql" else 13,
            "--settings",
            json.dumps(settings),
        )
        done = run("offline", data_set(SMALL), *words)
        first, *_, last = (each for each in done.metrics if each["stage"] == "learn")
        ours = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
        theirs = d3rlpy(method, SMALL, width, size, 3)[0]["updates_per_second"]
        limit = peak_flops() / (count * 2 * size * width * (width + 14))
        rates = (f"{rate:,.0f}" for rate in (ours, theirs, limit))
        row(method, f"2x{width}", size, *rates, f"{ours / theirs:.1f}", f"{ours / limit:.0%}")


if __name__ == "__main__":
    command, *words = sys.argv[1:]
    globals()[command](*words)
