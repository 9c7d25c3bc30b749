"""A task's observations and actions, and how they map to the arrays that networks see."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.observations import Field, Observations


class Columns(NamedTuple):
    """The data's own names for the entries of a plain observation and of an action, if any."""

    obs: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Columns":
        return cls(**_with_tuples(saved))


@dataclass(frozen=True)
class ContinuousActions:
    """A box. Networks see each bounded dimension as [-1, 1], and the others as they are."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])

    @cached_property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.where(np.isfinite(self._bounds).all(0), self._bounds, [[-1.0], [1.0]])
        return (high + low) / 2, np.where(high > low, (high - low) / 2, 1.0)

    @cached_property
    def unit_bounds(self) -> np.ndarray:
        """The lowest and highest action on the networks' scale, as two rows."""
        return self.to_unit(self._bounds)

    def to_task(self, unit: Array) -> Array:
        """`(..., size)` on the networks' scale to `(..., *shape)` within the task's bounds."""
        xp, (centre, radius), (low, high) = namespace(unit), self.centre_and_radius, self._bounds
        action = xp.minimum(xp.maximum(centre + radius * unit, low), high)
        return action.astype(self.dtype).reshape(unit.shape[:-1] + self.shape)

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        """Rows of the task's actions to `(rows, size)` on the networks' scale."""
        centre, radius = self.centre_and_radius
        return ((actions.reshape(-1, self.size) - centre) / radius).astype(np.float32)

    def features(self, unit: Array) -> Array:
        """The action that the task really receives, as a network's input."""
        return namespace(unit).clip(unit, *self.unit_bounds)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def __str__(self) -> str:
        ranges = [f"[{low:g}, {high:g}]" for low, high in zip(self.low, self.high, strict=True)]
        return (
            f"{self.size} continuous in {ranges[0] if len(set(ranges)) == 1 else ' '.join(ranges)}"
        )


@dataclass(frozen=True)
class DiscreteActions:
    """The integers from `start`, `size` of them. Networks count them from zero."""

    size: int
    start: int = 0

    def allow(self, actions: np.ndarray) -> np.ndarray:
        return np.isin(actions, range(self.start, self.start + self.size))

    def to_task(self, unit: np.ndarray) -> np.ndarray:
        return unit.astype(np.int64) + self.start

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1).astype(np.int32) - self.start

    def features(self, unit: Array) -> Array:
        return (unit[..., None] == np.arange(self.size)).astype(np.float32)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.size, size=count, dtype=np.int32)

    def __str__(self) -> str:
        return f"discrete from {self.start} to {self.start + self.size - 1}"


Actions: TypeAlias = ContinuousActions | DiscreteActions


@dataclass(frozen=True)
class Spaces:
    """What a policy sees and what it does."""

    observations: Observations
    actions: Actions

    @property
    def discrete(self) -> bool:
        return isinstance(self.actions, DiscreteActions)

    @property
    def idle(self) -> np.ndarray:
        """The middle of the bounds, or the first choice."""
        return self.actions.to_task(np.zeros(() if self.discrete else self.actions.size))

    @property
    def outline(self) -> tuple[Any, ...]:
        """What a policy and a task must agree on. A clone may know only some actions or bounds."""
        shapes = {field.name: field.shape or (1,) for field in self.observations.fields}
        return shapes, self.discrete, self.discrete or self.actions.size

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Spaces":
        fields = tuple(Field(**_with_tuples(field)) for field in saved["observations"]["fields"])
        kind = ContinuousActions if "low" in saved["actions"] else DiscreteActions
        return cls(Observations(fields), kind(**_with_tuples(saved["actions"])))

    def __str__(self) -> str:
        return f"observations {self.observations}; actions {self.actions}"


def _with_tuples(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
