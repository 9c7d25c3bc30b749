"""Interrupting and resuming runs, with settings small enough to do it often."""

import numpy as np

import sojourn
from sojourn.training import loop
from sojourn.training.checkpoint import read_checkpoint
from tests.toys import metrics, policy_bytes

POLE = "InvertedPendulum-v5"
SMALL_PPO = {"envs": 4, "horizon": 32, "epochs": 1, "batch_size": 64}
QUERYING = {"learner.horizon": 8, "cloning.updates": 200}
OFF_POLICY = {"warmup": 128, "hidden": 16, "updates_per_step": 0.1, "capacity": 1000}


class Killed(BaseException):
    """Like SIGKILL, it gives the run no chance to save."""


def balance(obs):
    return np.clip([obs @ [0.3, 8, 0.6, 1]], -3, 3)


def broken_every(rounds, job, monkeypatch, stop=Killed):
    """Run `job` to its end, raising `stop` every `rounds` rounds. Returns (result, stops)."""
    real, count = loop._Loop._between_rounds, iter(range(1, 10**6))

    def between_rounds(self):
        if (turn := next(count)) % rounds == 0:
            raise stop
        real(self)
        if turn % rounds == rounds - 3 and stop is Killed:
            self._checkpoint()

    with monkeypatch.context() as patch:
        patch.setattr(loop._Loop, "_between_rounds", between_rounds)
        for stops in range(50):
            try:
                return sojourn.resume("broken", quiet=True) if stops else job(out="broken"), stops
            except stop:
                continue
    raise AssertionError("it never finished")


def outcome(run):
    """Everything that must be the same whether or not the run was interrupted."""
    stages = read_checkpoint(run.path / "checkpoint.safetensors")["done"]
    evaluations = [(row["steps"], row["return"]) for row in metrics(run) if "kept" in row]
    return policy_bytes(run), run.steps, run.mean_return, evaluations, stages[-1]["outcome"]
