"""Recorded episodes, checked and laid end to end."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Fields = dict[str, np.ndarray]
"""Observation arrays by field name. A plain array has the name ""."""


@dataclass(frozen=True)
class Recording:
    """One row for each step, in the task's own units. What was not recorded is None."""

    name: str
    obs: Fields
    actions: np.ndarray | None
    rewards: np.ndarray | None
    next_obs: Fields
    has_next: np.ndarray
    """False where the successor is unknown; `next_obs` then repeats `obs`."""
    terminated: np.ndarray
    truncated: np.ndarray
    thinned: bool
    """Whether rows are mostly not consecutive, so that their count is no episode's length."""
    notes: tuple[str, ...]
    """Each assumption made while reading."""

    def __len__(self) -> int:
        return len(self.terminated)

    @property
    def lengths(self) -> np.ndarray:
        return episode_lengths(self.terminated | self.truncated)

    @property
    def mean_return(self) -> float | None:
        if self.rewards is None or self.thinned:
            return None
        return float(self.rewards.sum(dtype=float)) / len(self.lengths)


def episode_lengths(ended: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(ended), prepend=-1)


def locate(row: int, ended: np.ndarray) -> str:
    """Where a row lies, counting episodes and steps from zero."""
    earlier = np.flatnonzero(ended[:row])
    return f"episode {len(earlier)}, step {row - (earlier[-1] + 1 if len(earlier) else 0)}"


def named(key: str, fields: Fields) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays under the names that they have in a file: `key` or `key/field`."""
    for name, array in fields.items():
        yield f"{key}/{name}" if name else key, array
