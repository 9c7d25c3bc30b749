"""Imitation of two recorded episodes on four MuJoCo tasks."""

import argparse

from benchmarks.harness import SEEDS, imitate, one_per_core, row, spread

SECONDS = {"HalfCheetah": 20, "Hopper": 30, "Walker2d": 60, "Ant": 40}
BLACK_BOX_STEPS = {"Walker2d": 280_000, "Ant": 80_000, "Hopper": 80_000, "HalfCheetah": 50_000}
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


def states_only(tasks):
    for task in tasks:
        options = ("--states-only", "--seconds", SECONDS[task])
        jobs = [(task, *options, "--seed", seed) for seed in SEEDS]
        report(task, one_per_core(lambda words, core: imitate(*words, core=core), jobs))


def with_actions(tasks):
    for task in tasks:
        report(task, [imitate(task, "--seconds", 15, "--seed", seed) for seed in SEEDS])


def black_box(tasks):
    """What `match` does where the physics cannot be started from a recorded state."""
    options = ("--states-only", "--settings", "solver_passes=0", "--steps")
    on_one_core_each({task: (task, *options, BLACK_BOX_STEPS[task]) for task in tasks})


def baselines(tasks):
    on_one_core_each(
        {f"{task}, {name}": (task, *words) for task in tasks for name, words in BASELINES.items()}
    )


def on_one_core_each(jobs):
    results = one_per_core(lambda words, core: imitate(*words, core=core), jobs.values())
    for label, result in zip(jobs, results, strict=True):
        report(label, [result])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (states_only, with_actions, black_box, baselines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("tasks", nargs="*", default=list(BLACK_BOX_STEPS))
    args = parser.parse_args()
    tables[args.table](args.tasks)
