"""Action masks: where a task or a log says which choices are legal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.observations import MASK, Mask, Observations, flat_mask
from sojourn.core.spaces import DiscreteActions, Spaces

_MASK_COLUMN = re.compile(r"action[\W_]?mask", re.IGNORECASE)


def mask_among(observations: Observations, columns: Sequence[str] = ()) -> Mask | None:
    """The observation's `action_mask` field, or a table's adjacent columns of that name."""
    if fields := observations.mask_fields:
        return Mask(sum(int(np.prod(field.shape)) for field in fields), "field")
    places = [at for at, name in enumerate(columns) if _MASK_COLUMN.search(name)]
    if places and places[-1] - places[0] + 1 != len(places):
        raise InputError("The columns of the action mask lie apart. List them together in --obs.")
    return Mask(len(places), "columns", places[0]) if places else None


def with_mask(spaces: Spaces, mask: Mask | None) -> Spaces:
    """Continuous actions have no use for one."""
    if mask is None or not isinstance(actions := spaces.actions, DiscreteActions):
        return spaces
    if mask.size not in actions.mask_sizes:
        raise InputError(
            f"`{MASK}` has {mask.size} entries, but the actions are {actions}, which need "
            f"{actions.mask_sizes[0]}. Give one for each choice, or rename it if it is no mask."
        )
    return replace(spaces, observations=replace(spaces.observations, mask=mask))


def with_info_mask(spaces: Spaces, info: Mapping[str, Any], batch: tuple[int, ...]) -> Spaces:
    """From a reset's `info`, with these leading axes. A mask in the observation comes first."""
    if spaces.observations.mask or info.get(MASK) is None:
        return spaces
    return with_mask(spaces, Mask(flat_mask(info[MASK], batch).shape[-1], "info"))
