"""A task's observations and actions, and how they map to the arrays that networks see."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError

MOST_FEATURES = 4096
"""The networks are dense, so more than this would be slow and would not learn."""


@dataclass(frozen=True)
class Field:
    """One array of an observation. `path` leads to it through dicts and tuples."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    categories: int = 0
    """If positive, each entry is one of this many integers from `start`, encoded one-hot."""
    start: int = 0

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape) * max(self.categories, 1)

    def pick(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise InputError(f"The observation has no field {self.name!r}.") from None
        return observation

    def encode(self, value: Any) -> np.ndarray:
        value = np.asarray(value)
        leading = value.shape[: max(value.ndim - len(self.shape), 0)]
        if value.shape != leading + self.shape:
            what = f"field {self.name!r}" if self.path else "an observation"
            raise InputError(f"Expected {what} of shape {self.shape}, but got {value.shape}.")
        if self.categories:
            value = value[..., None] == np.arange(self.start, self.start + self.categories)
        return value.reshape(*leading, self.size)

    def decode(self, flat: np.ndarray) -> np.ndarray:
        leading = flat.shape[:-1]
        if self.categories:
            flat = flat.reshape(*leading, -1, self.categories).argmax(-1) + self.start
        return flat.reshape(leading + self.shape).astype(self.dtype)[()]


@dataclass(frozen=True)
class Observations:
    """Lays any nest of arrays out as one vector, so that nothing downstream needs two paths."""

    fields: tuple[Field, ...]

    def __post_init__(self) -> None:
        if self.size > MOST_FEATURES:
            raise InputError(
                f"Observations {self} come to {self.size:,} numbers, and the limit is "
                f"{MOST_FEATURES:,}. Shrink images, or give the state instead."
            )

    @cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    def encode(self, observation: Any) -> np.ndarray:
        """One observation, or a batch, as `(..., size)`. Always a copy, and lossless."""
        parts = [field.encode(field.pick(observation)) for field in self.fields]
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def split(self, flat: np.ndarray) -> dict[Field, np.ndarray]:
        cuts = np.cumsum([field.size for field in self.fields[:-1]], dtype=int)
        parts = np.split(flat, cuts, axis=-1)
        return {field: field.decode(part) for field, part in zip(self.fields, parts, strict=True)}

    def decode(self, flat: np.ndarray) -> Any:
        """The observation as the environment gave it."""
        return _nest({field.path: value for field, value in self.split(flat).items()})

    def __str__(self) -> str:
        return ", ".join(f"{field.name} {field.shape}".strip() for field in self.fields)


def _nest(leaves: Mapping[tuple[str | int, ...], Any]) -> Any:
    if () in leaves:
        return leaves[()]
    children = {
        key: _nest({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(children.values()) if 0 in children else children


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
    def _centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.where(np.isfinite(self._bounds).all(0), self._bounds, [[-1.0], [1.0]])
        return (high + low) / 2, np.where(high > low, (high - low) / 2, 1.0)

    @cached_property
    def unit_bounds(self) -> np.ndarray:
        """The lowest and highest action on the networks' scale, as two rows."""
        return self.to_unit(self._bounds)

    def to_task(self, unit: np.ndarray) -> np.ndarray:
        """`(..., size)` on the networks' scale to `(..., *shape)` within the task's bounds."""
        centre, radius = self._centre_and_radius
        low, high = self._bounds
        action = np.minimum(np.maximum(centre + radius * unit, low), high)
        return action.astype(self.dtype).reshape(unit.shape[:-1] + self.shape)

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        """Rows of the task's actions to `(rows, size)` on the networks' scale."""
        centre, radius = self._centre_and_radius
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
