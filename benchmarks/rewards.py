"""Fresh policies trained on learned rewards. Each function is one table."""

import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

import sojourn
from benchmarks.harness import RESULTS, SEEDS, one_per_core, row, run, spread
from benchmarks.tasks import docking_expert

DOCKING = "benchmarks.tasks:docking"


def teacher(first, second):
    """Prefers the stretch that the task pays more."""
    lead = first["rewards"].sum() - second["rewards"].sum()
    return "tie" if lead == 0 else bool(lead > 0)


def coin(first, second):
    """An answer that has nothing to do with which is better."""
    return bool(np.sin(1e6 * first["observations"].sum()) > 0)


def scratch(name):
    RESULTS.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=RESULTS)) / name


def recorded(policy, env, episodes, seed=0, out=None):
    out = out or scratch("episodes.npz")
    return out, sojourn.record(policy, env, episodes=episodes, seed=seed, out=out)


def played(done, env, episodes=10):
    return sojourn.evaluate(done.folder, env, episodes=episodes, seed=10_000)


def ppo(env, steps, *words, core):
    return run("train", "--env", env, "--method", "ppo", "--steps", steps, *words, core=core)


def retrained(env, steps, seed, *words, core, on=None):
    """Learn a reward in `env`, and train a new policy on it there or `on` another task."""
    reward = run("reward", *words, "--env", env, "--seed", seed, core=core)
    policy = ppo(on or env, steps, "--reward", reward.folder, "--seed", seed, core=core)
    return policy, reward.seconds


def transfer(source, target, demos, steps, seeds):
    """`steps` are for the reward, for gail, and for each new policy."""

    def cell(job, core):
        name, seed = job
        if name == "true reward":
            done = ppo(target, steps[2], "--seed", seed, core=core)
        elif name == "gail's policy":
            words = ("--env", source, "--method", "gail", "--steps", steps[1], "--seed", seed)
            done = run("imitate", demos, *words, core=core)
        else:
            words = (demos, "--steps", steps[0], "--settings", f"discriminator.view={name[5:]}")
            done, _ = retrained(source, steps[2], seed, *words, core=core, on=target)
        return played(done, target).mean_return

    names = ("gail's policy", "true reward", "airl s", "airl sa")
    found = one_per_core(cell, product(names, seeds))
    returns = {}
    for name in names:
        returns[name] = [next(found) for _ in seeds]
        low, high = (fmean(returns.get(each, returns[name])) for each in names[:2])
        row(
            name,
            spread(returns[name], 1),
            f"{(fmean(returns[name]) - low) / (high - low or 1):.0%}",
        )


def maze():
    expert = ppo("sojourn/MazeGapLeft-v0", 100_000, core=None)
    demos, _ = recorded(expert.folder, "sojourn/MazeGapLeft-v0", 20)
    tasks = "sojourn/MazeGapLeft-v0", "sojourn/MazeGapRight-v0"
    transfer(*tasks, demos, (300_000, 135_000, 150_000), SEEDS)


def ant():
    expert = ppo("sojourn/Ant-v0", 500_000, core=None)
    demos, summary = recorded(expert.folder, "sojourn/Ant-v0", 20)
    row("demonstrations", f"{summary.mean_return:.1f}")
    transfer("sojourn/Ant-v0", "sojourn/DisabledAnt-v0", demos, (700_000, 315_000, 500_000), [0])


@cache
def poor_cheetahs():
    """A folder with three episodes from each of six short runs, the last file, and its returns."""
    folder, env = scratch("poor"), "HalfCheetah-v5"
    folder.mkdir()
    budgets = range(20_000, 120_001, 20_000)
    runs = one_per_core(lambda steps, core: ppo(env, steps, core=core), budgets)
    files = [
        recorded(done.folder, env, 3, out=folder / f"{at}.npz") for at, done in enumerate(runs)
    ]
    return folder, *max(files, key=lambda file: max(file[1].returns))


def ranked(methods=("t-rex", "d-rex")):
    (folder, best, summary), env = poor_cheetahs(), "HalfCheetah-v5"
    row(
        "best demonstration", f"{max(summary.returns):.0f}", f"its policy {summary.mean_return:.0f}"
    )
    clone = run("imitate", best, "--env", env, "--method", "bc")
    row("bc", f"{played(clone, env).mean_return:.0f}")
    for method in methods:
        data = folder if method == "t-rex" else best

        def cell(seed, core, words=(data, "--method", method)):
            done, seconds = retrained(env, 1_000_000, seed, *words, core=core)
            return played(done, env).mean_return, seconds

        returns, seconds = zip(*one_per_core(cell, SEEDS), strict=True)
        row(method, spread(returns, 0), f"{max(seconds):.0f} s")


def pendulum():
    env = "Pendulum-v1"
    for asked, seeds in (("teacher", SEEDS), ("coin", [0])):

        def cell(seed, core, words=("--comparisons", f"{__spec__.name}:{asked}")):
            reward = run("reward", "--env", env, *words, "--seed", seed, core=core)
            words = ("--reward", reward.folder, "--steps", 10_000, "--seed", seed)
            fresh = run("train", "--env", env, *words, core=core)
            return *(played(each, env, 100).mean_return for each in (reward, fresh)), reward.seconds

        row(asked, *(spread(each, 0) for each in zip(*one_per_core(cell, seeds), strict=True)))


def docking_teacher(first, second):
    """Docking beats anything else, and otherwise it goes by where each stretch leads."""

    def miss(stretch):
        distance = np.linalg.norm(stretch["observations"][-1])
        return 0 if stretch["terminated"] and distance < 1 else distance

    return "tie" if miss(first) == miss(second) else bool(miss(first) < miss(second))


def docking():
    """Success ends the episode, and so does leaving the arena."""
    rng, mixed = np.random.default_rng(0), scratch("mixed")
    mixed.mkdir()
    demos, _ = recorded(docking_expert, DOCKING, 20)
    for at, skill in enumerate((1, 0.5, 0.2, 0.1, 0.05, 0)):

        def pilot(obs, skill=skill):
            return skill * docking_expert(obs) + (1 - skill) * rng.uniform(-1, 1, 2)

        recorded(pilot, DOCKING, 20, 100 * at, mixed / f"{at}.npz")
    jobs = {
        "airl": (demos, "--steps", 400_000),
        "t-rex": (mixed, "--method", "t-rex"),
        "d-rex": (demos, "--method", "d-rex"),
        "preferences": ("--comparisons", f"{__spec__.name}:docking_teacher", "--steps", 150_000),
    }

    def cell(job, core):
        if job is None:
            return played(ppo(DOCKING, 150_000, core=core), DOCKING, 100)
        return played(retrained(DOCKING, 150_000, 0, *job, core=core)[0], DOCKING, 100)

    results = one_per_core(cell, [*jobs.values(), None])
    for name, found in zip([*jobs, "true reward"], results, strict=True):
        row(name, f"{found.success_rate:.0%}", f"{found.mean_return:.1f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (maze, ant, ranked, pendulum, docking)}
    for name in sys.argv[1:] or tables:
        tables[name]()
