"""The spaces that a recording implies, and whether it fits a task's."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.observations import Field, Observations, path_of
from sojourn.core.settings import number
from sojourn.core.spaces import Actions, ContinuousActions, DiscreteActions, Spaces
from sojourn.data.recording import Recording, locate

MOST_INFERRED_CHOICES = 64
"""Integer actions that span more values than this are taken for a quantity, not a choice."""
NO_ACTIONS = ContinuousActions((), (), (0,))


def settle_spaces(
    recording: Recording,
    task: Spaces | None,
    action_bounds: Any,
    discrete: bool | int,
    start: Spaces | None = None,
) -> Spaces:
    """The task's spaces, or those that the data implies, within any bounds that were declared.

    Without a task, the actions also cover those of a policy to `start` from.
    """
    if task is not None:
        if discrete and not task.discrete:
            raise InputError(f"--discrete was given, but the task's actions are {task.actions}.")
        observations, actions = task.observations, task.actions
    else:
        assert recording.actions is not None, "without a simulator, only cloning is possible"
        observations = implied_observations(recording)
        continuous = action_bounds is not None or not (start is None or start.discrete)
        actions = _implied_actions(recording.actions, discrete, continuous)
        if recording.about.declared.action_space is not None and not (discrete or continuous):
            from sojourn.core.gymnasium_spaces import actions_of

            with suppress(InputError):  # several integers are cloned as amounts
                actions = actions_of(recording.about.declared.action_space)
    if isinstance(actions, ContinuousActions):
        actions = _bounded(actions, action_bounds, recording.actions)
    elif action_bounds is not None:
        raise InputError("--action-bounds was given, but the actions are discrete.")
    if start is not None and task is None and action_bounds is None:
        actions = _covering(actions, start.actions)
    return Spaces(observations, actions)


def implied_observations(recording: Recording) -> Observations:
    fields = {
        name: Field(path_of(name), array.shape[1:], str(array.dtype))
        for name, array in recording.obs.items()
    }
    if (declared := recording.about.declared.observation_space) is not None:
        from sojourn.core.gymnasium_spaces import fields_of

        fields |= {field.name: field for field in fields_of(declared) if field.name in fields}
    return Observations(tuple(fields.values()))


def _covering(one: Actions, other: Actions) -> Actions:
    if isinstance(one, DiscreteActions) and isinstance(other, DiscreteActions):
        start = min(one.start, other.start)
        return DiscreteActions(max(one.start + one.size, other.start + other.size) - start, start)
    if (
        isinstance(one, DiscreteActions)
        or isinstance(other, DiscreteActions)
        or one.size != other.size
    ):
        return one
    return replace(
        one, low=tuple(map(min, one.low, other.low)), high=tuple(map(max, one.high, other.high))
    )


def _implied_actions(recorded: np.ndarray, discrete: bool | int, continuous: bool) -> Actions:
    start, last = min(int(recorded.min()), 0), int(recorded.max())
    if not isinstance(discrete, bool):
        return DiscreteActions(number("discrete", discrete, int, 2))
    choices = recorded.dtype.kind in "biu" and recorded.size == len(recorded)
    if discrete or (choices and not continuous and last - start < MOST_INFERRED_CHOICES):
        return DiscreteActions(last - start + 1, start)
    size = math.prod(recorded.shape[1:])
    return ContinuousActions((-math.inf,) * size, (math.inf,) * size, recorded.shape[1:] or (1,))


def _bounded(actions: ContinuousActions, declared: Any, recorded: np.ndarray | None) -> Actions:
    """Apply declared bounds. A side still open stops at the furthest action demonstrated."""
    low, high = np.array([actions.low, actions.high])
    if declared is not None:
        wanted_low, wanted_high = _declared_bounds(declared, actions.size)
        low, high = np.maximum(low, wanted_low), np.minimum(high, wanted_high)
        if not (low <= high).all():
            raise InputError(
                f"--action-bounds {declared} leaves no action. "
                f"Give LOW then HIGH, within {actions}."
            )
    if recorded is not None and recorded[0].size == actions.size and np.isinf([low, high]).any():
        rows = recorded.reshape(len(recorded), -1)
        low = np.where(np.isfinite(low), low, np.minimum(rows.min(0), high))
        high = np.where(np.isfinite(high), high, np.maximum(rows.max(0), low))
    return replace(actions, low=tuple(low.tolist()), high=tuple(high.tolist()))


def _declared_bounds(declared: Sequence[Any], size: int) -> list[np.ndarray]:
    try:
        low, high = declared
        return [np.broadcast_to(np.ravel(side).astype(float), size) for side in (low, high)]
    except (TypeError, ValueError):
        raise InputError(
            f"--action-bounds needs LOW and HIGH, each one number or {size}; got {declared}."
        ) from None


def check_observations(recording: Recording, observations: Observations) -> None:
    fields = recording.obs
    if missing := [field.name for field in observations.fields if field.name not in fields]:
        has = ", ".join(name or "one plain array" for name in fields)
        raise _misfit(
            recording,
            f"the task observes {observations}, but the data lacks "
            f"{missing[0] or 'a plain array'!r}. It has: {has}.",
        )
    for field in observations.fields:
        array, label = fields[field.name], f"its observations {field.name}".strip()
        if array.shape[1:] != field.shape and not array[0].size == 1 == math.prod(field.shape):
            swapped = sorted(array.shape[1:]) == sorted(field.shape)
            remedy = (
                "the order of their axes"
                if swapped
                else "--obs, and the environment's id, version and arguments"
            )
            raise _misfit(
                recording,
                f"{label} have shape {array.shape[1:]}, but the task's have shape {field.shape}. "
                f"Check {remedy}.",
            )
        choices = range(field.start, field.start + field.categories)
        if choices and not all(
            value % 1 == 0 and int(value) in choices for value in np.unique(array)
        ):
            raise _misfit(recording, f"{label} hold values that the task never gives.")


def _misfit(recording: Recording, cause: str) -> InputError:
    return InputError(f"{recording.name} does not fit the task: {cause}")


def check_actions(recording: Recording, actions: Actions) -> tuple[str, ...]:
    """Refuses actions that the task cannot take, and remarks on those that it would clip."""
    if (recorded := recording.actions) is None:
        return ()
    width = 1 if isinstance(actions, DiscreteActions) else actions.size
    if recorded[0].size != width:
        raise _misfit(
            recording,
            f"its actions have {recorded[0].size} values, but the task's are {actions}. "
            "Check the environment, or pass --states-only.",
        )
    if isinstance(actions, DiscreteActions):
        legal = actions.allow(recorded.ravel())
        if not legal.all():
            row = int(legal.argmin())
            raise _misfit(
                recording,
                f"its action at {locate(row, recording.terminated | recording.truncated)} is "
                f"{recorded.flat[row]}, but the task's are {actions}.",
            )
        return ()
    (low, high), beyond = np.add(actions.unit_bounds, [[-1e-5], [1e-5]]), 0
    for block in np.array_split(recorded, len(recorded) // 2**14 + 1):
        unit = actions.to_unit(block)
        beyond += int(np.count_nonzero((unit < low) | (unit > high)))
    note = (
        f"{beyond:,} action values ({beyond / recorded.size:.0%}) lie beyond the bounds, "
        "and are learned as the bound that they passed."
    )
    return (note,) * bool(beyond)
