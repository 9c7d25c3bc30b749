"""`match`, the default imitation method."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Metrics
from sojourn.core.machine import cores
from sojourn.core.settings import setting
from sojourn.core.step import Batch, Step
from sojourn.estimators.action_solver import SOLVED, ActionSolver
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.inverse_model import InverseModel, InverseState
from sojourn.learners.anchored import Anchored
from sojourn.learners.cloning import Cloning
from sojourn.learners.interface import Tick
from sojourn.networks.actor import Actor
from sojourn.recipes.imitation.adversarial import Adversarial, AdversarialState
from sojourn.recipes.imitation.cloning import BehaviourCloning, clone
from sojourn.recipes.imitation.problem import Problem, Setting, prepare
from sojourn.simulators.twin import find_twin
from sojourn.training.run import Run

MOST_SOLVED_STEPS = 4000


class InferringState(NamedTuple):
    adversarial: AdversarialState
    inverse: InverseState


@dataclass(frozen=True)
class Inferring:
    """Labels the target's steps with an inverse model's actions, for the learner within."""

    inner: Adversarial
    inverse: InverseModel

    def actor(self, state: InferringState) -> Actor:
        return self.inner.actor(state.adversarial)

    def update(
        self, state: InferringState, batch: Batch, tick: Tick
    ) -> tuple[InferringState, Metrics]:
        assert batch.target is not None
        inverse, inferred = self.inverse.fit(state.inverse, batch.steps.map(lambda field: field[0]))
        labelled = batch._replace(target=self.inverse.label(inverse, batch.target))
        adversarial, matched = self.inner.update(state.adversarial, labelled, tick)
        return InferringState(adversarial, inverse), matched | inferred


@dataclass(frozen=True)
class Match:
    """Clone the demonstrator's actions, then match its state transitions off-policy.

    Actions that were not recorded are solved for in the physics, where the task has a twin.
    Elsewhere an inverse model infers them while the policy learns.
    """

    cloning: Cloning = BehaviourCloning()
    learner: Anchored = Anchored()
    discriminator: Discriminator = Discriminator("ss")
    inverse: InverseModel = InverseModel()
    solver_passes: int = setting(5, "Passes of solving for actions in the physics; 0 for none.")

    needs_actions = False

    def check(self, problem: Problem) -> None:
        if problem.task is not None:
            self.learner.check(problem.demos.spaces)

    def fit(self, run: Run, problem: Problem) -> None:
        demos, spaces = problem.demos, problem.demos.spaces
        if problem.task is None:
            return BehaviourCloning(**vars(self.cloning)).fit(run, problem)
        setting = prepare(run, demos, problem.task)
        labelled = demos.steps if demos.steps.action is not None else None
        if labelled is None and (solved := self._solve(run, setting)):
            labelled, target = solved
            setting = setting._replace(target=target)
        start = None
        if labelled is not None:
            start = clone(run, self.cloning, spaces, labelled, setting.observations, charged=False)
            if run.seconds_to_learn < 4 or run.budget.steps_left <= 0:
                return None
        game = Adversarial(self.learner, self.discriminator)
        state = game.init(setting, self.learner.init(spaces, run.rng, start), run.rng)
        if labelled is not None:
            return game.compete(run, setting, game, state, warm=True)
        inverse = self.inverse.init(spaces, setting.typical, run.rng)
        return game.compete(
            run, setting, Inferring(game, self.inverse), InferringState(state, inverse)
        )

    def _solve(self, run: Run, setting: Setting) -> tuple[Step, Step] | None:
        twin = find_twin(setting.task, cores()) if self.solver_passes else None
        if twin is None:
            return None
        steps = setting.target.map(lambda field: field[:MOST_SOLVED_STEPS])
        solver = ActionSolver(twin, steps)
        while solver.passes < self.solver_passes:
            solver.refine()
        run.budget.spent_steps += solver.simulated
        run.log("solve", {"miss": float(np.median(solver.miss))})
        steps = steps._replace(action=solver.action)
        return steps, steps
