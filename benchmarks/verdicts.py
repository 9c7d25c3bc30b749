"""Verdicts from logs, checked against real rollouts."""

import json
import math
import random
import sys
import time
import warnings
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import gymnasium
import numpy as np
from scipy.stats import spearmanr

import sojourn
from benchmarks import plants
from benchmarks.harness import RECORDINGS, RESULTS, row, shared_expert
from sojourn import tabular

GAMMA, WELL_COVERED, CLEARLY = 0.99, 0.8, 0.1
"""A policy clearly differs from the log if its true return does by this share of the log's."""
DATA = RECORDINGS.parent


def named(function, name):
    function.__name__ = name
    return function


def sometimes(policy, share, other):
    return lambda obs: other() if random.random() < share else policy(obs)


def cartpole(rng):
    gains = rng.normal([0.1, 0.3, 3, 1], [0.4, 0.7, 2.5, 0.7])
    share = rng.choice([0, 0, 0.3, 0.6, 0.8])
    return sometimes(lambda obs: int(obs @ gains > 0), share, lambda: random.getrandbits(1))


def pendulum(rng):
    most, pump, stiffness, offset = rng.uniform([0.8, 0.3, 5, -1], [2.6, 3, 16, 1]).tolist()
    most = min(most, 2)

    def swing(obs):
        cos, sin, speed = obs.tolist()
        torque = pump * math.copysign(1, speed) * (15 * (1 - cos) - speed**2 / 2)
        if cos > 0.9:
            torque = offset - stiffness * sin - 2 * speed
        return [min(max(torque, -most), most)]

    return sometimes(swing, rng.choice([0, 0, 0.2, 0.5]), lambda: [random.uniform(-2, 2)])


def acrobot(rng):
    gains, share = rng.normal([-0.5, 0.7], 0.7), rng.choice([0, 0.3, 0.6, 0.9])
    return sometimes(lambda obs: 2 * int(obs[4:] @ gains > 0), share, lambda: random.randrange(3))


def docking(rng):
    pull, brake, noise = rng.uniform([0.2, 0.3, 0], [2.5, 2.6, 0.6])
    return lambda obs: np.clip(-pull * obs[:2] - brake * obs[2:] + rng.normal(0, noise, 2), -1, 1)


def hopper(rng, noise=None):
    expert, noise = shared_expert("Hopper"), rng.uniform(0, 0.8) if noise is None else noise
    return lambda obs: np.clip(expert(obs) + rng.normal(0, noise, 3), -1, 1)


def lake(rng):
    best = tabular.TabularTask.from_env(gymnasium.make("FrozenLake-v1")).optimal(GAMMA)
    return best + rng.choice([0.05, 0.2, 0.5, 0.9]) * (rng.dirichlet(np.ones(4), 16) - best)


class Case(NamedTuple):
    env: str
    draw: object
    count: int
    log: object
    """A file, or a function that gives the policy to record, and for how many episodes."""
    truth_episodes: int = 400


CASES = {
    "CartPole": Case("CartPole-v1", cartpole, 20, DATA / "d3rlpy" / "cartpole_replay.h5"),
    "Pendulum": Case("Pendulum-v1", pendulum, 20, DATA / "d3rlpy" / "pendulum_replay.h5"),
    "Acrobot": Case("Acrobot-v1", acrobot, 10, DATA / "csv" / "acrobot_dataset.csv", 60),
    "Docking": Case("benchmarks.tasks:docking", docking, 10, lambda rng: (docking(rng), 5), 150),
    "Hopper": Case("Hopper-v4", hopper, 6, lambda rng: (hopper(rng, 0.4), 15), 30),
    "FrozenLake": Case("FrozenLake-v1", lake, 12, lambda rng: (lake(rng), 25), 2000),
}


def log_of(name):
    case, folder = CASES[name], RESULTS / f"log-{name}"
    if not callable(case.log):
        return case.log
    if not folder.exists():
        folder.mkdir(parents=True)
        for at in range(20):
            policy, episodes = case.log(np.random.default_rng([1, at]))
            if isinstance(policy, np.ndarray):
                policy = lambda state, table=policy: random.choices(range(4), table[state])[0]  # noqa: E731
            sojourn.record(
                policy, case.env, episodes=episodes, seed=100 * at, out=folder / f"{at}.npz"
            )
    return folder


def policies(name, count):
    return [CASES[name].draw(np.random.default_rng([0, at])) for at in range(count)]


def truths(name, horizon):
    case, path = CASES[name], RESULTS / f"truth-{name}-{horizon}.json"
    if not path.exists():
        RESULTS.mkdir(exist_ok=True)
        random.seed(0)
        options = {"gamma": GAMMA, "max_episode_steps": horizon, "episodes": case.truth_episodes}
        found = [
            sojourn.evaluate(each, case.env, seed=10**6, **options).mean_return
            for each in policies(name, case.count)
        ]
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


