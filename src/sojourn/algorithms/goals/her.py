"""Hindsight experience replay (HER), and its variants with an intrinsic reward.

The hindsight relabelling itself happens as batches are sampled, in `data/hindsight.py`.
"""

from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from sojourn.algorithms.goals import intrinsic_rewards
from sojourn.algorithms.goals.problem import HINDSIGHT, TIME_PENALTY, GoalProblem, tuned_learner
from sojourn.core import register, setting
from sojourn.core.settings import prefixed, preset
from sojourn.data.hindsight import HindsightSampler
from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.estimators.features import FeatureSpec
from sojourn.learners import LearnerState, UpdateContext
from sojourn.learners.online import OffPolicyLearner
from sojourn.learners.td3 import TD3
from sojourn.maths.moments import RunningMeanStd
from sojourn.mdp import Batch, Goals, Metrics
from sojourn.mdp.step import checked_reward
from sojourn.networks import Actor
from sojourn.simulators.rollouts import Episode, mean_return
from sojourn.simulators.timing import OutOfTimeError
from sojourn.training.environments import collect_random_steps, open_collector, open_evaluator
from sojourn.training.evaluator import MAX_BATCHES
from sojourn.training.loop import Stage, run_stage
from sojourn.training.result import ResultFields
from sojourn.training.round import TrainingState
from sojourn.training.run import Run

DEFAULT_STEPS = 1_000_000
"""The limit on simulator steps if no budget is given."""
TEST_EPISODES = 100
"""The episodes on which the saved policy's success rate is measured."""
TEST_SHARE, MAX_TEST_SECONDS = 0.05, 8.0
"""The share of `--seconds` that is reserved for those episodes, and its limit."""
AIM_PAPER = {"hindsight": 0.8, "idle_weight": 1.0, "bonus.fit_rate": 0.01, "bonus.goal_noise": 0.01}
AIM_PAPER |= prefixed(
    "bonus.potential",
    hidden=(64,),
    activation="tanh",
    penalty=10.0,
    farthest=10**6,
    centring=0.0,
    batch_size=256,
    memory=2000,  # the authors' 10,000 rows hold five copies of each step
)
AIM_PAPER_TD3 = prefixed(
    "learner",
    hidden=(256,) * 3,
    layer_norm=False,
    normalise_critics=False,
    critics=2,
    costs_only=False,
    n_step=1,
    gamma=0.95,
    batch_size=512,
    updates_per_step=1.0,
    learning_rate=1e-3,
    policy_delay=4,
    tau=0.05,
    averaging=1.0,
    target_noise=0.2,
    noise=0.2,
    colour="white",
    cooling=0.0,
    at_random=0.3,
    saturated=1.1,
    effort=0.0,
)
"""The authors' settings for FetchPush, FetchSlide and FetchPickAndPlace."""


class HERState(NamedTuple):
    learner: LearnerState
    bonus: Any


