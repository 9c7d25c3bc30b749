"""`match`, the default imitation method: behaviour cloning, then adversarial imitation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from sojourn.algorithms.imitation.adversarial import FITS_PER_ROUND, Adversarial
from sojourn.algorithms.imitation.bc import BehaviourCloning
from sojourn.algorithms.imitation.bco import WithInverseDynamics, WithInverseDynamicsState
from sojourn.algorithms.imitation.inferred_actions import infer_actions
from sojourn.algorithms.imitation.matching import MatchingContext, prepare_matching, thinned
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.algorithms.imitation.solved_actions import (
    Solved,
    StartStates,
    demonstrated_states,
    solve_actions,
)
from sojourn.core import Capabilities, discount, register, setting
from sojourn.estimators.discriminator import Discriminator, Shaped
from sojourn.estimators.inverse_dynamics import InverseModel, InverseState
from sojourn.learners import FinetunePPO
from sojourn.learners.anchored import Anchored
from sojourn.mdp import Step
from sojourn.training.early_stopping import FAR_DISTANCE
from sojourn.training.run import Run

RECORDED_PENALTIES, SOLVED_PENALTIES, INFERRED_PENALTIES = (1, 1, 3), (3, 1, 6), (1, 3)
"""Factors on `cloning.weight_penalty`, each for one clone. The best one depends on the task, and
tends to be higher for solved actions, which are noisy."""
CLONE_ADVANTAGE = 0.03
"""The fraction of its distance by which a clone of recorded actions is favoured in selection."""
FINE_TUNABLE = 0.85
"""The largest distance of a clone that SAC continues from. Useless ones score about 1."""
FALLEN = 1.7
"""The distance of a policy that terminates almost at once. It gives PPO too little signal."""
MAX_RESIDUAL = 0.04
"""Above this mean residual of the solver, the learner cannot reproduce the transitions."""
RELEASE_UPDATES = 10_000
"""The default of `learner.release` when the residual exceeds `MAX_RESIDUAL`."""
STEPS_TO_ADAPT = 100_000
"""The steps that fine-tuning with PPO needs. With fewer, the off-policy learner does better."""
MIN_NOISE = 0.02
"""The floor on the default standard deviation of PPO's actions, on their scale of [-1, 1]."""
SECONDS_TO_CLONE, SECONDS_TO_MATCH = 1.0, 5.0
"""With less time left, a further clone or an online stage is skipped: it would barely start."""


@dataclass(frozen=True)
class AdapterPPO(FinetunePPO):
    """PPO with the defaults for fine-tuning a clone of solved actions."""

    gamma: float = discount(0.99)
    noise: float = setting(0.0, "Initial action std; 0 uses half the std of the solved actions.")


