"""Goal reaching on the gridworlds, the point mazes and Fetch.

python -m benchmarks.goals grids|compare|long|speed
python -m benchmarks.goals one ENV METHOD SECONDS [SEED ...]
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.stats import spearmanr

import sojourn
from benchmarks.figures import figure
from benchmarks.harness import SEEDS, make, one_per_core, row, run
from benchmarks.peers import run_peer
from sojourn import tabular
from sojourn.networks.tensor_file import stored_mlp
from sojourn.training import schedule
from sojourn.training.checkpoint import read_checkpoint

METHODS = [method.name for method in sojourn.methods() if method.job == "reach"]
WALLED, GRID_STEPS, GOOD = "sojourn/WalledGrid-v0", (9000, 12_000, 16_000), 0.9
MAZES = [f"PointMaze_{size}-v3" for size in ("UMaze", "Medium", "Large")]
COMPARED = {"FetchReach-v4": (15, *SEEDS), MAZES[0]: (25, *SEEDS), "FetchPush-v4": (420, 0)}
LONG = {MAZES[1]: 120, MAZES[2]: 300, "FetchPush-v4": 900, "FetchPickAndPlace-v4": 1500}
LONG |= {"FetchSlide-v4": 300}


def trials(folder):
    rows = map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines())
    return [each for each in rows if "failure" in each]


def first_good(folder):
    """The steps and seconds until a policy that succeeded in nine of ten trials was kept."""
    good = [each for each in trials(folder) if each["kept"] and each["failure"] < 1.01 - GOOD]
    return (f"{good[0]['steps']:,}", f"{good[0]['seconds']:.0f} s") if good else ("never", "")


def one(env, method, seconds, *seeds, core=None):
    for seed in seeds or [0]:
        words = "--env", env, "--method", method, "--seconds", seconds, "--seed", seed
        done = run("reach", *words, core=core)
        rate = sojourn.evaluate(done.folder, env, episodes=50, seed=10_000).success_rate
        row(env, method, seed, f"{rate:.0%}", f"{done.result['steps']:,}", *first_good(done.folder))


def compare(*envs):
    jobs = product(envs or COMPARED, METHODS)
    list(one_per_core(lambda job, core: one(*job, *COMPARED[job[0]], core=core), jobs))


def long():
    list(one_per_core(lambda env, core: one(env, "her", LONG[env], core=core), LONG))


def on_grid(env, method, seed, folder, steps):
    options = {"settings": {"hindsight": 0}, "steps": steps, "seed": seed, "quiet": True}
    return sojourn.reach(env, method=method, out=Path(folder) / str(seed), **options)


def grids(*budgets):
    walled = product([WALLED], METHODS[:3], [10], map(int, budgets or GRID_STEPS))
    others = [("sojourn/WindyGrid-v0", "aim", 3, 90_000), ("sojourn/TorusGrid-v0", "aim", 3, 9000)]
    for env, method, count, steps in [*walled, *others * (not budgets)]:
        with tempfile.TemporaryDirectory() as folder:
            runs = [on_grid(env, method, seed, folder, steps) for seed in range(count)]
            rates = ", ".join(f"{each.success_rate:.2g}" for each in runs)
            ranks = [f"{ranking(each)[0]:.2f}" for each in runs if (env, method) == (WALLED, "aim")]
            seconds = np.mean([each.seconds for each in runs])
            row(env, method, steps, rates, f"{seconds:.1f} s", *ranks)
            if ranks:
                picture(runs[0])


def ranking(result):
    """How well the potential orders the states of the run's last visitation; and both, by state."""
    state = read_checkpoint(result.path / "checkpoint.safetensors")["done"][-1]["outcome"]
    layers = {
        f"f.{layer}.{kind}": state[f"learner.bonus.network.model.{plural}.{layer}"]
        for layer, (kind, plural) in product(range(3), (("weight", "weights"), ("bias", "biases")))
    }
    env, policy = make(WALLED).unwrapped, result.policy
    obs = np.array([policy.spaces.observations.encode(env.observe(cell)) for cell in range(100)])
    varies = state["observations.variance"] > 0
    seen = (
        varies
        * (obs - state["observations.mean"])
        / (state["observations.variance"] + ~varies) ** 0.5
    )
    potential = stored_mlp(layers, "f", 3)(seen[:, :4])[:, 0]
    task, exploring = env.tabular, policy.actor(policy.scaler(obs)).probs
    # An episode's visits, which unlike the discounted ones do not pile up at the goal.
    visits = task.visitation(exploring, gamma=0.99).states * ~task.terminal
    visits, steps = visits / visits.sum(), tabular.steps_to_goal(task, task.optimal(0.99), env.goal)
    visited = (visits > 1e-3) | task.terminal
    return spearmanr(-potential[visited], steps[visited])[0], potential, visits


def picture(result):
    with figure("aim", 2) as panels:
        for axes, values, title in zip(
            panels, ranking(result)[1:], ("potential", "visitation"), strict=True
        ):
            axes.figure.colorbar(axes.imshow(values.reshape(10, 10), origin="lower"))
            axes.plot([-0.5, 3.5, 3.5], [2.5, 2.5, 7.5], color="white", linewidth=3)
            axes.set_title(title)
            for mark, y in (("S", 1), ("G", 4)):
                axes.text(1, y, mark, color="red", ha="center", va="center")


def speed():
    """Steps a second of TD3 with hindsight, at one update for four steps: with its trials, and
    without them, as the peer runs.
    """
    for env, width in product((MAZES[0], "FetchReach-v4"), (256, 64)):
        settings = {"hidden": [width] * 2, "batch_size": width, "layer_norm": False, "n_step": 1}
        settings |= {"updates_per_step": 0.25, "horizon": 8, "critics": 2, "target_noise": 0.2}
        settings = {f"learner.{name}": value for name, value in settings.items()}
        ours = [
            rate(env, settings, spacing)
            for spacing in (schedule.FEWEST_STEPS_BETWEEN_TRIALS, 10**9)
        ]
        theirs = run_peer("robotics", "sb3_her.py", env, width, 1500)[0]["steps_per_second"]
        figures = (f"{each:,.0f}" for each in (*ours, theirs))
        row(env, f"2x{width}", *figures, f"{ours[1] / theirs:.1f}")


def rate(env, settings, steps_between_trials):
    rows = []
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(schedule, "FEWEST_STEPS_BETWEEN_TRIALS", steps_between_trials),
    ):
        sojourn.reach(env, settings=settings, seconds=12, out=out, callback=rows.append, quiet=True)
    _, first, *_, last = (each for each in rows if "critic_loss" in each)
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


if __name__ == "__main__":
    command, *words = sys.argv[1:]
    globals()[command](*words)
