"""Returns of the reinforcement learners under default settings. Name methods to run only those."""

import sys

from benchmarks.harness import SEEDS, one_per_core, plain_return, row, run

JOBS = [
    ("td3", "Hopper-v4", 1_000_000, 0),
    ("sac", "Hopper-v4", 200_000, 0),
    *(("ppo", "HalfCheetah-v4", 1_000_000, seed) for seed in SEEDS),
]


def train(job, core):
    method, env, steps, seed = job
    done = run(
        "train", "--env", env, "--method", method, "--steps", steps, "--seed", seed, core=core
    )
    last = [metrics["return"] for metrics in done.metrics if "kept" in metrics][-1]
    return *job, f"{plain_return(done.policy, env):.0f}", f"{last:.0f}", f"{done.seconds:.0f} s"


if __name__ == "__main__":
    for cells in one_per_core(train, [job for job in JOBS if job[0] in (sys.argv[1:] or job)]):
        row(*cells)
