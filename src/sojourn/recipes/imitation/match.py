"""`match`, the default imitation method."""

from dataclasses import dataclass

from sojourn.core.settings import setting
from sojourn.core.step import Step
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.inverse_model import InverseModel
from sojourn.learners.anchored import Anchored
from sojourn.networks.actor import Actor
from sojourn.recipes.imitation.adversarial import Adversarial
from sojourn.recipes.imitation.cloning import BehaviourCloning, clone
from sojourn.recipes.imitation.inference import Inferring, InferringState, solve_actions
from sojourn.recipes.imitation.problem import Arena, Problem, prepare
from sojourn.training.run import Run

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
        if problem.task is not None:
            self.learner.check(problem.demos.spaces)

    def fit(self, run: Run, problem: Problem) -> None:
        if problem.task is None:
            self.cloning.fit(run, problem)
            return
        arena = prepare(run, problem.demos, problem.task)
        if arena.target.action is not None:
            start = self._clone(run, arena, problem.demos.steps, CLONE_ATTEMPTS)
            arena.judge.favour_best(CLONE_ADVANTAGE)
            self._match_from(run, arena, start)
        elif solved := solve_actions(run, arena.task, arena.target, self.solver_passes):
            self._match_from(run, arena._replace(target=solved), self._clone(run, arena, solved, 1))
        else:
            self._infer_and_match(run, arena)

    def _clone(self, run: Run, arena: Arena, labelled: Step, attempts: int) -> Actor:
        """Clones of the same data differ off it, so one that sometimes fails is made again."""
        judge, spaces = arena.judge, arena.task.spaces
        for _ in range(attempts):
            actor = clone(run, self.cloning, spaces, labelled, arena.observations, charged=False)
            if not judge.best_is_erratic or run.seconds_to_learn < SECONDS_TO_CLONE:
                break
        return judge.best.actor if judge.best else actor

    def _match_from(self, run: Run, arena: Arena, start: Actor) -> None:
        if run.seconds_to_learn > SECONDS_TO_PRACTISE:
            game = Adversarial(self.learner, self.discriminator)
            state = game.init(arena, self.learner.init(arena.task.spaces, run.rng, start), run.rng)
            game.compete(run, arena, game, state, warm=True)

    def _infer_and_match(self, run: Run, arena: Arena) -> None:
        spaces, game = arena.task.spaces, Adversarial(self.learner, self.discriminator)
        state = InferringState(
            game.init(arena, self.learner.init(spaces, run.rng), run.rng),
            self.inverse.init(spaces, arena.typical, run.rng),
        )
        game.compete(run, arena, Inferring(game, self.inverse), state)
