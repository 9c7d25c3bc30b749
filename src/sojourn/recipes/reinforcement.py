"""Learning from the task's own reward."""

from collections.abc import Sequence

from sojourn.core.spaces import ContinuousActions, Spaces
from sojourn.learners.interface import Interactive
from sojourn.maths.moments import Moments
from sojourn.simulators.rollouts import Episode, mean_return
from sojourn.simulators.task import Task
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import appoint_judge, interact, survey

ON_POLICY_STEPS, OFF_POLICY_STEPS = 1_000_000, 100_000
"""The budget when none is given."""


def choose_learner(spaces: Spaces) -> tuple[str, str]:
    """The default method's name, and why."""
    if isinstance(spaces.actions, ContinuousActions) and spaces.actions.bounded:
        return "sac", "Method: sac, which needs the fewest steps for bounded continuous actions."
    return "ppo", "Method: ppo, which suits discrete and unbounded actions."


def reinforce(run: Run, task: Task, learner: Interactive) -> None:
    run.budget.default_to(OFF_POLICY_STEPS if learner.overlaps else ON_POLICY_STEPS)
    state = State(Moments.of(survey(run, task).obs), learner.init(task.spaces, run.rng))
    appoint_judge(run, task, _negated_return, "loss")
    acting = interact(run, task, learner)
    source = learner.source(acting.collector.simulator.size)
    run_stage(run, Stage("train", learner, source, acting, track_observations=True), state)


def _negated_return(episodes: Sequence[Episode]) -> float:
    return -mean_return(episodes)
