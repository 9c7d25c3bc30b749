"""Steps a second on HalfCheetah beside the `imitation` package, at equal settings."""

from benchmarks.harness import recording, row, run
from benchmarks.peers import run_peer

DATA, ENV = recording("HalfCheetah"), "HalfCheetah-v4"

if __name__ == "__main__":
    expert = run("imitate", DATA).folder
    for method, steps in (("gail", 200_000), ("airl", 200_000), ("dagger", 100_000)):
        asking = ["--expert", expert] * (method == "dagger")
        done = run("imitate", DATA, "--env", ENV, "--method", method, "--steps", steps, *asking)
        first, *_, last = (metrics for metrics in done.metrics if "steps_per_second" in metrics)
        ours = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
        theirs = run_peer("imitation", "imitation_rates.py", method, DATA, ENV)[0][
            "steps_per_second"
        ]
        row(method, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")
