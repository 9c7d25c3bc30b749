"""`match`, the default imitation method."""

import math
from dataclasses import dataclass, replace

from sojourn.core.settings import setting
from sojourn.core.step import Step
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.inverse_model import InverseModel
from sojourn.learners.anchored import Anchored
from sojourn.recipes.imitation.adversarial import Adversarial
from sojourn.recipes.imitation.cloning import BehaviourCloning
from sojourn.recipes.imitation.inference import Inferring, InferringState, solve_actions
from sojourn.recipes.imitation.problem import Arena, Problem, prepare
from sojourn.training.run import Run
from sojourn.training.schedule import FAR

CLONE_ATTEMPTS = 3
CLONE_ADVANTAGE = 0.1
"""How much closer a later policy must come to replace a clone of recorded actions."""
SECONDS_TO_CLONE, SECONDS_TO_PRACTISE = 1.0, 5.0
"""With less time left than this a stage is skipped, since it would barely get started."""


@dataclass(frozen=True)
class Match:
    """Clone the demonstrator's actions, then match its state transitions off-policy.

    Actions that were not recorded are solved for in the physics, where the task has a twin.
    Elsewhere an inverse model infers them while the policy learns.
    """

    cloning: BehaviourCloning = BehaviourCloning()
    learner: Anchored = Anchored()
    discriminator: Discriminator = Discriminator("ss")
    inverse: InverseModel = InverseModel()
    solver_passes: int = setting(6, "The most passes of solving for actions in the physics.")

    @property
    def needs_actions(self) -> bool:
        return "a" in self.discriminator.view

    def check(self, problem: Problem) -> None:
        if not _only_clones(problem):
            self.learner.check(problem.blueprint)

    def fit(self, run: Run, problem: Problem) -> None:
        if _only_clones(problem):
            self.cloning.fit(run, problem)
        elif problem.demos.steps.action is not None:
            known, held_out = self.cloning.split(run, problem.demos)
            arena = prepare(run, problem, known)
            cloned = self._clone(run, arena, known.steps, held_out, CLONE_ATTEMPTS)
            # Actions that lead so far astray may have been meant for another body.
            if not (
                FAR < arena.judge.best_loss < math.inf and self._solve_and_practise(run, arena)
            ):
                arena.judge.favour_best(CLONE_ADVANTAGE)
                self._practise(run, cloned)
        else:
            arena = prepare(run, problem, problem.demos)
            if not self._solve_and_practise(run, arena):
                self._infer_and_practise(run, arena)

    @property
    def _game(self) -> Adversarial:
        return Adversarial(self.learner, self.discriminator)

    def _clone(
        self, run: Run, arena: Arena, labelled: Step, held_out: Step | None, attempts: int
    ) -> Arena:
        """Clones of the same data differ off it, so one that sometimes fails is made again."""
        judge, blueprint = arena.judge, arena.blueprint
        for _ in range(attempts):
            policy = self.cloning.clone(
                run, blueprint, arena.observations, labelled, held_out, charged=False
            )
            if not (judge.best_is_erratic and run.has_time(SECONDS_TO_CLONE)):
                break
        return arena._replace(blueprint=replace(blueprint, start=judge.best or policy))

    def _practise(self, run: Run, arena: Arena) -> None:
        if run.has_time(SECONDS_TO_PRACTISE):
            self._game.compete(run, arena, self._game, self._game.init(arena, run.rng))

    def _solve_and_practise(self, run: Run, arena: Arena) -> bool:
        """Returns whether the actions could be solved for."""
        if solved := solve_actions(run, arena, self.solver_passes):
            self._practise(run, self._clone(run, arena._replace(target=solved), solved, None, 1))
        return solved is not None

    def _infer_and_practise(self, run: Run, arena: Arena) -> None:
        game = self._game.init(arena, run.rng)
        state = InferringState(game, self.inverse.init(arena.scene, run.rng))
        self._game.compete(run, arena, Inferring(self._game, self.inverse), state)


def _only_clones(problem: Problem) -> bool:
    has_actions = problem.demos.steps.action is not None
    return problem.task is None or (has_actions and problem.blueprint.only_clones)
