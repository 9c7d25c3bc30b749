"""`match`, the default imitation method."""

import math
from dataclasses import dataclass, replace

from sojourn.core.settings import discount, setting
from sojourn.core.step import Step
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.inverse_model import InverseModel
from sojourn.learners.anchored import Anchored
from sojourn.learners.ppo import Retraining
from sojourn.recipes.imitation.adversarial import Adversarial
from sojourn.recipes.imitation.cloning import BehaviourCloning
from sojourn.recipes.imitation.inference import Inferring, InferringState, solve_actions
from sojourn.recipes.imitation.problem import Arena, Problem, prepare
from sojourn.training.run import Run
from sojourn.training.schedule import FAR

CLONE_ATTEMPTS, LEAST_NOISE = 3, 0.02
CLONE_ADVANTAGE = 0.1
"""How much closer a later policy must come to replace a clone of recorded actions."""
FALLEN = 2.0
"""The distance of a policy that ends its episodes at once."""
UNSUITED, LOOSE = 0.04, 0.03
"""Where the solver misses by more than the one, cloning keeps the other share of its weight."""
STEPS_TO_ADAPT = 100_000
"""With fewer left, the off-policy learner gets further."""
SECONDS_TO_CLONE, SECONDS_TO_PRACTISE = 1.0, 5.0
"""With less time left than this a stage is skipped, since it would barely get started."""


@dataclass(frozen=True)
class Adapting(Retraining):
    gamma: float = discount(0.98)
    noise: float = setting(0.0, "Deviation of the actions at the start; 0 is half of the clone's.")


@dataclass(frozen=True)
class Match:
    """Clone the demonstrator's actions, then match its state transitions.

    Actions that were not recorded are solved for in the physics, where the task has a twin. Steps
    are cheap there, so matching is on-policy. Elsewhere it is off-policy, and an inverse model
    infers missing actions while the policy learns.
    """

    cloning: BehaviourCloning = BehaviourCloning()
    learner: Anchored = Anchored()
    discriminator: Discriminator = Discriminator("ss")
    inverse: InverseModel = InverseModel()
    solver_passes: int = setting(6, "The most passes of solving for actions in the physics.")
    adapter: Adapting = Adapting()
    adapts: bool = setting(True, "After solving, practise with `adapter` and not `learner`.")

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
                self._practise(run, cloned, self._game)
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

    def _practise(self, run: Run, arena: Arena, game: Adversarial) -> None:
        if run.has_time(SECONDS_TO_PRACTISE):
            game.compete(run, arena, game, game.init(arena, run.rng))

    def _solve_and_practise(self, run: Run, arena: Arena) -> bool:
        """Returns whether the actions could be solved for."""
        if (solved := solve_actions(run, arena, self.solver_passes)) is None:
            return False
        cloned = self._clone(run, arena._replace(target=solved.steps), solved.steps, None, 1)
        if not self.adapts or run.budget.steps_left < STEPS_TO_ADAPT:
            self._practise(run, cloned, self._game)
            return True
        if FALLEN < arena.judge.best_loss < math.inf:
            self._rescue(run, cloned, solved.miss)
        self._adapt(run, cloned)
        return True

    def _rescue(self, run: Run, arena: Arena, miss: float) -> None:
        """A clone that falls at once shows PPO too little, so replay first finds the behaviour."""
        game, learner = self._game, self.learner
        if miss > UNSUITED:
            # This body cannot make those changes of state, so the actions count for little.
            handover = 2 * learner.critic_head_start
            loose = replace(learner, anchor=LOOSE * learner.anchor, handover=handover)
            game = Adversarial(loose, replace(self.discriminator, view="s"))
        if run.has_time(SECONDS_TO_PRACTISE):
            state = game.init(arena, run.rng)
            game.compete(run, arena, game, state, until=lambda: arena.judge.best_loss < FAR)

    def _adapt(self, run: Run, arena: Arena) -> None:
        if run.budget.steps_left <= 0:
            return
        noise = self.adapter.noise or max(float(arena.target.action.std(0).mean()) / 2, LEAST_NOISE)
        # It is fitted far less often than under an off-policy learner, so in larger strides.
        told = self.discriminator
        told = replace(told, batch_size=2 * told.batch_size, learning_rate=2 * told.learning_rate)
        game = Adversarial(replace(self.adapter, noise=noise), told, fits_per_update=16)
        start = arena.judge.best or arena.blueprint.start
        self._practise(run, arena._replace(blueprint=replace(arena.blueprint, start=start)), game)

    def _infer_and_practise(self, run: Run, arena: Arena) -> None:
        game = self._game.init(arena, run.rng)
        state = InferringState(game, self.inverse.init(arena.scene, run.rng))
        self._game.compete(run, arena, Inferring(self._game, self.inverse), state)


def _only_clones(problem: Problem) -> bool:
    has_actions = problem.demos.steps.action is not None
    return problem.task is None or (has_actions and problem.blueprint.only_clones)