@register("reach", "her")
@dataclass(frozen=True)
class HER:
    """Hindsight experience replay, on the sparse reward alone.

        r = task_reward R + bonus,    R = 0 if achieved(s') reaches the goal g, and -1 otherwise

    An off-policy learner maximises the return of r. Hindsight relabelling replaces a share of the
    replayed goals by ones that the same episode achieved later, so that failed episodes also give
    examples of success. The bonus is an `IntrinsicReward`, and zero by default. It is computed when
    a batch is used, so it is never stale.

    Source: Andrychowicz et al. 2017.

    Departures: TD3 with one critic and 3-step returns, or soft Q-learning for discrete actions;
    goals are relabelled when a step is sampled, not when it is stored; steps after which the
    achieved goal stays where it is are seldom replayed; by default a goal is terminal only if the
    task terminates on success; any other termination gets the return of never reaching the goal.
    """

    bonus: intrinsic_rewards.IntrinsicReward = intrinsic_rewards.IntrinsicReward()
    task_reward: float = setting(1.0, "Weight of the sparse reward: -1 per step until the goal.")
    hindsight: float = setting(HINDSIGHT, "Share of replayed goals that are relabelled.", most=1)
    idle_weight: float = setting(
        0.002, "Replay weight of steps near their episode's last achieved goal.", least=1e-6, most=1
    )
    terminal_goals: bool = setting(False, "Reaching a goal is terminal, even if the task goes on.")
    learner: OffPolicyLearner = tuned_learner()

    ignores: ClassVar = ("learner.span",)

    def check(self, problem: GoalProblem) -> None:
        self.learner.check(problem.spec)

    def solve(self, run: Run, problem: GoalProblem) -> ResultFields:
        task, spec, goals, learner = problem.task, problem.spec, problem.goals, self.learner
        random_steps = collect_random_steps(run, task)
        observations = spec.observation_stats(RunningMeanStd.of(random_steps.obs))
        scaler = observations.scaler(task.spaces.observations.pixels)
        feature_spec = FeatureSpec(task.spaces, random_steps.map_obs(scaler))
        state = HERState(learner.init(spec, run.rng), self.bonus.init(goals, feature_spec, run.rng))
        buffer, extend = ReplayBuffer(learner.capacity), self.bonus.extend
        shape = learner.updates_in_round(spec), learner.window, learner.batch_size
        sampler = HindsightSampler(
            buffer,
            shape,
            goals,
            problem.reached,
            self.hindsight,
            self.idle_weight,
            extend,
            terminal_goals=self.terminal_goals,
        )
        collector = open_collector(run, task, learner, warm_start=spec.start is not None)
        evaluator = open_evaluator(run, task, problem.failure, "failure", start=spec.start)
        if stops_on_success := run.budget.open_ended:
            evaluator.solved_loss = TIME_PENALTY
        run.budget.default_to(DEFAULT_STEPS)
        run.reserve_time(TEST_SHARE, MAX_TEST_SECONDS)
        stage = Stage(
            "reach",
            HERLearner(learner, self.bonus, self.task_reward, goals),
            sampler,
            collector,
            until=(lambda: evaluator.best_loss < TIME_PENALTY) if stops_on_success else None,
            evaluation_spacing=1 / 8,  # success is binary, so comparisons often tie and run long
            evaluation_interval=learner.evaluation_interval,
            track_observations=spec.start is None,
            averaging=learner.averaging_rate,
        )
        run_stage(run, stage, TrainingState(observations, state))
        return _test_saved_policy(run, problem)


@dataclass(frozen=True)
class HERLearner:
    """Fits the intrinsic reward, adds it to a relabelled batch, and updates the RL learner."""

    learner: OffPolicyLearner
    bonus: intrinsic_rewards.IntrinsicReward
    task_reward: float
    goals: Goals

    def actor(self, state: HERState) -> Actor:
        return self.learner.actor(state.learner)

    def update(self, state: HERState, batch: Batch, context: UpdateContext) -> tuple[Any, Metrics]:
        steps, key = batch.steps, jax.random.fold_in(context.key, 1)
        bonus, bonus_metrics = self.bonus.fit(state.bonus, self.goals, batch, key)
        intrinsic = checked_reward(self.bonus.reward(bonus, self.goals, steps), steps)
        reward = self.task_reward * steps.reward + intrinsic
        # Rewards are negative, so terminating away from the goal would be an easy way to avoid
        # them. Such a step gets the return of the lowest reward repeated for ever.
        failed = steps.terminated & (steps.reward < 0)
        worst = jnp.minimum(reward.min(), -self.task_reward) / (1 - self.learner.gamma)
        steps = steps._replace(reward=jnp.where(failed, worst, reward))
        learner, metrics = self.learner.update(state.learner, Batch(steps), context)
        return HERState(learner, bonus), metrics | bonus_metrics


