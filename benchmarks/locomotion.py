"""Imitation of two recorded episodes on four MuJoCo tasks."""

import sys

from benchmarks.harness import SEEDS, imitate, one_per_core, row, spread

SECONDS = {"HalfCheetah": 30, "Hopper": 60, "Walker2d": 60, "Ant": 60}
BLACK_BOX_STEPS = {"HalfCheetah": 50_000, "Hopper": 80_000, "Walker2d": 300_000, "Ant": 80_000}
BASELINES = {
    "bc": ["--method", "bc"],
    "gail": ["--method", "gail", "--steps", 400_000],
    "gail-s": ["--method", "gail-s", "--states-only", "--steps", 400_000],
    "gaifo": ["--method", "gaifo", "--states-only", "--steps", 400_000],
    "dac": ["--method", "dac", "--steps", 80_000],
    "gail, discriminator untrained": [
        *("--method", "gail", "--steps", 400_000),
        *("--settings", "discriminator.learning_rate=0"),
    ],
}


def report(label, results):
    runs, scores = zip(*results, strict=True)
    seconds, megabytes = max(run.seconds for run in runs), max(run.megabytes for run in runs)
    row(label, spread(scores), f"{seconds:.0f} s", f"{megabytes:.0f} MB")


def states_only():
    for task, seconds in SECONDS.items():
        options = ("--states-only", "--seconds", seconds)
        report(task, [imitate(task, *options, "--seed", seed) for seed in SEEDS])


def with_actions():
    for task in SECONDS:
        report(task, [imitate(task, "--seconds", 15, "--seed", seed) for seed in SEEDS])


def black_box():
    """What `match` does where the physics cannot be started from a recorded state."""

    def job(task_and_seed, core):
        task, seed = task_and_seed
        options = ("--states-only", "--settings", "solver_passes=0", "--seed", seed)
        return imitate(task, *options, "--steps", BLACK_BOX_STEPS[task], core=core)

    results = one_per_core(job, [(task, seed) for task in BLACK_BOX_STEPS for seed in SEEDS])
    for task in BLACK_BOX_STEPS:
        report(task, [next(results) for _ in SEEDS])


def baselines():
    jobs = [(task, name) for task in ("HalfCheetah", "Hopper") for name in BASELINES]
    results = one_per_core(lambda job, core: imitate(job[0], *BASELINES[job[1]], core=core), jobs)
    for job, result in zip(jobs, results, strict=True):
        report(", ".join(job), [result])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (states_only, with_actions, black_box, baselines)}
    for name in sys.argv[1:] or tables:
        tables[name]()
