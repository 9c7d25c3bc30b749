"""Finding the actions of state-only demonstrations by optimisation in the simulator's physics.

Nothing is learned here. Where the physics cannot be set, `bco.py` learns an inverse model.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sojourn.algorithms.imitation.matching import MatchingContext
from sojourn.core import TrainingError
from sojourn.core.machine import cores
from sojourn.estimators.relative_features import motion
from sojourn.estimators.system_id.action_solver import ActionSolver
from sojourn.estimators.system_id.tracking import TRIAL_STEPS, Tracked, Tracker
from sojourn.mdp.step import Step
from sojourn.simulators.factory import silenced_warnings
from sojourn.simulators.resettable_physics import ResettablePhysics, find_resettable_physics
from sojourn.simulators.task import Task
from sojourn.simulators.timing import OutOfTimeError, stop_at
from sojourn.simulators.twin import NoTwinError, State
from sojourn.training.run import Run

MIN_SOLVED, MAX_SOLVED = 1000, 4000
"""Bounds on the transitions to solve. For a shorter recording, the minimum is its length."""
BUDGET_SHARE = 0.5
"""The most of the remaining steps, and of the remaining seconds, that solving may take."""
MIN_IMPROVEMENT = 0.2
"""The solver stops once a pass lowers the mean residual by less than this fraction."""
MIN_EPISODE_STEPS, REST_STEPS = 250, 20
"""However many episodes there are, this much of each is tracked; and this much of a final rest."""
MAX_RESIDUAL, MAX_MISSES = 1.0, 20
"""A tracked step with a larger residual is left out, and this many in a row end the episode."""
MIN_TRACKED_SHARE = 0.5
MAX_STARTS = 300
TOO_SMALL = "the budget is too small for that"

StartStates = list[tuple[State, np.ndarray]]


class Solved(NamedTuple):
    steps: Step
    """The transitions that were solved, with their actions."""
    residual: float
    """The mean RMS error of their next states, in units of the RMS change in one step."""
    starts: StartStates
    """A sample of the twin's states along the demonstrations, each with its observation."""
    holds_state: bool
    """Whether the observations hold MuJoCo's state, so that no twin was needed."""


def solve_actions(run: Run, matching: MatchingContext, passes: int) -> Solved | None:
    """The demonstrations with the actions that reproduce them, or None with a note on why not."""
    if (found := run.once(lambda: _solve(run, matching, passes))) is None:
        return None
    rows = found["rows"]
    steps = matching.target.map(lambda field: field[rows])._replace(action=found["actions"])
    steps.truncated[:-1] |= (np.diff(rows) > 1) & ~steps.terminated[:-1]
    steps.truncated[-1] = not steps.terminated[-1]
    return Solved(steps, found["residual"], _starts(matching, found), found["holds_state"])


def demonstrated_states(run: Run, matching: MatchingContext) -> StartStates:
    """For demonstrations that have their actions: `Solved.starts` alone."""

    def replay() -> dict[str, Any]:
        try:
            _check_has_twin(matching.task)
            if (physics := find_resettable_physics(matching.task, cores())) is not None:
                return {"starts": _observed_starts(matching, physics)}
            return _track(run, matching, MAX_SOLVED)
        except NoTwinError as error:
            run.note(f"Episodes cannot start on the demonstrations, since {error}.")
            return {"starts": []}

    return _starts(matching, run.once(replay))


def _starts(matching: MatchingContext, found: dict[str, Any]) -> StartStates:
    return [(state, matching.target.obs[row]) for row, state in found["starts"]]


