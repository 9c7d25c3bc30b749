"""Returns of the reinforcement learners under default settings. Name methods to run only those."""

import sys

from benchmarks.harness import SEEDS, plain_return, row, swept

PLANS = {
    "td3": {"env": "Hopper-v4", "steps": 1_000_000},
    "sac": {"env": "Hopper-v4", "steps": 200_000},
    "ppo": {"env": "HalfCheetah-v4", "steps": 1_000_000, "seeds": len(SEEDS)},
}

if __name__ == "__main__":
    for method in sys.argv[1:] or PLANS:
        env, steps = PLANS[method]["env"], PLANS[method]["steps"]
        for seed, done in enumerate(swept("train", method=method, **PLANS[method])):
            last = [metrics["return"] for metrics in done.metrics if "kept" in metrics][-1]
            figures = (
                f"{plain_return(done.policy, env):.0f}",
                f"{last:.0f}",
                f"{done.seconds:.0f} s",
            )
            row(method, env, steps, seed, *figures)
