"""What every backend offers."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np


class Outcome(NamedTuple):
    """One step of each environment in a batch."""

    next_obs: np.ndarray
    """The true successor, also where the episode ended."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    obs: np.ndarray
    """What to act on next: the successor, or the start of a new episode."""
    success: np.ndarray
    """1 or 0 where the environment reports success, otherwise NaN."""
    real: np.ndarray
    """False where the environment only reset and ignored the action."""

    @property
    def restarted(self) -> np.ndarray:
        """Where nothing from before `obs` carries over."""
        return self.terminated | self.truncated | ~self.real


class Simulator(Protocol):
    """A batch of environments that start a new episode whenever one ends.

    Observations are encoded as `(size, features)`; actions are in the task's units.
    """

    size: int

    def reset(self, seed: int) -> np.ndarray:
        """Restart them all, the i-th as Gymnasium would with `seed + i`."""

    def step(self, actions: Any) -> Outcome: ...

    def close(self) -> None: ...


@runtime_checkable
class Restorable(Protocol):
    """A simulator whose episodes can be saved, and continued exactly."""

    def snapshot(self) -> dict[str, Any]: ...

    def restore(self, saved: dict[str, Any]) -> None: ...


SUCCESS_KEYS = ("is_success", "success")


def reported_success(info: Mapping[str, Any] | None) -> Any:
    if info:
        for key in SUCCESS_KEYS:
            if key in info:
                return info[key]
    return np.nan
