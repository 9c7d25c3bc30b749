"""Gymnasium-Robotics' goal interface: where goals lie in an observation, and what reaches one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError
from sojourn.core.observations import Field, Observations

KEYS = ("achieved_goal", "desired_goal")
MOST_LEVELS, PROBES = 2, 64
INTERFACE = (
    "A goal environment observes a dict with `achieved_goal` and `desired_goal`, and has "
    "compute_reward(achieved_goal, desired_goal, info). For any other, use `sojourn train`."
)


@dataclass(frozen=True)
class Goals:
    """The two goals' places in a flat observation."""

    achieved_at: range
    desired_at: range
    field: Field

    @classmethod
    def of(cls, name: str, observations: Observations, has_reward: bool) -> "Goals":
        found = {field.name: (field, span) for field, span in observations.slices.items()}
        lacks = [f"`{key}`" for key in KEYS if key not in found]
        if lacks := lacks + ["compute_reward"] * (not has_reward):
            raise InputError(f"{name} lacks {' and '.join(lacks)}. {INTERFACE}")
        (ours, here), (theirs, there) = (found[key] for key in KEYS)
        if ours.pool or replace(theirs, path=ours.path, dtype=ours.dtype) != ours:
            raise InputError(
                f"{name}'s achieved_goal and desired_goal must be alike, and not images, but they "
                f"have shapes {ours.shape} and {theirs.shape}."
            )
        return cls(range(here.start, here.stop), range(there.start, there.stop), ours)

    @property
    def size(self) -> int:
        return len(self.achieved_at)

    def achieved(self, obs: Array) -> Array:
        """In NumPy this is a view, and can be written to."""
        return obs[..., self.achieved_at.start : self.achieved_at.stop]

    def desired(self, obs: Array) -> Array:
        return obs[..., self.desired_at.start : self.desired_at.stop]

    def both(self, obs: Array) -> Array:
        return namespace(obs).concatenate([self.achieved(obs), self.desired(obs)], axis=-1)


class Success:
    """A goal is reached where `compute_reward` pays as much as for being exactly at it."""

    def __init__(
        self, name: str, goals: Goals, compute_reward: Callable[..., Any], obs: np.ndarray
    ):
        """`obs` are some observations to try it on."""
        self._field, self._compute_reward = goals.field, compute_reward
        rows = np.linspace(0, len(obs) - 1, PROBES).astype(int)
        achieved, desired = goals.achieved(obs[rows]), goals.desired(obs[rows])
        pairs = (
            np.vstack([achieved, achieved, desired]),
            np.vstack([desired, achieved[::-1], desired]),
        )
        try:
            paid = self._one_by_one(*pairs)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{name}'s compute_reward must give a number from the two goals alone, with an "
                f"empty info, since it is asked about goals that were never set: {error!r}."
            ) from error
        self._best = paid[-1]
        if len(np.unique(paid)) > MOST_LEVELS or (paid[-PROBES:] != paid.max()).any():
            raise InputError(
                f"{name}'s compute_reward is not sparse, so it does not tell what is success. "
                "It must pay one amount at the goal and less, always the same, elsewhere. "
                "Gymnasium-Robotics' tasks take --env-kwargs reward_type=sparse."
            )
        # The interface asks for batches, but a function for one goal may answer one wrongly.
        try:
            self._batches = np.array_equal(self._at_once(*pairs), paid)
        except (AssertionError, LookupError, TypeError, ValueError):
            self._batches = False

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        rows = (x.reshape(-1, x.shape[-1]) for x in np.broadcast_arrays(achieved, desired))
        paid = self._at_once(*rows) if self._batches else self._one_by_one(*rows)
        return (paid >= self._best).reshape(achieved.shape[:-1])

    def _at_once(self, *goals: np.ndarray) -> np.ndarray:
        return np.asarray(self._compute_reward(*map(self._field.decode, goals), {}), float)

    def _one_by_one(self, *goals: np.ndarray) -> np.ndarray:
        pairs = zip(*map(self._field.decode, goals), strict=True)
        return np.array([self._compute_reward(*pair, {}) for pair in pairs], float).reshape(
            len(goals[0])
        )
