"""The action space that logged actions imply: choices, switches, amounts and their bounds."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.observations import Observations
from sojourn.core.origins import MOST_OFFSET, exceeds_float32, is_offset
from sojourn.core.settings import number
from sojourn.core.spaces import (
    Actions,
    ContinuousActions,
    DiscreteActions,
    MultiDiscreteActions,
)
from sojourn.data.recording import Recording

MOST_INFERRED_CHOICES = 64
"""Integer actions that span more values than this are taken for a quantity, not a choice."""
MASKS_READ = 256


def masked_choices(recording: Recording, layout: Observations) -> DiscreteActions | None:
    """A choice for each entry of the mask, numbered so that most logged actions are legal."""
    assert recording.actions is not None
    values = [recording.obs[f.name][:MASKS_READ].reshape(-1, *f.shape) for f in layout.fields]
    legal, actions = layout.parts(values)[-1], recording.actions.ravel().astype(int)
    size, taken = legal.shape[1], actions[:MASKS_READ]
    starts = sorted(range(actions.max() - size + 1, actions.min() + 1), key=abs)
    if not starts:
        return None
    return DiscreteActions(
        size, max(starts, key=lambda s: legal[range(len(taken)), taken - s].sum())
    )


def declared_by(recording: Recording) -> Actions | None:
    if (space := recording.about.declared.action_space) is not None:
        from sojourn.core.gymnasium_spaces import actions_of

        with suppress(InputError):  # such as a Box of integers, of which the values tell more
            return actions_of(space)
    return None


def covering(one: Actions, other: Actions) -> Actions:
    if one.width != other.width:
        return one
    if isinstance(one, MultiDiscreteActions) and isinstance(other, MultiDiscreteActions):
        starts = np.minimum(one.starts, other.starts)
        stops = np.maximum(np.add(one.starts, one.counts), np.add(other.starts, other.counts))
        return MultiDiscreteActions.of(stops - starts, starts, one.shape, one.dtype)
    if type(one) is DiscreteActions and type(other) is DiscreteActions:
        start = min(one.start, other.start)
        return DiscreteActions(max(one.start + one.size, other.start + other.size) - start, start)
    if isinstance(one, DiscreteActions) or isinstance(other, DiscreteActions):
        return one
    low, high = tuple(map(min, one.low, other.low)), tuple(map(max, one.high, other.high))
    switches = tuple(at for at in one.switches if (low[at], high[at]) == (0, 1))
    return replace(one, low=low, high=high, switches=switches)


def implied(recorded: np.ndarray, discrete: bool | int, continuous: bool) -> Actions:
    rows, shape = recorded.reshape(len(recorded), -1), recorded.shape[1:] or (1,)
    low, high, size = rows.min(0).astype(float), rows.max(0).astype(float), rows.shape[1]
    starts = np.minimum(low, 0) // 1
    counts = high // 1 - starts + 1
    if not isinstance(discrete, bool):
        starts, counts = np.zeros(size), np.full(size, number("discrete", discrete, int, 2))
    switches = size > 1 and high.any() and _zero_or_one(rows).all()
    choices = switches or (rows.dtype.kind in "biu" and counts.max() <= MOST_INFERRED_CHOICES)
    if not (discrete or (choices and not continuous)):
        dtype = (
            "float64" if exceeds_float32(rows.dtype) and is_offset(low, high).any() else "float32"
        )
        return ContinuousActions((-math.inf,) * size, (math.inf,) * size, shape, dtype)
    if size == 1:
        return DiscreteActions(int(counts[0]), int(starts[0]))
    return MultiDiscreteActions.of(np.maximum(counts, 2), starts, shape)


def _zero_or_one(rows: np.ndarray) -> np.ndarray:
    """For each column. The first rows rule out most."""
    found = np.asarray(np.isin(rows[:100], (0, 1)).all(0))
    found[found] = np.isin(rows[:, found], (0, 1)).all(0)
    return found


def with_switches(
    actions: Actions, recorded: np.ndarray | None, bounds: Any, *, narrows: bool = False
) -> Actions:
    """Columns of 0 and 1 are switches, if those are their bounds or it `narrows` them to those.

    `bounds` that were given for no other column say that these are amounts.
    """
    if isinstance(actions, DiscreteActions) or recorded is None or recorded[0].size != actions.size:
        return actions
    rows, (low, high) = recorded.reshape(len(recorded), -1), np.array([actions.low, actions.high])
    found = _zero_or_one(rows)
    if bounds is not None and found.all():
        return actions
    found[found] = rows[:, found].any(0) & ~rows[:, found].all(0)
    found &= (low <= 0) & (high >= 1) if narrows else (low == 0) & (high == 1)
    low[found], high[found] = 0, 1
    places = tuple(np.flatnonzero(found).tolist())
    return replace(actions, low=tuple(low.tolist()), high=tuple(high.tolist()), switches=places)


def bounded(actions: Actions, declared: Any, recorded: np.ndarray | None) -> Actions:
    """Apply declared bounds. A side still open stops at the furthest action demonstrated."""
    if isinstance(actions, DiscreteActions):
        if declared is not None:
            raise InputError("--action-bounds was given, but the actions are discrete.")
        return actions
    low, high = np.array([actions.low, actions.high])
    if declared is not None:
        wanted_low, wanted_high = _declared_bounds(declared, actions.size)
        low, high = np.maximum(low, wanted_low), np.minimum(high, wanted_high)
        if not (low <= high).all():
            raise InputError(
                f"--action-bounds {declared} leaves no action. "
                f"Give LOW then HIGH, within {actions}."
            )
    if recorded is not None and recorded[0].size == actions.size:
        rows = recorded.reshape(len(recorded), -1)
        least, most = rows.min(0).astype(float), rows.max(0).astype(float)
        low = np.where(np.isfinite(low), low, np.minimum(least, high))
        high = np.where(np.isfinite(high), high, np.maximum(most, low))
        if exceeds_float32(rows.dtype) and exceeds_float32(actions.dtype):
            # On the scale of much wider bounds, float32 could not tell these actions apart.
            span = most - least
            lost = is_offset(least, most) & (high - low > MOST_OFFSET * span)
            lost &= (low <= least) & (most <= high)
            low = np.where(lost, np.maximum(low, least - span), low)
            high = np.where(lost, np.minimum(high, most + span), high)
    return replace(actions, low=tuple(low.tolist()), high=tuple(high.tolist()))


def _declared_bounds(declared: Sequence[Any], size: int) -> list[np.ndarray]:
    try:
        low, high = declared
        return [np.broadcast_to(np.ravel(side).astype(float), size) for side in (low, high)]
    except (TypeError, ValueError):
        raise InputError(
            f"--action-bounds needs LOW and HIGH, each one number or {size}; got {declared}."
        ) from None
