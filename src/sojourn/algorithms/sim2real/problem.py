"""The inputs of `ground`: a simulator, and a log of the real system that it should match."""

from dataclasses import dataclass
from typing import Any

from sojourn.algorithms.configuration import ChosenMethod, choose
from sojourn.algorithms.jobs import GroundJob
from sojourn.algorithms.problem import Problem, check_has_transitions, horizon_for, reading_notes
from sojourn.algorithms.task_data import read_for
from sojourn.core import Capability, InputError, cores
from sojourn.core.config import MethodConfig
from sojourn.core.registry import Facts
from sojourn.data.demonstrations import Demonstrations
from sojourn.data.recording import match_columns
from sojourn.estimators.grounding import Grounding, read_grounding
from sojourn.evaluation.rollouts import resolve_policy
from sojourn.mdp import ContinuousActions
from sojourn.mdp.observations import IMAGE_SIDE
from sojourn.networks import Policy
from sojourn.simulators.observation_origins import with_origins
from sojourn.simulators.resettable_physics import ResettablePhysics, find_resettable_physics
from sojourn.simulators.task import Task

MIN_STEPS = 20
"""The fewest transitions that a log may hold."""


@dataclass(frozen=True)
class GroundingProblem(Problem):
    task: Task
    start: Grounding
    """The grounding given to `--init`, or else one that changes nothing."""
    log: Demonstrations | None
    """None if the method uses no log."""
    policy: Policy | None
    """The behaviour policy, if it was given."""
    physics: ResettablePhysics | None
    """None for a black box, which cannot be reset to a logged state."""

    saves_policy = False

    @property
    def has_bounded_actions(self) -> bool:
        return isinstance(space := self.task.spaces.actions, ContinuousActions) and space.bounded

    def facts(self) -> dict[Capability, bool]:
        return {"data": self.log is not None, "discrete": self.task.spaces.discrete}

    def describe(self) -> dict[str, Any]:
        checksum = None if self.log is None else self.log.checksum
        return {"data_checksum": checksum, "env": self.task.description}


def choose_method(config: MethodConfig, task: Task, facts: Facts) -> ChosenMethod:
    """The grounding method, checked against `facts` and the simulator's observations."""
    has_images = bool(task.spaces.observations.for_networks(IMAGE_SIDE).pixels)
    return choose(GroundJob.name, config, "calibrate", {"images": has_images, **facts})


def build(job: GroundJob) -> tuple[ChosenMethod, GroundingProblem]:
    if job.environment.env is None:
        raise InputError("ground needs the simulator. Pass --env.")
    task, has_data = Task(job.environment), job.dataset.data is not None
    choice = choose_method(job.algorithm, task, {"data": has_data})
    task.set_spaces(with_origins(task.spaces, task))
    start = Grounding(task.spaces) if job.init is None else read_grounding(job.init)
    start.applied_to(task)  # raises if it was made for another simulator
    policy = None if job.policy is None else resolve_policy(job.policy, task)
    if not isinstance(policy, Policy | None):
        raise InputError(
            "--policy takes a run folder or a policy file. For any other controller leave it out, "
            "and the logged behaviour is cloned."
        )
    why = "Method: calibrate, which keeps whichever changes lower the error on held-out episodes."
    notes = [] if job.algorithm.method else [why]
    if "data" not in choice.method.needs:
        if has_data:
            notes.append(f"{choice.name} uses no log, so DATA is not read.")
        return choice, GroundingProblem(task, start, None, policy, None, notes=tuple(notes))

    recording = read_for(job.dataset, task, task.horizon)
    if recording.actions is None:
        raise InputError(
            f"{recording.name} has no actions, and without them the system's response cannot be "
            "told from its controller's. If it has them, name them with --action."
        )
    check_has_transitions(recording)
    if policy is not None:
        recording = match_columns(recording, policy.columns)
    log = Demonstrations.from_recording(recording, task.spaces)
    if (count := len(log.transitions().obs)) < MIN_STEPS:
        raise InputError(
            f"{recording.name} holds {count} transitions, and {choice.name} needs {MIN_STEPS}."
        )
    notes += reading_notes(recording, log)
    task.set_spaces(task.spaces, horizon_for(recording))
    physics = find_resettable_physics(task, cores())
    return choice, GroundingProblem(task, start, log, policy, physics, notes=tuple(notes))
