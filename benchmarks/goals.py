"""Goal-conditioned RL on the gridworlds, the point mazes and Fetch."""

from functools import cache
from itertools import product
from statistics import fmean, median
from unittest.mock import patch

import numpy as np
from scipy.stats import spearmanr

import sojourn
from benchmarks.harness import (
    SEEDS,
    TEST_SEED,
    figure,
    make,
    run,
    run_seeds,
    scratch_folder,
    steps_per_second,
)
from benchmarks.peers import run_peer
from benchmarks.runner import benchmark, main
from sojourn import tabular
from sojourn.networks.tensor_file import load_mlp
from sojourn.training import early_stopping
from sojourn.training.checkpoint import read_checkpoint

METHODS = ("her", "aim", "her-l2", "her-mc", "her-rnd", "her-gail")
WALLED, GRID_STEPS = "sojourn/WalledGrid-v0", (9000, 12_000, 16_000)
REACH, PUSH, UMAZE = "FetchReach-v4", "FetchPush-v4", "PointMaze_UMaze-v3"
GOOD_SUCCESS_RATE = 0.9
LONG_RUNS = [
    (PUSH, "her", 900),
    (PUSH, "aim", 700),
    *product([PUSH], METHODS[2:], [300]),
    ("FetchPickAndPlace-v4", "her", 1500),
    ("FetchSlide-v4", "her", 300),
    ("PointMaze_Medium-v3", "her", 120),
    ("PointMaze_Large-v3", "her", 300),
]
EQUAL_STEPS = {REACH: 10_000, UMAZE: 40_000}
RATE = "{:,.0f}"


def reach(env, method, seconds, seed=0):
    done = run("reach", "--env", env, "--method", method, "--seconds", seconds, "--seed", seed)
    return outcome(done, env)


def outcome(done, env):
    """The success rate, the steps, and the steps and seconds to the first good evaluation."""
    rate = sojourn.evaluate(done.folder, env, episodes=50, seed=TEST_SEED).success_rate
    for row in done.logged("failure"):
        if row["kept"] and row["failure"] < 1.01 - GOOD_SUCCESS_RATE:
            return rate, done.result["steps"], row["steps"], row["seconds"]
    return rate, done.result["steps"], "never", "never"


@benchmark(
    METHODS,
    {"Method": "`{}`", "FetchReach, 15 s": "{:.0%}", "UMaze, 25 s": "{:.0%}"}
    | {"UMaze: thousand steps to 90%": "{:.0f}", "UMaze: seconds to 90%": "{:.0f}"},
    parallel=True,
)
def compare(method):
    fetch = [reach(REACH, method, 15, seed)[0] for seed in SEEDS]
    maze, _, steps, seconds = zip(*(reach(UMAZE, method, 25, seed) for seed in SEEDS), strict=True)
    return fetch, maze, [each if each == "never" else each / 1000 for each in steps], seconds


@benchmark(
    LONG_RUNS,
    {"Task": "{}", "Method": "`{}`", "Budget": "{:,} s", "Success": "{:.0%}", "Steps": "{:,}"}
    | {"Steps to 90%": "{:,}", "Time to 90%": "{:.0f} s"},
    parallel=True,
)
def long(env, method, seconds):
    return reach(env, method, seconds)


@benchmark(
    product(EQUAL_STEPS, ["her", "aim"]),
    {"Task": "{}", "Method": "`{}`", "Steps": "{:,}", "Success": "{:.0%}"}
    | {"Steps to 90%": "{:,}", "Time": "{:.0f} s"},
    parallel=True,
)
def equal_steps(env, method):
    steps = EQUAL_STEPS[env]
    words = "--steps", steps, "--settings", f"learner.evaluation_interval={steps // 10}"
    runs = run_seeds("reach", "--env", env, "--method", method, *words)
    rates, _, first, _ = zip(*(outcome(done, env) for done in runs), strict=True)
    return steps, rates, first, median(done.seconds for done in runs)


@cache
def grid_runs(env, method, steps, seeds):
    options = {"method": method, "settings": {"hindsight": 0}, "steps": steps, "quiet": True}
    return [sojourn.reach(env, out=scratch_folder(), seed=s, **options) for s in range(seeds)]


def count_solved(runs):
    return sum(each.success_rate >= GOOD_SUCCESS_RATE for each in runs)


