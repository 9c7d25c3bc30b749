"""Gymnasium's spaces as Sojourn's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.observations import Field, Observations
from sojourn.core.spaces import Actions, ContinuousActions, DiscreteActions, Spaces

UNBOUNDED = 1e30
"""Some environments write the largest float where they mean no bound."""


def convert(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> Spaces:
    return Spaces(Observations(tuple(fields_of(observations))), actions_of(actions))


def fields_of(space: spaces.Space[Any], path: tuple[str | int, ...] = ()) -> Iterator[Field]:
    match space:
        case spaces.Dict():
            for key in sorted(space.spaces):
                yield from fields_of(space[key], (*path, key))
        case spaces.Tuple():
            for index, part in enumerate(space.spaces):
                yield from fields_of(part, (*path, index))
        case spaces.Discrete():
            yield Field(path, (), str(space.dtype), int(space.n), int(space.start))
        case spaces.MultiDiscrete():
            start = int(space.start.min())
            categories = int((space.start + space.nvec).max()) - start
            yield Field(path, space.shape, str(space.dtype), categories, start)
        case spaces.Box() | spaces.MultiBinary():
            yield Field(path, tuple(map(int, space.shape)), str(space.dtype))
        case _:
            raise InputError(
                f"Observations of type {type(space).__name__} have no fixed size. "
                "Wrap the environment so that it gives arrays."
            )


def actions_of(space: spaces.Space[Any]) -> Actions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (
            tuple(
                np.where(abs(bound) < UNBOUNDED, bound, np.copysign(np.inf, bound)).ravel().tolist()
            )
            for bound in (space.low, space.high)
        )
        return ContinuousActions(low, high, space.shape, str(space.dtype))
    raise InputError(
        f"The action space is {space}, but Sojourn needs Discrete or a Box of floats. "
        "Wrap the environment so that it has one of those."
    )
