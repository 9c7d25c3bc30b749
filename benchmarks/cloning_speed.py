"""Cloning's updates a second on HalfCheetah, beside d3rlpy's and the limit of the arithmetic."""

import json
from statistics import median

from benchmarks.harness import recording, row, run
from benchmarks.latency import peak_flops
from benchmarks.peers import run_peer

DATA, OBSERVED, ACTED, REPEATS = recording("HalfCheetah"), 17, 6, 3
CASES = [(256, 256, 6000), (64, 128, 60_000)]  # width, batch size, our updates


def ours(width, batch_size, updates):
    settings = json.dumps({"hidden": [width, width], "batch_size": batch_size})
    done = run("imitate", DATA, "--method", "bc", "--steps", updates, "--settings", settings)
    first, *_, last = done.metrics
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def theirs(width, batch_size):
    return run_peer("d3rlpy", "d3rlpy_cloning.py", DATA, width, batch_size, 500)[0][
        "updates_per_second"
    ]


if __name__ == "__main__":
    for width, batch_size, updates in CASES:
        # Three products for each layer, but the first needs no gradient for its input.
        flops = 2 * batch_size * width * (2 * OBSERVED + 3 * width + 3 * ACTED)
        rounds = [
            (ours(width, batch_size, updates), theirs(width, batch_size), peak_flops() / flops)
            for _ in range(REPEATS)
        ]
        rates = our_rate, peer, limit = list(map(median, zip(*rounds, strict=True)))
        shares = f"{our_rate / peer:.1f}", f"{our_rate / limit:.0%}"
        row(f"2x{width}", batch_size, *(f"{rate:,.0f}" for rate in rates), *shares)
