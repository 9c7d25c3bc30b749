"""Running and scoring whole `sojourn` processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import Queue
from statistics import fmean, median

import gymnasium
import numpy as np

import sojourn

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
RECORDINGS = Path(os.environ.get("SOJOURN_RECORDINGS", ROOT.parent / "shared" / "data" / "mujoco"))
SEEDS = (0, 1, 2)


@dataclass
class Finished:
    folder: Path
    seconds: float
    megabytes: float

    @property
    def policy(self):
        return sojourn.load_policy(self.folder)

    @property
    def metrics(self):
        return [json.loads(row) for row in (self.folder / "metrics.jsonl").read_text().splitlines()]

    @property
    def result(self):
        """Empty if the run did not finish."""
        return json.loads((self.folder / "run.json").read_text()).get("result", {})


def run(*words, core=None, may_diverge=False):
    """Time a training command from launch to exit, with nothing compiled beforehand."""
    RESULTS.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=RESULTS))
    with tempfile.TemporaryDirectory() as empty_cache:
        command = ["-m", "sojourn", *words, "--out", folder, "--quiet"]
        status, seconds, megabytes = timed(command, core, empty_cache)
    if status and not (may_diverge and "diverged" in (folder / "run.json").read_text()):
        raise RuntimeError(f"failed: {command}")
    return Finished(folder, seconds, megabytes)


def timed(words, core, cache, **streams):
    """The exit status, seconds and peak megabytes of an interpreter."""
    started, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(cache)}
    command = pinned([sys.executable, *words], core)
    process = subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, **streams
    )
    _, status, usage = os.wait4(process.pid, 0)
    return status, time.perf_counter() - started, usage.ru_maxrss / 1024


def swept(job, **plan):
    """The runs of a sweep, seed by seed. They share compiled programs, and time themselves."""
    RESULTS.mkdir(exist_ok=True)
    done = sojourn.sweep({"job": job} | plan, out=tempfile.mkdtemp(dir=RESULTS), quiet=True)
    return [Finished(each.path, each.seconds, None) for each in done.runs]


def pinned(command, core):
    return list(map(str, command if core is None else ["taskset", "-c", core, *command]))


def one_per_core(function, jobs):
    """Yield `function(job, core)` for each job, with one job on each core at a time."""
    idle = Queue()
    for core in os.sched_getaffinity(0):
        idle.put(core)

    def work(job):
        core = idle.get()
        try:
            return function(job, core)
        finally:
            idle.put(core)

    with ThreadPoolExecutor(idle.qsize()) as pool:
        yield from pool.map(work, jobs)


def make(env):
    if callable(env):
        return env()
    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make(env)


def shared_expert(task):
    """The policy that made a locomotion recording."""
    weights = dict(np.load(RECORDINGS.parent / "policies" / f"{task.lower()}_cs285.npz"))

    def act(obs):
        x = np.pad(obs, (0, weights["obs_mean"].size - len(obs)))  # Ant's has no contact forces
        x = (x - weights["obs_mean"]) / (weights["obs_std"] + 1e-6)
        for layer in "01":
            x = np.tanh(x @ weights[f"w{layer}"] + weights[f"b{layer}"])
        return (x @ weights["w_out"] + weights["b_out"]).ravel()

    return act


def plain_return(policy, env, episodes=10):
    """The mean return in plain Gymnasium, with none of Sojourn's simulators involved."""
    env, totals = make(env), []
    for seed in range(10_000, 10_000 + episodes):
        if hasattr(policy, "reset"):
            policy.reset()
        (obs, _), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, ended = total + float(reward), terminated or truncated
        totals.append(total)
    return fmean(totals)


def recording(task):
    return RECORDINGS / f"{task.lower()}_v4_expert.npz"


@cache
def expert_return(task):
    data = np.load(recording(task))
    return float(data["rewards"].sum() / data["dones"].sum())


def imitate(task, *words, core=None):
    """Imitate a locomotion recording; return the run and its share of the recording's return."""
    done = run("imitate", recording(task), "--env", f"{task}-v4", *words, core=core)
    return done, plain_return(done.policy, f"{task}-v4") / expert_return(task)


def spread(values, digits=2):
    """The median, then every value."""
    each = ", ".join(f"{value:.{digits}f}" for value in values)
    return f"{median(values):.{digits}f} ({each})" if len(values) > 1 else each


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
