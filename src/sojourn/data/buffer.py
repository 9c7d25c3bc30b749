"""Steps held in memory, with their order in time."""

import numpy as np

from sojourn.core.step import Step

MOST_BYTES = 2**31
"""Wide observations get a shorter memory instead of exhausting the machine's."""


class Buffer:
    """A ring of `[time, env]` steps that forgets the oldest first.

    It lives on the host. Pages are only committed as they fill, and sampling a round's batches at
    once costs little beside the updates that they feed.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rows: Step | None = None
        self._envs = self._added = 0

    @classmethod
    def holding(cls, steps: Step) -> "Buffer":
        """A full buffer over episodes laid end to end. It does not copy them."""
        buffer = cls(len(steps.obs))
        buffer._rows, buffer._envs, buffer._added = steps, 1, len(steps.obs)
        return buffer

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, steps: Step) -> None:
        horizon, envs = steps.terminated.shape
        if self._rows is None:
            fitting = MOST_BYTES // (2 * steps.obs[0, 0].nbytes)
            times = max(min(self._capacity, fitting) // envs, horizon)
            self._envs, self._capacity = envs, times * envs
            self._rows = steps.map(lambda x: np.zeros((self._capacity, *x.shape[2:]), x.dtype))
        rows = (self._added + np.arange(horizon * envs)) % self._capacity
        for stored, new in zip(self._rows, steps, strict=True):
            if new is not None:
                stored[rows] = new.reshape(-1, *new.shape[2:])
        self._added += horizon * envs

    def windows(self, rng: np.random.Generator, count: int, length: int, size: int) -> Step:
        """`[count, length, size]`: runs of consecutive steps from random starts.

        A run may pass an episode's end, which its flags show. One that reaches the newest step
        is marked truncated there.
        """
        starts = rng.integers(self._added - len(self), self._added, (count, 1, size))
        serials = starts + self._envs * np.arange(length)[:, None]
        steps = self._take(serials % self._capacity)
        return steps._replace(truncated=steps.truncated | (serials + self._envs >= self._added))

    def visits(self, rng: np.random.Generator, shape: tuple[int, ...], end_weight: int = 0) -> Step:
        """Samples of the visitation, in which a terminal step counts `end_weight` more times."""
        assert self._rows is not None
        ends = np.flatnonzero(self._rows.terminated[: len(self) if end_weight else 0])
        rows = rng.integers(len(self) + end_weight * len(ends), size=shape)
        extra = rows >= len(self)
        rows[extra] = ends[(rows[extra] - len(self)) // max(end_weight, 1)]
        return self._take(rows)

    def _take(self, rows: np.ndarray) -> Step:
        assert self._rows is not None
        return self._rows.map(lambda field: field.take(rows, axis=0))
