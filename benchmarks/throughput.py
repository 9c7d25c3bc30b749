"""Steps a second on HalfCheetah at equal settings, after compilation.

Name `ppo` or `sac` to measure only that one. `--alone` skips the peers.
Sojourn's rate includes its trials and checkpoints. The peers do neither.
"""

import json
import sys
from statistics import median

from benchmarks.harness import row, run
from benchmarks.peers import run_peer

ENV, REPEATS = "HalfCheetah-v4", 2
PLAIN_SAC = {"layer_norm": False, "warmup": 256}
CASES = [  # method, width, batch size, our steps, a peer's steps
    ("ppo", 64, 256, 300_000, 20_000),
    ("sac", 256, 256, 2000, 500),
    ("sac", 128, 128, 6000, 1000),
]


def ours(method, width, batch_size, steps):
    settings = {"hidden": [width, width], "batch_size": batch_size}
    settings |= PLAIN_SAC if method == "sac" else {"envs": 16, "horizon": 128, "epochs": 10}
    done = run(
        "train",
        "--env",
        ENV,
        "--method",
        method,
        "--steps",
        steps,
        "--settings",
        json.dumps(settings),
    )
    first, *_, last = (metrics for metrics in done.metrics if "critic_loss" in metrics)
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def theirs(library, method, width, batch_size, steps):
    words = (library, method, ENV, width, batch_size, steps)
    return run_peer("sb3", "stable_baselines.py", *words)[0]["steps_per_second"]


def main():
    alone, methods = "--alone" in sys.argv, {"ppo", "sac"} & set(sys.argv) or {"ppo", "sac"}
    for *case, our_steps, their_steps in (case for case in CASES if case[0] in methods):
        # Taking turns spreads the machine's moods over all three.
        rounds = [
            [ours(*case, our_steps)]
            + [
                theirs(name, *case, their_steps)
                for name in ("stable_baselines3", "sbx")
                if not alone
            ]
            for _ in range(1 if alone else REPEATS)
        ]
        our_rate, *peers = map(median, zip(*rounds, strict=True))
        ratio = [f"{our_rate / max(peers):.1f}"] if peers else []
        row(*case, *(f"{rate:,.0f}" for rate in (our_rate, *peers)), *ratio)


if __name__ == "__main__":
    main()
