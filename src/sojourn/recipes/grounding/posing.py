"""From the user's arguments to a grounding run. Every refusal comes before it starts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.machine import cores
from sojourn.core.observations import IMAGE_SIDE, MASK
from sojourn.core.pictures import visits
from sojourn.core.settings import values
from sojourn.core.spaces import Columns
from sojourn.data.demonstrations import Demonstrations
from sojourn.data.reader import read_recording
from sojourn.data.recording import Recording, arranged
from sojourn.estimators.grounding import Grounding, marks_of
from sojourn.estimators.grounding_file import GROUNDING_FILE, read_grounding, save_grounding
from sojourn.estimators.replays import Replays
from sojourn.networks.policy import Policy
from sojourn.recipes.catalogue import configure
from sojourn.recipes.grounding.checks import check_grounding
from sojourn.recipes.grounding.method import Method, has_range
from sojourn.recipes.grounding.problem import Problem, Workshop
from sojourn.recipes.grounding.solving import PARTLY, solve
from sojourn.recipes.imitation.posing import check_can_be_matched, horizon_for, reading_notes
from sojourn.recipes.launching import Plan
from sojourn.recipes.options import Environment, PathLike
from sojourn.recipes.playing import resolve_policy
from sojourn.simulators.probing import with_origins
from sojourn.simulators.task import Task
from sojourn.simulators.twin import find_twin
from sojourn.training.run import Run

DEFAULT = "calibrate"
WHY = "Method: calibrate, which keeps whichever changes lower the error on held-out episodes."
BLIND = ("ane", "randomize")
"""The methods that never look at an observation."""
FEWEST_STEPS, PROBED_STEPS = 20, 500
CLOSING_SHARE, CLOSING_SECONDS = 0.15, 6.0
"""Of the closing report."""


def plan(
    data: Any,
    reading: Mapping[str, Any],
    env: Environment | None,
    env_kwargs: Any,
    dynamics: Any,
    max_episode_steps: int | None,
    simulator: str,
    policy: Any,
    method: Any,
    settings: Any,
    init: PathLike | None,
) -> Plan:
    name, grounder = configure("ground", method or DEFAULT, settings)
    if env is None:
        raise InputError("ground needs the simulator. Pass --env.")
    task = Task(env, env_kwargs, max_episode_steps, simulator, dynamics)
    if task.spaces.observations.for_networks(IMAGE_SIDE).pixels and name not in BLIND:
        raise InputError(
            f"{name} needs states, but {task.name} gives images. Use ane or randomize."
        )
    task.narrow(with_origins(task.spaces, task))
    start = Grounding(task.spaces) if init is None else read_grounding(init)
    start.applied_to(task)
    driver = None if policy is None else resolve_policy(policy, task)
    if not isinstance(driver, Policy | None):
        raise InputError(
            "--policy takes a run folder or a policy file. For any other controller leave it out, "
            "and the logged behaviour is cloned."
        )
    notes, log, twin = [WHY] * (not method), None, None
    if grounder.needs_log:
        recording = _read(data, task, name, reading)
        recording = arranged(recording, driver.columns) if driver else recording
        log = Demonstrations.fit(recording, task.spaces)
        if (count := len(log.transitions().obs)) < FEWEST_STEPS:
            raise InputError(
                f"{recording.name} holds {count} transitions, and {name} needs {FEWEST_STEPS}."
            )
        notes += reading_notes(recording, log)
        task.narrow(task.spaces, horizon_for(recording))
        twin = find_twin(task, cores())
    elif data is not None:
        notes.append(f"{name} uses no log, so DATA is not read.")
    problem = Problem(task, start, log, driver, twin)
    grounder.check(problem, name)
    description = {
        "method": name,
        "data_checksum": log and log.checksum,
        "env": task.description,
        "settings": values(grounder),
    }
    return Plan(description, notes, Columns(), partial(_ground, grounder, problem))


def _read(data: Any, task: Task, name: str, reading: Mapping[str, Any]) -> Recording:
    if data is None:
        raise InputError(
            f"{name} needs a log of the real system. Pass DATA, or use ane, rarl or randomize."
        )
    recording = read_recording(data, task.horizon, **reading)
    if recording.actions is None:
        raise InputError(
            f"{recording.name} has no actions, and without them the system's response cannot be "
            "told from its controller's. If it has them, name them with --action."
        )
    check_can_be_matched(recording)
    return recording


def _ground(method: Method, problem: Problem, run: Run) -> dict[str, Any]:
    run.keeps_policy, shop, start = False, Workshop(run, problem), problem.start
    if problem.log is not None:
        run.reserve = min(CLOSING_SHARE * run.budget.seconds, CLOSING_SECONDS)
        shop.found["error_before"] = shop.error(start)
    grounding = replace(method.ground(shop, start), failure=None)
    path = run.folder.path / GROUNDING_FILE.name
    if problem.log is None:
        save_grounding(grounding, path)
        return shop.found
    grounding = replace(grounding, baseline=marks_of(problem.task))
    save_grounding(grounding, path)
    replays, misses = shop.replayed(grounding)
    _report(shop, grounding, replays, misses)
    # The gap is the bare simulator's, since an earlier round may have closed it already.
    gap = shop.error(Grounding(start.spaces)) if start.changes else shop.found["error_before"]
    exact = problem.twin is not None
    least = replays.noise(shop.predictor(grounding), misses) if exact else shop.least_error
    check = check_grounding(gap, shop.found["error_after"], least, exact=exact)
    if not check.passed:
        save_grounding(replace(grounding, failure=check.finding), path)
    return shop.found | {"checks": (check,)}


def _report(shop: Workshop, grounding: Grounding, replays: Replays, misses: np.ndarray) -> None:
    run, before = shop.run, shop.found["error_before"]
    shop.found["error_after"] = after = replays.error(misses)
    names = shop.spaces.observations.names()
    sides = dict(zip(("the grounded simulator", "the log"), replays.changes(misses), strict=True))
    changes = [f"change of {names.get(column, MASK)}" for column in replays.columns.tolist()]
    run.pictures.append(visits("Where the simulator goes, against where it should", changes, sides))
    run.note(
        f"The error on held-out episodes is {before:.3g} before grounding and {after:.3g} after, "
        "in typical changes of state."
    )
    if shop.least_error:
        run.note(
            "This simulator cannot be put in a logged state, so the errors come from a model of "
            f"it, whose own error is {shop.least_error:.3g}."
            + " The log often goes where the simulator did not, so they are rough."
            * shop.strays
        )
    remains = after > PARTLY * before and shop.shows_gap(after) and has_range(shop.spaces)
    if remains and (obstacle := solve(shop, grounding, PROBED_STEPS, charged=False).obstacle):
        run.note(obstacle)
