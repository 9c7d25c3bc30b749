"""The unit of experience."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array


class Step(NamedTuple):
    """Transitions with any leading axes; rollouts and replay windows have `[time, env]`.

    Observations are flat vectors and continuous actions are scaled to [-1, 1]: see `Spaces`.
    `next_obs` is always the true successor, never the first observation of another episode.
    A field that was not recorded is None.
    """

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def map(self, function: Callable[[Array], Array]) -> "Step":
        return Step(*(None if field is None else function(field) for field in self))


class Batch(NamedTuple):
    """What one update sees.

    `steps` is what the learner trains on. Methods that match a distribution also get samples of
    the learner's visitation (`ours`) and of the one that it should have (`target`).
    """

    steps: Step
    ours: Step | None = None
    target: Step | None = None


def join(parts: Sequence[Step], how: Callable[..., Array] = np.concatenate) -> Step:
    """Combine steps field by field, end to end unless `how` says otherwise."""
    return Step(
        *(None if fields[0] is None else how(fields) for fields in zip(*parts, strict=True))
    )
