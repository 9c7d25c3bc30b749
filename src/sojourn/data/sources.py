"""Sources turn collected steps into batches, a whole round of updates at a time."""

from typing import Protocol

import numpy as np

from sojourn.core.step import Batch, Step
from sojourn.data.buffer import Buffer


class Source(Protocol):
    buffer: Buffer
    updates: int
    """How many batches a round has."""

    def add(self, steps: Step) -> None:
        """Take in `[time, env]` steps."""

    def sample(self, rng: np.random.Generator) -> Batch:
        """One batch for each update of a round, stacked along a leading axis."""


class Rollout:
    """The latest rollout, whole, as a single batch."""

    updates = 1

    def __init__(self) -> None:
        self.buffer = Buffer(0)

    def add(self, steps: Step) -> None:
        self._latest = steps
        self.buffer.add(steps)

    def sample(self, rng: np.random.Generator) -> Batch:
        return Batch(self._latest.map(lambda field: field[None]))


class Replay:
    """Random `[window, batch_size]` runs of the steps in a buffer."""

    def __init__(self, buffer: Buffer, updates: int, batch_size: int, window: int = 1) -> None:
        self.buffer, self.updates = buffer, updates
        self._shape = (updates, window, batch_size)

    def add(self, steps: Step) -> None:
        self.buffer.add(steps)

    def sample(self, rng: np.random.Generator) -> Batch:
        return Batch(self.buffer.windows(rng, *self._shape))


class Compared:
    """Another source, with samples of its visitation and of a target's beside each batch.

    The task's reward is dropped on the way in, so it cannot reach training.
    """

    def __init__(
        self, source: Source, target: Step, shape: tuple[int, ...], end_weight: int
    ) -> None:
        self.buffer, self.updates = source.buffer, source.updates
        self._source, self._target = source, Buffer.holding(target)
        self._shape, self._end_weight = (source.updates, *shape), end_weight

    def add(self, steps: Step) -> None:
        self._source.add(steps._replace(reward=None))

    def sample(self, rng: np.random.Generator) -> Batch:
        ours, target = (
            buffer.visits(rng, self._shape, self._end_weight)
            for buffer in (self.buffer, self._target)
        )
        return self._source.sample(rng)._replace(ours=ours, target=target)