def _test_saved_policy(run: Run, problem: GoalProblem) -> ResultFields:
    """Its success rate on the task's own goals, from initial states not used to select it."""
    evaluator, episodes = run.evaluator, list[Episode]()
    with suppress(OutOfTimeError):
        while evaluator and evaluator.best and len(episodes) < TEST_EPISODES:
            batch = MAX_BATCHES + len(episodes) // evaluator.simulator.size
            episodes += evaluator.run_episodes(evaluator.best, batch, run.budget.deadline)
    if not episodes:
        return {}
    run.report_episodes(episodes)
    rate = fmean(bool(problem.at_goal(episode)[-1]) for episode in episodes)
    run.note(f"The saved policy ends at its goal in {rate:.0%} of {len(episodes)} new episodes.")
    return {"success_rate": rate, "mean_return": mean_return(episodes)}


@register("reach", "aim")
@dataclass(frozen=True)
class AIM(HER):
    """Adversarial intrinsic motivation: HER on a learned time to goal.

        r = f(s', g) - max f, rescaled,    f maximises E_policy[f(g, g) - f(s', g)]

    The potential f is Lipschitz along observed transitions, so that objective is the dual of the
    Wasserstein distance from the policy's visitation to the goal, in time steps. The reward leads
    round obstacles. Choose it where relabelling helps little, as with a single goal.

    Source: Durugkar et al. 2021.

    Departures: goals are relabelled when a step is sampled, and the critics' loss is squared, not
    Huber's. `preset=paper` removes the rest: the learner and the replay weights are `her`'s; the
    potential is held near 0 at every goal, and its gap to the goal is clipped; the Lipschitz
    penalty has the weight 100, not 10; the potential has two hidden layers, not one, and is fitted
    at every update of the learner, to the newest 5,000 steps; the goals have no noise.
    """

    bonus: intrinsic_rewards.IntrinsicReward = intrinsic_rewards.AIMReward()
    task_reward: float = setting(0.0, "Weight of the sparse reward: -1 per step until the goal.")
    terminal_goals: bool = setting(True, "Reaching a goal is terminal, even if the task goes on.")
    preset: str = preset()

    @property
    def presets(self) -> dict[str, dict[str, Any]]:
        return {"paper": AIM_PAPER | (AIM_PAPER_TD3 if isinstance(self.learner, TD3) else {})}


@register("reach", "her-l2")
def her_l2() -> HER:
    """HER on the negative Euclidean distance to the goal.

        r = -‖achieved(s') - g‖ / the largest such distance so far

    The reward is dense and needs no learning, but it has local optima behind obstacles.

    Source: Andrychowicz et al. 2017.

    Departures: as `her`; the distance is normalised.
    """
    return HER(intrinsic_rewards.L2Reward(), task_reward=0.0)


@register("reach", "her-mc")
def her_mc() -> HER:
    """HER with a Monte Carlo regression of the steps to the goal.

        r = R - d(achieved(s'), g)

    R is the sparse reward. d minimises the squared error against the steps that episodes took
    between two achieved goals, taken in either order.

    Source: a baseline of Durugkar et al. 2021.

    Departures: as `her`; the distance is a fraction of the longest in a sample.
    """
    return HER(intrinsic_rewards.MCDistanceReward())


@register("reach", "her-rnd")
def her_rnd() -> HER:
    """HER with a novelty bonus from random network distillation.

        r = R + weight e(s') / std(e)

    R is the sparse reward, and e the squared error in predicting a fixed random network. The bonus
    encourages exploration, and does not depend on the goal.

    Source: a baseline of Durugkar et al. 2021, with the bonus of Burda et al. 2019.

    Departures: as `her`.
    """
    return HER(intrinsic_rewards.RNDBonus())


@register("reach", "her-gail")
def her_gail() -> HER:
    """HER with adversarial imitation of its own relabelled steps.

        r = R + log D(s', g)

    R is the sparse reward. The discriminator D separates relabelled steps, which do lead to their
    goals, from steps with their original goals.

    Source: a baseline of Durugkar et al. 2021.

    Departures: as `her`.
    """
    return HER(intrinsic_rewards.GAILReward())