def _observed_starts(
    matching: MatchingContext, physics: ResettablePhysics
) -> list[tuple[int, State]]:
    obs = matching.target.obs
    rows = range(0, len(obs), len(obs) // MAX_STARTS + 1)
    return [(row, physics.state_of(obs[row])) for row in rows]


def _check_has_twin(task: Task) -> None:
    if task.vector_size:
        raise NoTwinError("the environment is a vector one")
    if task.spaces.discrete:
        raise NoTwinError("the actions are discrete")
    if task.spaces.observations.pixels:
        raise NoTwinError("the observations are images")
    if task.dynamics.delay:
        raise NoTwinError("the actions are delayed")


def _solve(run: Run, matching: MatchingContext, passes: int) -> dict[str, Any] | None:
    task, available = matching.task, len(matching.target.obs)
    if not passes:
        return None
    row_cost = _row_cost(task)
    count = int(min(available, MAX_SOLVED, BUDGET_SHARE * run.budget.steps_left / row_cost))
    try:
        _check_has_twin(task)
        if count < min(available, MIN_SOLVED):
            needed = round(row_cost * min(available, MIN_SOLVED) / BUDGET_SHARE)
            raise NoTwinError(f"{TOO_SMALL} (in a MuJoCo task, use --steps {needed:,} or more)")
        if (physics := find_resettable_physics(task, cores())) is not None:
            return _solve_together(run, matching, physics, count, passes)
        return _track(run, matching, count)
    except NoTwinError as error:
        run.note(f"Actions cannot be solved for in the physics, since {error}.")
        return None


def _solve_together(
    run: Run, matching: MatchingContext, physics: ResettablePhysics, count: int, passes: int
) -> dict[str, Any]:
    run.note("The observations hold the MuJoCo state, so actions are solved for in the physics.")
    # A policy with memory needs consecutive steps. Any other gets a sample of the whole recording.
    available = count if matching.spec.has_memory else len(matching.target.obs)
    rows = np.sort(run.rng.choice(available, count, False))
    steps = matching.target._replace(action=None).map(lambda field: field[rows])
    max_steps = BUDGET_SHARE * run.budget.steps_left - count * (physics.actions.size + 3)
    deadline = time.monotonic() + BUDGET_SHARE * run.budget.seconds_left
    solver, previous = ActionSolver(physics, steps), np.inf
    for _ in range(passes):
        started = time.monotonic()
        solver.refine()
        residual, now = float(solver.rms_error.mean()), time.monotonic()
        run.display.show("solve", solver.passes / passes, [f"residual {residual:.3g}"])
        is_affordable = solver.simulated < max_steps and now + (now - started) <= deadline
        if not is_affordable or residual > (1 - MIN_IMPROVEMENT) * previous:
            break
        previous = residual
    run.budget.spent_steps += solver.simulated
    run.log("solve", {"residual": residual, "passes": solver.passes})
    found = {"rows": rows, "actions": solver.action, "residual": residual}
    return found | {"starts": _observed_starts(matching, physics), "holds_state": True}


def _track(run: Run, matching: MatchingContext, count: int) -> dict[str, Any]:
    task, max_steps = matching.task, BUDGET_SHARE * run.budget.steps_left
    seconds = BUDGET_SHARE * run.budget.seconds_left
    deadline = time.monotonic() + seconds
    if TRIAL_STEPS * _row_cost(task) > max_steps:
        raise NoTwinError(TOO_SMALL)
    # Tracking ends itself at the deadline. The later one is for the twin's setup.
    with closing(task.make()) as env, silenced_warnings(), stop_at(deadline + seconds / 4):
        try:
            tracker = Tracker(env, task.spaces, matching.target)
            found, resting = _follow(run, matching, tracker, count, max_steps, deadline)
        except OutOfTimeError as error:
            raise NoTwinError(TOO_SMALL) from error
        except TrainingError as error:
            raise NoTwinError(f"a copy of the environment failed ({error})") from error
    residual = float(np.mean([step.residual for step in found.values()]))
    run.log("solve", {"residual": residual})
    actions = {row: step.action for row, step in found.items()} | resting
    rows = np.array(sorted(actions))
    starts = [(row, found[row].state) for row in list(found)[:: len(found) // MAX_STARTS + 1]]
    labels = np.array([actions[row] for row in rows], np.float32)
    solved = {"rows": rows, "actions": labels, "residual": residual}
    return solved | {"starts": starts, "holds_state": False}


def _follow(
    run: Run,
    matching: MatchingContext,
    tracker: Tracker,
    count: int,
    max_steps: float,
    deadline: float,
) -> tuple[dict[int, Tracked], dict[int, np.ndarray]]:
    """By row: the steps that were tracked well, and the actions held through each final rest."""

    def is_spent() -> bool:
        return tracker.simulated > max_steps or time.monotonic() > deadline

    found: dict[int, Tracked] = {}
    resting: dict[int, np.ndarray] = {}
    attempted = 0
    for first, last, rest_end in _spans(matching, count):
        episode, misses = matching.target.map(itemgetter(slice(first, last))), 0
        if not attempted:
            tracker.choose_strategy(episode)
        for row, step in enumerate(tracker.track(episode), first):
            attempted += 1
            misses = misses + 1 if step.residual > MAX_RESIDUAL else 0
            if not misses:
                found[row] = step
            if misses == MAX_MISSES:
                attempted += last - 1 - row
            if misses == MAX_MISSES or is_spent():
                break
        if last - 1 in found:
            resting |= dict.fromkeys(range(last, rest_end), found[last - 1].action)
        run.display.show("solve", attempted / count, [f"{len(found):,} steps"])
        if attempted >= count or is_spent():
            break
    run.budget.spent_steps += tracker.simulated
    if len(found) < MIN_TRACKED_SHARE * attempted:
        raise NoTwinError(f"a copy follows only {len(found) / attempted:.0%} of the recorded steps")
    if attempted < min(MIN_EPISODE_STEPS, count) and is_spent():
        raise NoTwinError(TOO_SMALL)
    run.note(f"A copy of the simulator follows {len(found):,} of the {attempted:,} steps tried.")
    return found, resting


def _row_cost(task: Task) -> int:
    """About the simulator steps that solving one transition takes."""
    return 3 * (task.spaces.actions.size + 3)


def _spans(matching: MatchingContext, count: int) -> Iterator[tuple[int, int, int]]:
    """For each episode: the range of rows to track, and the end of any rest that follows them."""
    steps = matching.target.map_obs(matching.obs_stats.scaler())
    is_moving = motion(steps.obs, steps.next_obs) > 0.5
    ends = np.flatnonzero(steps.ended) + 1
    limit = max(count // len(ends), MIN_EPISODE_STEPS)
    for first, end in zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True):
        rest = first + int(np.flatnonzero(is_moving[first:end]).max(initial=0)) + REST_STEPS
        last = min(rest, first + limit, end)
        yield first, last, end if last == rest else last
