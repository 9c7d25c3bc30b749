"""The spaces that a recording implies, and whether it fits a task's."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.masks import mask_among, with_mask
from sojourn.core.observations import Field, Observations, path_of
from sojourn.core.spaces import (
    Actions,
    ContinuousActions,
    DiscreteActions,
    Spaces,
)
from sojourn.data import action_spaces
from sojourn.data.recording import Recording, locate

NO_ACTIONS = ContinuousActions((), (), (0,))


def settle_spaces(
    recording: Recording,
    task: Spaces | None,
    action_bounds: Any,
    discrete: bool | int,
    start: Spaces | None = None,
    *,
    amounts: bool = False,
) -> Spaces:
    """The task's spaces, or those that the data implies, within any bounds that were declared.

    Without a task, the actions also cover those of a policy to `start` from, and `amounts` says
    that several columns of whole numbers are not choices.
    """
    if task is not None:
        if discrete and not task.discrete:
            raise InputError(f"--discrete was given, but the task's actions are {task.actions}.")
        actions = action_spaces.bounded(task.actions, action_bounds, recording.actions)
        return replace(
            task, actions=action_spaces.with_switches(actions, recording.actions, action_bounds)
        )
    recorded, declared = recording.actions, action_spaces.declared_by(recording)
    assert recorded is not None, "without a simulator, only cloning is possible"
    continuous = action_bounds is not None or not (start is None or start.discrete)
    if recorded[0].size > 1 and not isinstance(declared, ContinuousActions):
        continuous |= amounts
    if declared is None or discrete or continuous:
        actions = action_spaces.implied(recorded, discrete, continuous)
    else:
        actions = declared
    actions = action_spaces.bounded(actions, action_bounds, recorded)
    actions = action_spaces.with_switches(
        actions, recorded, action_bounds, narrows=declared is None
    )
    if start is not None and action_bounds is None:
        actions = action_spaces.covering(actions, start.actions)
    observations = implied_observations(recording)
    mask = mask_among(observations, recording.about.columns.obs)
    if mask and type(actions) is DiscreteActions and declared is None:
        actions = (
            action_spaces.masked_choices(recording, replace(observations, mask=mask)) or actions
        )
    return with_mask(Spaces(observations, actions), mask)


def implied_observations(recording: Recording) -> Observations:
    fields = {
        name: Field(path_of(name), array.shape[1:], str(array.dtype))
        for name, array in recording.obs.items()
    }
    if (declared := recording.about.declared.observation_space) is not None:
        from sojourn.core.gymnasium_spaces import fields_of

        fields |= {field.name: field for field in fields_of(declared) if field.name in fields}
    return Observations(tuple(fields.values())).centred(recording.obs)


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
    if recorded[0].size != actions.width:
        raise _misfit(
            recording,
            f"its actions have {recorded[0].size} values, but the task's are {actions}. "
            "Check the environment, or pass --states-only.",
        )
    if isinstance(actions, DiscreteActions):
        legal = actions.allow(recorded)
        if not legal.all():
            row = int(legal.argmin())
            raise _misfit(
                recording,
                f"its action at {locate(row, recording.terminated | recording.truncated)} is "
                f"{recorded[row].squeeze()}, but the task's are {actions}.",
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
