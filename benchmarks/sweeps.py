"""What a second core gives a sweep: runs side by side, against the same runs in turn."""

import tempfile

import sojourn
from benchmarks.harness import row

PLAN = {"job": "train", "env": "HalfCheetah-v5", "method": "ppo", "steps": 200_000, "seeds": 2}


def seconds(workers, **changes):
    with tempfile.TemporaryDirectory() as out:
        return sojourn.sweep(PLAN | changes, out=out, workers=workers, quiet=True).seconds


if __name__ == "__main__":
    seconds(1, steps=1, seeds=1)  # so that both find their programs compiled
    in_turn, together = seconds(1), seconds(2)
    row(f"{in_turn:.1f} s", f"{together:.1f} s", f"{in_turn / together:.2f}")