@register("imitate", "match")
@dataclass(frozen=True)
class Match:
    """Clones known or inferred actions, then matches transitions.

    With a simulator it trains on the reward r = -log(1 - D(s, s')) of a discriminator, plus
    `shaping` times the closeness of s' to the demonstrations in their discriminative features:

    1. Clone the recorded actions. If there are none, or their clone is far from the
       demonstrations, clone actions that are solved for in the physics, or else inferred by the
       inverse dynamics model `inverse`.
    2. Train `learner`, which is SAC on r with a cloning loss. It continues from a clone that is
       near the demonstrations, and otherwise starts afresh. `inverse` goes on learning meanwhile.
    3. Where the observations hold the MuJoCo state, steps are cheap, so `adapter`, which is PPO on
       r alone, takes its place unless the clone falls at once.

    The settings of a part have no effect in a run whose stages leave it out.

    Source: Sojourn's own.

    Departures: none known.
    """

    cloning: BehaviourCloning = BehaviourCloning()
    learner: Anchored = Anchored()
    discriminator: Discriminator = Discriminator("ss")
    shaping: float = setting(5.0, "Weight of the reward for closeness in discriminative features.")
    inverse: InverseModel = InverseModel()
    exploration_steps: int = setting(8000, "Random steps that `inverse` is first fitted to.")
    solver_passes: int = setting(6, "Most iterations of the action solver; 0 turns it off.")
    adapter: AdapterPPO = AdapterPPO()
    adapts: bool = setting(True, "Fine-tune a clone of solved actions by `adapter`, not `learner`.")
    demonstration_starts: float = setting(
        0.5, "Share of training episodes that start at a demonstrated state.", most=1
    )

    online_settings: ClassVar = (
        "learner.",
        "discriminator.",
        "shaping",
        "inverse.",
        "exploration_steps",
        "adapter.",
        "adapts",
        "solver_passes",
        "demonstration_starts",
    )
    """Prefixes of the settings that have no effect without a simulator."""

    @property
    def needs(self) -> Capabilities:
        return ("actions",) if "a" in self.discriminator.view else ()

    def check(self, problem: ImitationProblem) -> None:
        if not _only_clones(problem):
            self.learner.check(problem.spec)

    def solve(self, run: Run, problem: ImitationProblem) -> None:
        if _only_clones(problem):
            self.cloning.solve(run, problem)
            return
        matching = prepare_matching(run, problem, problem.demos, relative_reward=True)
        has_actions = problem.demos.steps.action is not None
        if has_actions:
            training_set, held_out = self.cloning.split(run, problem.demos)
            matching = self._clone(run, matching, RECORDED_PENALTIES, training_set.steps, held_out)
        # A clone that is far off may have actions that were recorded under other dynamics.
        if has_actions and not _is_beyond(run, FAR_DISTANCE):
            matching.evaluator.favour_best(CLONE_ADVANTAGE)
            self._train_off_policy(run, matching, self.learner, self.discriminator)
        elif (solved := solve_actions(run, matching, self.solver_passes)) is not None:
            self._train_on_solved(run, matching, solved)
        else:
            self._train_on_inferred(run, matching)

    def _train_on_inferred(self, run: Run, matching: MatchingContext) -> None:
        inferred, model = infer_actions(run, matching, self.inverse, self.exploration_steps), None
        if inferred is not None:
            steps, model = inferred
            labelled = self._clone(run, matching._replace(target=steps), INFERRED_PENALTIES, steps)
            matching = labelled._replace(target=matching.target)
            if not _is_beyond(run, FINE_TUNABLE):  # so any recorded actions do worse here
                matching = matching._replace(target=steps._replace(action=None))
        self._train_off_policy(run, matching, self.learner, self.discriminator, inverse=model)

    def _train_on_solved(self, run: Run, matching: MatchingContext, solved: Solved) -> None:
        # From here on the discriminator sees only the solved transitions; the evaluator keeps all.
        matching = matching._replace(target=solved.steps)
        matching = self._clone(run, matching, SOLVED_PENALTIES, solved.steps)
        has_cheap_steps = solved.holds_state and run.budget.steps_left >= STEPS_TO_ADAPT
        if self.adapts and has_cheap_steps and not _is_beyond(run, FALLEN):
            self._adapt_with_ppo(run, self._with_starts(run, matching, solved.starts))
            return
        learner, discriminator = self.learner, self.discriminator
        if solved.holds_state and solved.residual > MAX_RESIDUAL:
            # The transitions are infeasible here, so match states alone and clone only at first.
            learner = replace(learner, release=learner.release or RELEASE_UPDATES)
            discriminator = replace(discriminator, view="s")
        self._train_off_policy(run, matching, learner, discriminator, solved.starts)

    def _clone(
        self,
        run: Run,
        matching: MatchingContext,
        penalty_factors: tuple[float, ...],
        steps: Step,
        held_out: Step | None = None,
    ) -> MatchingContext:
        """One candidate for each factor. The first clones `steps`, and the others all the data."""
        spec, stats = matching.spec, matching.obs_stats
        clone = partial(self.cloning.clone, run, spec, stats, budgeted=False)
        first, *others = penalty_factors
        policy = clone(thinned(steps, spec, stats), held_out, penalty_factor=first)
        for factor in others:
            if not matching.evaluator.is_near_floor and run.has_time(SECONDS_TO_CLONE):
                clone(thinned(matching.target, spec, stats), penalty_factor=factor)
        return matching._replace(clone=policy)

    def _train_off_policy(
        self,
        run: Run,
        matching: MatchingContext,
        learner: Anchored,
        discriminator: Discriminator,
        starts: StartStates | None = None,
        inverse: InverseState | None = None,
    ) -> None:
        if matching.clone is not None and not run.has_time(SECONDS_TO_MATCH):
            return
        fine_tunes = not _is_beyond(run, FINE_TUNABLE)
        if fine_tunes:  # which is slow, in order to lose nothing
            matching = _from_best(run, matching)
        if fine_tunes or matching.feature_spec.typical.terminated.any():
            matching = self._with_starts(run, matching, starts)
        else:
            # With nothing to end an episode, a policy would seldom practise how to start or get up.
            matching = matching._replace(task=matching.task.with_short_episodes())
        method = Adversarial(learner, Shaped(discriminator, self.shaping))
        state: Any = method.init(matching, run.rng)
        wrapper = None
        if matching.target.action is None:
            wrapper = WithInverseDynamics(method, self.inverse)
            inverse = inverse or self.inverse.init(matching.feature_spec, run.rng)
            state = WithInverseDynamicsState(state, inverse)
        method.train_adversarial(run, matching, state, wrapper)

    def _with_starts(
        self, run: Run, matching: MatchingContext, starts: StartStates | None
    ) -> MatchingContext:
        task, has_actions = matching.task, matching.target.action is not None
        if not (has_actions and self.demonstration_starts):
            return matching
        if starts is None:
            starts = demonstrated_states(run, matching)
        return matching._replace(task=task.starting_at(starts, self.demonstration_starts))

    def _adapt_with_ppo(self, run: Run, matching: MatchingContext) -> None:
        """Fine-tune the best policy so far with `adapter`, with no cloning loss.

        That is a warm start, so it sets the actor's widths, and `adapter.hidden` the critic's.
        """
        if run.budget.steps_left <= 0 or not run.has_time(SECONDS_TO_MATCH):
            return
        action_std = float(matching.target.action.std(0).mean())
        ppo = replace(self.adapter, noise=self.adapter.noise or max(action_std / 2, MIN_NOISE))
        # Under PPO the discriminator gets far fewer updates, so its batch and rate are doubled.
        size, rate = 2 * self.discriminator.batch_size, 2 * self.discriminator.learning_rate
        discriminator = replace(self.discriminator, batch_size=size, learning_rate=rate)
        method = Adversarial(ppo, Shaped(discriminator, self.shaping), FITS_PER_ROUND)
        matching = _from_best(run, matching)
        method.train_adversarial(run, matching, method.init(matching, run.rng))


def _is_beyond(run: Run, distance: float) -> bool:
    """Whether the saved policy is known to be farther than this from the demonstrations."""
    return run.scores.get("distance", 0) > distance


def _from_best(run: Run, matching: MatchingContext) -> MatchingContext:
    start = run.best or matching.clone or matching.spec.start
    return matching._replace(spec=replace(matching.spec, start=start))


def _only_clones(problem: ImitationProblem) -> bool:
    has_actions = problem.demos.steps.action is not None
    return problem.task is None or (has_actions and problem.spec.cloning_only)
