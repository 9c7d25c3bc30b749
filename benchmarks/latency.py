"""The machine's speed, and what the small operations cost."""

import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import onnxruntime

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


def peak_flops():
    square = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / best(lambda: square @ square)


def action_costs(label, obs, **options):
    """One action of a policy of this kind, in Python and in onnxruntime."""
    rng = np.random.default_rng(0)
    fields = obs if isinstance(obs, dict) else {"": obs}
    rows = {name: rng.permuted(np.stack([x] * 50)) for name, x in fields.items()}
    data = {"obs": rows.get("", rows), "action": rng.random((50, 3)), "episode": np.zeros(50)}
    with tempfile.TemporaryDirectory() as folder:
        policy = sojourn.imitate(data, steps=1, out=folder, quiet=True, **options).policy
        inputs = sojourn.export(folder, model := f"{folder}/model.onnx").inputs
        session = onnxruntime.InferenceSession(model)
    feed = {name: np.zeros((1, *shape), "f4") for name, shape in inputs.items()}
    calls = (lambda: policy(obs), lambda: session.run(None, feed))
    row(label, *(f"{best(call, 1000) * 1e6:.0f} µs" for call in calls))


def actions():
    plain = np.arange(11.0)
    action_costs("11 numbers", plain)
    action_costs("a dict of three arrays", dict.fromkeys("abc", plain))
    action_costs("`--history 4`", plain, history=4)
    action_costs("`--recurrent`", plain, recurrent=True)
    action_costs("a dict, `--recurrent`", dict.fromkeys("abc", plain), recurrent=True)
    for head in ("mixture", "implicit", "flow"):
        action_costs(f"`--head {head}`", plain, head=head)
    action_costs("`--head flow --chunk 8`", plain, head="flow", chunk=8)
    action_costs(
        "a 64x64 colour image", np.arange(64 * 64 * 3, dtype="u2").reshape(64, 64, 3).astype("u1")
    )


def main():
    row("Plain Gymnasium, Hopper", f"{hopper_steps_per_second():,.0f} steps a second")
    row("NumPy's float32 matrix product", f"{peak_flops() / 1e9:.0f} GFLOP/s")
    row("`sojourn --help`", f"{python('-m', 'sojourn', '--help'):.2f} s")
    row("`sojourn imitate --help`", f"{python('-m', 'sojourn', 'imitate', '--help'):.2f} s")
    clone = run("imitate", recording("Hopper"))
    row("Cloning 2,000 steps, whole process", f"{clone.seconds:.1f} s")
    load = f"import sojourn; sojourn.load_policy({str(clone.folder)!r})"
    row("`load_policy` in a new process", f"{python('-c', load):.2f} s")
    scoring = python("-m", "sojourn", "evaluate", clone.folder, "--env", "Hopper-v4")
    row("`sojourn evaluate`, 10 Hopper episodes", f"{scoring:.1f} s")


if __name__ == "__main__":
    if "actions" not in sys.argv:
        main()
    actions()