def judged(name, method=None, count=None):
    """Each estimate beside its truth, and the seconds that all took."""
    random.seed(0)
    log, started = log_of(name), time.perf_counter()
    asked = policies(name, count or CASES[name].count)
    asked = [named(p, str(at)) if callable(p) else p for at, p in enumerate(asked)]
    found = sojourn.evaluate(asked, data=log, gamma=GAMMA, method=method)
    seconds = time.perf_counter() - started
    true = truths(name, found[0].horizon)
    return [(each, true[int(each.policy.split()[-1])]) for each in found], seconds


def tally(pairs):
    signs = {"better": 1, "worse": -1, "cannot tell": 0}
    held = sum(found.low <= true <= found.high for found, true in pairs)
    wrong = sum(signs[found.verdict] * (true - found.behaviour) < 0 for found, true in pairs)
    clear = [
        found.verdict != "cannot tell"
        for found, true in pairs
        if found.coverage >= WELL_COVERED
        and abs(true - found.behaviour) > CLEARLY * abs(found.behaviour)
    ]
    given = sum(found.verdict != "cannot tell" for found, _ in pairs)
    return len(pairs), held, f"{wrong} of {given}", f"{sum(clear)} of {len(clear)}"


def accuracy(pairs):
    """The mean error as a share of the log's return, and the rank correlation."""
    error = fmean(abs((found.estimate - true) / found.behaviour) for found, true in pairs)
    ranks = spearmanr([(found.estimate, true) for found, true in pairs]).statistic
    return f"{error:.1%}", f"{ranks:.2f}"


def default(*names):
    everything = []
    for name in names or CASES:
        pairs, seconds = judged(name)
        everything += pairs
        row(name, *tally(pairs), *accuracy(pairs), f"{seconds:.0f} s")
        for found, true in pairs if names else ():
            figures = true, found.estimate, found.low, found.high, found.behaviour, found.coverage
            print(*(f"{each:9.2f}" for each in figures), found.verdict, found.reason[-30:])
    row("all", *tally(everything))


def estimators(*methods):
    for method in methods or ("model", "fqe", "psec-td", "psec-td-estimate", "dualdice"):
        cells = (accuracy(judged(name, method, 5)[0]) for name in ("CartPole", "Pendulum"))
        row(method, *map(", ".join, cells), ", ".join(accuracy(judged("FrozenLake", method)[0])))


def processes(first=100, count=60):
    """The validation's thresholds were set on plants numbered below 100."""
    kinds = defaultdict(list)
    for seed in range(int(first), int(first) + int(count)):
        plant, excitation, data, states, controllers = plants.drawn(seed)
        bounds = plants.LOW, plants.HIGH
        estimates = sojourn.evaluate(controllers, data=data, gamma=GAMMA, action_bounds=bounds)
        hides = plant.dead_time > plant.shows_valve or plant.load or plant.second_lag
        kind = "hidden state" if hides else "all state logged", excitation in ("dither", "steps")
        for found in estimates:
            controller = next(each for each in controllers if each.__name__ == found.policy)
            true = plants.true_return(controller, states, found.horizon, GAMMA)
            kinds[kind].append((found, true))
            if controller.unstable:
                kinds["unstable controllers", ""].append((found, true))
            figures = true, found.estimate, found.low, found.high, found.behaviour, found.coverage
            shown = (f"{each:8.2f}" for each in figures)
            about = seed, excitation, plant.dead_time, found.policy
            print(*about, *shown, found.verdict, found.reason[:75], file=sys.stderr)
    for kind, pairs in sorted(kinds.items()):
        row(*kind, *tally(pairs))


def speed():
    started = time.perf_counter()
    sojourn.evaluate(policies("Pendulum", 1)[0], data=log_of("Pendulum"))
    row("a verdict on 99,502 steps", f"{time.perf_counter() - started:.1f} s")
    for name, task in (
        ("grid", tabular.gridworld(317, 0.8)),
        ("random", tabular.random_task(100_000, 4)),
    ):
        policy, started = np.full((task.states, 4), 0.25), time.perf_counter()
        task.values(policy, 0.999), task.visitation(policy, gamma=0.999)
        row(
            f"values and visitation, {name}, {task.states:,} states",
            f"{time.perf_counter() - started:.1f} s",
        )
    data, started = tabular.sample(task, policy, 10_000, limit=200).as_data(), time.perf_counter()
    sojourn.evaluate(policy, data=data)
    row("a verdict on 2,000,000 steps of it", f"{time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    benchmarks = {each.__name__: each for each in (default, estimators, processes, speed)}
    benchmarks[sys.argv[1]](*sys.argv[2:])
