"""From the user's arguments to an imitation problem. Every refusal comes before a run starts."""

from typing import Any

from sojourn.core.errors import InputError
from sojourn.data.demonstrations import Demonstrations, settle_spaces
from sojourn.data.reader import read_recording
from sojourn.data.recording import Recording
from sojourn.recipes.catalogue import configure, names
from sojourn.recipes.imitation.problem import Imitator, Problem
from sojourn.simulators.task import Task


def pose(
    data: Any,
    task: Task | None,
    name: str,
    imitator: Imitator,
    *,
    states_only: bool,
    ends: str | None,
    action_bounds: Any,
    discrete: bool | int,
) -> tuple[Problem, list[str]]:
    """The problem, and what the user should be told about how it was read."""
    recording = read_recording(
        data,
        time_limit=task.time_limit if task else None,
        ends=ends,
        ends_matter=task is not None,
        states_only=states_only,
    )
    if recording.actions is None:
        _check_actions_are_optional(recording, task, name, imitator, states_only)
    spaces = settle_spaces(recording, task.spaces if task else None, action_bounds, discrete)
    demos = Demonstrations.fit(recording, spaces)
    notes = [_summary(recording), *demos.notes]
    if task is None:
        notes.append(f"Inferred from the data: {spaces}. See --action-bounds and --discrete.")
    else:
        if not recording.has_next.any():
            raise InputError(
                f"{recording.name} holds no transition to match: each episode is a single "
                "observation. Add `next_observations`, or leave out --env to clone."
            )
        if spaces != task.spaces:
            notes.append(f"Actions are kept {spaces.actions}.")
        task.narrow(spaces.actions, _horizon(recording))
    problem = Problem(recording.name, demos, task)
    imitator.check(problem)
    return problem, notes


def reason_for_default(problem: Problem) -> str:
    if problem.task is None:
        return "Method: match, which clones the actions, since there is no --env to practise in."
    if problem.demos.steps.action is None:
        return "Method: match, which infers the missing actions and matches state transitions."
    return "Method: match, which clones the actions and then tries to get closer by practice."


def _check_actions_are_optional(
    recording: Recording, task: Task | None, name: str, imitator: Imitator, states_only: bool
) -> None:
    why = (
        "--states-only leaves the actions out"
        if states_only
        else f"{recording.name} has no actions"
    )
    if imitator.needs_actions or task is None:
        others = [
            other for other in names("imitate") if not configure("imitate", other)[1].needs_actions
        ]
        needs = f"{name} needs actions" if imitator.needs_actions else "Cloning needs actions"
        raise InputError(
            f"{needs}, but {why}. "
            f"From states alone, pass --env and use one of: {', '.join(others)}."
        )


def _horizon(recording: Recording) -> int | None:
    """How long episodes need to be to compare with the demonstrations."""
    if recording.thinned:
        return None
    longest = int(recording.lengths.max())
    # Where the task ends the demonstrations, a slower learner needs room to finish too.
    return 3 * longest if recording.terminated.any() else longest


def _summary(recording: Recording) -> str:
    holds = "states only" if recording.actions is None else "with actions"
    paid = "" if recording.mean_return is None else f", mean return {recording.mean_return:.5g}"
    episodes = "scattered" if recording.thinned else f"{len(recording.lengths):,} episodes,"
    return f"Read {episodes} {len(recording):,} steps, {holds}{paid}."