def potential_and_visitation(result):
    """AIM's potential, and the exploring policy's visitation, in each cell of the walled grid."""
    state = read_checkpoint(result.path / "checkpoint.safetensors")["done"][-1]["outcome"]
    layers = {
        f"f.{layer}.{kind}": state[f"learner.bonus.network.model.{plural}.{layer}"]
        for layer, (kind, plural) in product(range(3), (("weight", "weights"), ("bias", "biases")))
    }
    env, policy = make(WALLED).unwrapped, result.policy
    obs = np.array([policy.spaces.observations.encode(env.observe(cell)) for cell in range(100)])
    variance = state["obs_stats.variance"]
    normalised = (obs - state["obs_stats.mean"]) / np.where(variance > 0, variance, np.inf) ** 0.5
    potential = load_mlp(layers, "f", 3)(normalised[:, :4])[:, 0]
    exploring = policy.actor(policy.scaler(obs)).probs
    # The goal absorbs the discounted visitation, so it is left out.
    visits = env.tabular.visitation(exploring, gamma=0.99).states * ~env.tabular.terminal
    return potential, visits / visits.sum()


def rank_correlation(result):
    """Of the negated potential with the true steps to the goal, over the visited states."""
    env = make(WALLED).unwrapped
    potential, visits = potential_and_visitation(result)
    steps = tabular.steps_to_goal(env.tabular, env.tabular.optimal(0.99), env.goal)
    visited = (visits > 1e-3) | env.tabular.terminal
    return spearmanr(-potential[visited], steps[visited]).statistic


def plot(_table):
    grids = potential_and_visitation(grid_runs(WALLED, "aim", GRID_STEPS[-1], 10)[0])
    with figure("aim", 2) as panels:
        for axes, values, title in zip(panels, grids, ("potential", "visitation"), strict=True):
            axes.figure.colorbar(axes.imshow(values.reshape(10, 10), origin="lower"))
            axes.plot([-0.5, 3.5, 3.5], [2.5, 2.5, 7.5], color="white", linewidth=3)
            axes.set_title(title)
            for mark, y in (("S", 1), ("G", 4)):
                axes.text(1, y, mark, color="red", ha="center", va="center")


@benchmark(
    GRID_STEPS,
    {"Steps": "{:,}", "`aim`": "{}", "`her`": "{}", "`her-l2`": "{}"}
    | {"Rank correlation of `aim`'s potential": "{min:.2f} to {max:.2f}", "Time": "{:.0f} s"},
    plot=plot,
)
def walled_grid(steps):
    runs = [grid_runs(WALLED, method, steps, 10) for method in ("aim", "her", "her-l2")]
    correlations = [rank_correlation(each) for each in runs[0]]
    seconds = fmean(each.seconds for method_runs in runs for each in method_runs)
    return *map(count_solved, runs), {"min": min(correlations), "max": max(correlations)}, seconds


@benchmark(
    [("TorusGrid-v0", 9000), ("WindyGrid-v0", 90_000)],
    {"Grid": "{}", "Steps": "{:,}", "Seeds solved by `aim`": "{} of 3"},
)
def other_grids(env, steps):
    return [count_solved(grid_runs(f"sojourn/{env}", "aim", steps, 3))]


@benchmark(
    product((UMAZE, REACH), (256, 64)),
    {"Task": "{}", "Layers": "2x{}", "`her` with evaluations": RATE, "`her` without": RATE}
    | {"Stable-Baselines3": RATE, "Ratio": "{:.1f}"},
)
def speed(env, width):
    """Steps a second of TD3 with HER, at one update for four steps. The peer never evaluates."""
    settings = {"hidden": [width, width], "batch_size": width, "layer_norm": False, "n_step": 1}
    settings |= {"updates_per_step": 0.25, "horizon": 8, "critics": 2, "target_noise": 0.2}
    options = {"settings": {f"learner.{k}": v for k, v in settings.items()}, "quiet": True}

    def rate():
        rows = []
        sojourn.reach(env, seconds=12, out=scratch_folder(), callback=rows.append, **options)
        return steps_per_second([row for row in rows if "critic_loss" in row][1:])

    with_evaluations = rate()
    with patch.object(early_stopping, "MIN_EVALUATION_INTERVAL", 10**9):
        without = rate()
    peer = run_peer("robotics", "sb3_her.py", env, width, 1500)[0]["steps_per_second"]
    return with_evaluations, without, peer, without / peer


if __name__ == "__main__":
    main(globals())
