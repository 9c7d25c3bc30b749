"""A task's observations and actions, and how they map to the arrays that networks see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.observations import Field, Mask, Observations
from sojourn.core.origins import exceeds_float32, is_offset

MOST_COMBINATIONS = 32
"""Several choices with no more combinations than this are learned as one choice among them."""
SINCE_VERSION_5 = ("origin", "mask", "switches")
"""Written only where they are used, so that older descriptions keep their checksums."""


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
    switches: tuple[int, ...] = ()
    """The dimensions that the task receives as 0 or 1, whichever is nearer."""

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def width(self) -> int:
        """How many numbers one of the task's actions has."""
        return self.size

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """Of one action as networks see it."""
        return (self.size,)

    @property
    def needs_float64(self) -> bool:
        finite = self._bounds[:, np.isfinite(self._bounds).all(0)]
        return exceeds_float32(self.dtype) and bool(is_offset(*finite).any())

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
        if self.switches:
            switch = np.isin(range(self.size), self.switches)
            action = action * ~switch + (1 - (action < 0.5).astype(self.dtype)) * switch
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

    @property
    def width(self) -> int:
        """How many numbers one of the task's actions has."""
        return 1

    @property
    def groups(self) -> tuple[int, ...]:
        """If the logits are several independent choices side by side, how many each has."""
        return ()

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """Of one action as networks see it."""
        return (len(self.groups),) if self.groups else ()

    @property
    def labels(self) -> list[tuple[int, ...]]:
        """What each logit stands for."""
        return [(self.start + at,) for at in range(self.size)]

    @property
    def mask_sizes(self) -> tuple[int, ...]:
        return (self.size,)

    def barred(self, illegal: Array) -> Array:
        """From 1 for each illegal entry of a mask, to 1 or more for each logit ruled out."""
        return illegal

    def allow(self, actions: np.ndarray) -> np.ndarray:
        """For each of some rows of actions, whether it is one of these."""
        return np.isin(actions.reshape(-1), range(self.start, self.start + self.size))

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


@dataclass(frozen=True, kw_only=True)
class MultiDiscreteActions(DiscreteActions):
    """Several choices at once: the i-th is one of `counts[i]` integers from `starts[i]`.

    With few combinations, networks see the number of the combination, so that they can learn how
    the choices interact. With many, each choice has a group of logits, networks see the place of
    one logit in each group, and an action's value is the sum of its choices' values.
    """

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(
        cls, counts: Any, starts: Any, shape: Sequence[int], dtype: str = "int64"
    ) -> "MultiDiscreteActions":
        counts, starts = (
            tuple(map(int, np.resize(each, math.prod(shape)))) for each in (counts, starts)
        )
        size = math.prod(counts) if math.prod(counts) <= MOST_COMBINATIONS else sum(counts)
        return cls(size, counts=counts, starts=starts, shape=tuple(map(int, shape)), dtype=dtype)

    @property
    def width(self) -> int:
        return len(self.counts)

    @cached_property
    def groups(self) -> tuple[int, ...]:
        return () if self.size == math.prod(self.counts) else self.counts

    @cached_property
    def _options(self) -> np.ndarray:
        """Which choice each entry of a mask belongs to, and its value, as two rows."""
        return np.array([(at, value) for at, own in enumerate(self._ranges) for value in own]).T

    @property
    def _ranges(self) -> list[range]:
        return [range(a, a + n) for a, n in zip(self.starts, self.counts, strict=True)]

    @property
    def labels(self) -> list[tuple[int, ...]]:
        return list(zip(*self._options, strict=True) if self.groups else product(*self._ranges))

    @cached_property
    def _values(self) -> np.ndarray:
        """`(size, width)`: what choosing each logit adds to the task's action."""
        if not self.groups:
            return np.array(self.labels, np.float32)
        owner, value = self._options
        return (np.eye(self.width)[owner] * value[:, None]).astype(np.float32)

    @property
    def mask_sizes(self) -> tuple[int, ...]:
        """An entry for each value of each choice; or for switches, whether each may be on."""
        return (sum(self.counts), self.width) if set(self.counts) == {2} else (sum(self.counts),)

    def barred(self, illegal: Array) -> Array:
        owner, value = self._options
        if self.groups:
            uses = np.eye(self.size, dtype=np.float32)
        else:
            uses = (self._values.T[owner] == value[:, None]).astype(np.float32)
        return illegal @ (uses if illegal.shape[-1] == len(uses) else uses[1::2])

    def _counted(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each choice counted from zero, and whether it is a valid one."""
        counted = actions.reshape(-1, self.width) - np.array(self.starts)
        return counted, (counted % 1 == 0) & (counted >= 0) & (counted < self.counts)

    def allow(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(self._counted(actions)[1].all(-1))

    def to_task(self, unit: np.ndarray) -> np.ndarray:
        action = self.features(unit) @ self._values
        return action.astype(self.dtype).reshape(action.shape[:-1] + self.shape)

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        """A value that is none of the choices becomes -1."""
        counted, valid = self._counted(actions)
        if self.groups:
            unit = np.where(valid, counted + np.cumsum((0, *self.counts[:-1])), -1)
        else:
            number = np.ravel_multi_index(tuple(counted.T.astype(int)), self.counts, mode="clip")
            unit = np.where(valid.all(-1), number, -1)
        return unit.astype(np.int32)

    def features(self, unit: Array) -> Array:
        chosen = super().features(unit)
        return namespace(chosen).sum(chosen, axis=-2) if self.groups else chosen

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.to_unit(self.starts + rng.integers(self.counts, size=(count, self.width)))

    def __str__(self) -> str:
        ranges = [f"{own[0]} to {own[-1]}" for own in self._ranges]
        each = ranges[0] if len(set(ranges)) == 1 else ", ".join(ranges)
        return f"{self.width} discrete from {each}"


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
        if isinstance(actions := self.actions, MultiDiscreteActions):
            return np.array(actions.starts, actions.dtype).reshape(actions.shape)
        return actions.to_task(np.zeros(actions.unit_shape))

    @property
    def outline(self) -> tuple[Any, ...]:
        """What a policy and a task must agree on. A clone may know only some actions or bounds."""
        shapes = {field.name: field.shape or (1,) for field in self.observations.fields}
        return shapes, self.discrete, self.actions.width

    def to_json(self) -> dict[str, Any]:
        def used(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in pairs if value or key not in SINCE_VERSION_5}

        return asdict(self, dict_factory=used)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Spaces":
        fields = tuple(Field(**_with_tuples(field)) for field in saved["observations"]["fields"])
        mask, actions = saved["observations"].get("mask"), _with_tuples(saved["actions"])
        observations = Observations(fields, mask and Mask(**mask))
        if "low" in actions:
            return cls(observations, ContinuousActions(**actions))
        kind = MultiDiscreteActions if "counts" in actions else DiscreteActions
        return cls(observations, kind(**actions))

    def __str__(self) -> str:
        return f"observations {self.observations}; actions {self.actions}"


def _with_tuples(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
