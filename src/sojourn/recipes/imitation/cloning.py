"""Behaviour cloning."""

from dataclasses import dataclass

from sojourn.core.spaces import Spaces
from sojourn.core.step import Step
from sojourn.data.buffer import Buffer
from sojourn.data.sources import Replay
from sojourn.learners.cloning import Cloning
from sojourn.maths.moments import Moments
from sojourn.networks.actor import Actor
from sojourn.recipes.imitation.problem import Problem, prepare
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run

UPDATES_PER_ROUND = 100


@dataclass(frozen=True)
class BehaviourCloning(Cloning):
    """Fits the demonstrated actions. A simulator, if there is one, only scores the result."""

    needs_actions = True

    def check(self, problem: Problem) -> None:
        """Any demonstrations with actions will do."""

    def fit(self, run: Run, problem: Problem) -> None:
        demos = problem.demos
        observations = Moments.of(demos.steps.obs)
        if problem.task is not None:
            observations = prepare(run, demos, problem.task).observations
        clone(run, self, demos.spaces, demos.steps, observations, charged=True)


def clone(
    run: Run, learner: Cloning, spaces: Spaces, steps: Step, observations: Moments, *, charged: bool
) -> Actor:
    """A stage of cloning. If it is `charged` to a budget in steps, that budget sets its length."""
    rows = len(steps.obs)
    if rows < learner.batch_size:
        run.note(
            f"A batch of {learner.batch_size} exceeds the {rows} steps at hand, so it repeats some."
        )
    length = max(learner.updates, learner.epochs * rows // learner.batch_size)
    if charged and run.budget.steps_left < float("inf"):
        length = int(run.budget.steps_left)
    buffer = Buffer.holding(steps._replace(next_obs=None))
    source = Replay(buffer, min(UPDATES_PER_ROUND, length), learner.batch_size)
    stage = Stage("clone", learner, source, length=length, charged=charged)
    state = run_stage(run, stage, State(observations, learner.init(spaces, run.rng, steps.action)))
    return learner.actor(state.learner)
