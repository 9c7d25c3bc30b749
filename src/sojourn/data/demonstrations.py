"""A recording fitted to a task's spaces, ready to learn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.settings import number
from sojourn.core.spaces import (
    Actions,
    ContinuousActions,
    DiscreteActions,
    Field,
    Observations,
    Spaces,
)
from sojourn.core.step import Step
from sojourn.data.recording import Fields, Recording, locate

MOST_INFERRED_CHOICES = 64
"""Integer actions that span more values than this are taken for a quantity, not a choice."""


@dataclass(frozen=True)
class Demonstrations:
    """Encoded steps, episodes end to end. They carry no reward, so none can leak into training."""

    spaces: Spaces
    steps: Step
    has_next: np.ndarray
    notes: tuple[str, ...]

    @classmethod
    def fit(cls, recording: Recording, spaces: Spaces) -> "Demonstrations":
        try:
            obs = _encode(recording.obs, spaces.observations)
            next_obs = _encode(recording.next_obs, spaces.observations)
            action, notes = _unit_actions(recording, spaces.actions)
        except InputError as error:
            raise InputError(f"{recording.name} does not fit the task: {error}") from None
        steps = Step(obs, action, None, next_obs, recording.terminated, recording.truncated)
        return cls(spaces, steps, recording.has_next, recording.notes + notes)

    def transitions(self) -> Step:
        """The steps whose successor is known. An episode that loses its last ends one earlier."""
        steps, lost = self.steps, ~self.has_next

        def moved(flag: np.ndarray) -> np.ndarray:
            return flag | (np.roll(flag & lost, -1) & ~steps.ended)

        steps = steps._replace(terminated=moved(steps.terminated), truncated=moved(steps.truncated))
        return steps.map(lambda field: field[self.has_next])


def settle_spaces(
    recording: Recording, task: Spaces | None, action_bounds: Any, discrete: bool | int
) -> Spaces:
    """The task's spaces, or those that the data implies, within any bounds that were declared."""
    if task is not None:
        if discrete and not task.discrete:
            raise InputError(f"--discrete was given, but the task's actions are {task.actions}.")
        observations, actions = task.observations, task.actions
    else:
        observations = Observations(
            tuple(
                Field(_path(name), array.shape[1:], str(array.dtype))
                for name, array in recording.obs.items()
            )
        )
        assert recording.actions is not None, "without a simulator, only cloning is possible"
        actions = _implied_actions(recording.actions, discrete, action_bounds is not None)
    if isinstance(actions, DiscreteActions):
        if action_bounds is not None:
            raise InputError("--action-bounds was given, but the actions are discrete.")
        return Spaces(observations, actions)
    return Spaces(observations, _bounded(actions, action_bounds, recording.actions))


def _path(name: str) -> tuple[str | int, ...]:
    """A number in a field's name is a place in a tuple."""
    return tuple(int(key) if key.isdecimal() else key for key in name.split("/") if key)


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
    if recorded is not None and recorded[0].size == actions.size:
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


def _encode(fields: Fields, observations: Observations) -> np.ndarray:
    if missing := [field.name for field in observations.fields if field.name not in fields]:
        has = ", ".join(name or "one plain array" for name in fields)
        raise InputError(
            f"the task observes {observations}, but the data lacks "
            f"{missing[0] or 'a plain array'!r}. It has: {has}."
        )
    parts = []
    for field in observations.fields:
        array = fields[field.name]
        if array[0].size == 1 == math.prod(field.shape):
            array = array.reshape(-1, *field.shape)
        if array.shape[1:] != field.shape:
            raise InputError(
                f"its observations {field.name + ' ' if field.name else ''}have shape "
                f"{array.shape[1:]}, but the task's have shape {field.shape}. "
                "Check the environment's id, version and arguments."
            )
        if field.categories and not np.isin(array - field.start, range(field.categories)).all():
            raise InputError(
                f"its observations {field.name} hold values that the task never gives."
            )
        parts.append(field.encode(array))
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _unit_actions(
    recording: Recording, actions: Actions
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    recorded = recording.actions
    if recorded is None:
        return None, ()
    width = 1 if isinstance(actions, DiscreteActions) else actions.size
    if recorded[0].size != width:
        raise InputError(
            f"its actions have {recorded[0].size} values, but the task's are {actions}. "
            "Check the environment, or pass --states-only."
        )
    if isinstance(actions, DiscreteActions):
        legal = actions.allow(recorded.ravel())
        if not legal.all():
            row = int(legal.argmin())
            raise InputError(
                f"its action at {locate(row, recording.terminated | recording.truncated)} is "
                f"{recorded.flat[row]}, but the task's are {actions}."
            )
        return actions.to_unit(recorded), ()
    unit = actions.to_unit(recorded)
    inside = actions.features(unit)
    beyond = int((abs(unit - inside) > 1e-5).sum())
    note = (
        f"{beyond} action values ({beyond / unit.size:.0%}) lie beyond the bounds, "
        "and are learned as the bound that they passed."
    )
    return inside, (note,) if beyond else ()
