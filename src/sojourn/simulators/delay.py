"""Actions that take effect some steps after they are chosen, on any backend."""

from typing import Any

import numpy as np

from sojourn.simulators.interface import Outcome, Simulator


class Delayed:
    def __init__(self, inner: Simulator, steps: int, idle: np.ndarray) -> None:
        """`idle` is what the task receives until an episode's first action arrives."""
        self.inner, self.size, self._idle = inner, inner.size, idle
        self._waiting = np.broadcast_to(idle, (steps, inner.size, *idle.shape)).copy()

    def reset(self, seed: int) -> np.ndarray:
        self._waiting[:] = self._idle
        return self.inner.reset(seed)

    def step(self, actions: Any) -> Outcome:
        outcome = self.inner.step(self._waiting[0])
        self._waiting = np.concatenate([self._waiting[1:], np.asarray(actions)[None]])
        self._waiting[:, outcome.terminated | outcome.truncated | ~outcome.real] = self._idle
        return outcome

    def close(self) -> None:
        self.inner.close()


class RestorableDelayed(Delayed):
    inner: Any

    def snapshot(self) -> dict[str, Any]:
        return {"inner": self.inner.snapshot(), "waiting": self._waiting}

    def restore(self, saved: dict[str, Any]) -> None:
        self.inner.restore(saved["inner"])
        self._waiting = saved["waiting"]
