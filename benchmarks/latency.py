"""The machine's speed, and what the small operations cost."""

import subprocess
import sys
import time
import timeit

import numpy as np

import sojourn
from benchmarks.harness import make, recording, row, run


def best(function, number=1, repeat=7):
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def python(*words):
    return best(lambda: subprocess.run([sys.executable, *words], capture_output=True, check=True))


def hopper_steps_per_second(steps=10_000):
    env = make("Hopper-v4")
    env.reset(seed=0)
    started = time.perf_counter()
    for action in np.random.default_rng(0).uniform(-1, 1, (steps, 3)):
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - started)


def main():
    row("Plain Gymnasium, Hopper", f"{hopper_steps_per_second():,.0f} steps a second")
    square = np.ones((2048, 2048), np.float32)
    row(
        "NumPy's float32 matrix product",
        f"{2 * 2048**3 / best(lambda: square @ square) / 1e9:.0f} GFLOP/s",
    )
    row("`sojourn --help`", f"{python('-m', 'sojourn', '--help'):.2f} s")
    row("`sojourn imitate --help`", f"{python('-m', 'sojourn', 'imitate', '--help'):.2f} s")
    clone = run("imitate", recording("Hopper"))
    row("Cloning 2,000 steps, whole process", f"{clone.seconds:.1f} s")
    load = f"import sojourn; sojourn.load_policy({str(clone.folder)!r})"
    row("`load_policy` in a new process", f"{python('-c', load):.2f} s")
    policy, obs = sojourn.load_policy(clone.folder), np.zeros(11)
    row("One action", f"{best(lambda: policy(obs), 5000) * 1e6:.0f} µs")
    scoring = python("-m", "sojourn", "evaluate", clone.folder, "--env", "Hopper-v4")
    row("`sojourn evaluate`, 10 Hopper episodes", f"{scoring:.1f} s")


if __name__ == "__main__":
    main()
