"""The one recipe of every goal-reaching method: an off-policy learner, hindsight and a bonus."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Metrics
from sojourn.core.goals import Goals, Success
from sojourn.core.settings import setting
from sojourn.core.step import Batch
from sojourn.data.buffer import Buffer
from sojourn.data.hindsight import Hindsight
from sojourn.estimators.views import Scene
from sojourn.learners.interface import OffPolicy
from sojourn.learners.perception import LearnerState, Tick
from sojourn.learners.td3 import TD3
from sojourn.maths.moments import Moments
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.recipes.goals.bonuses import (
    Bonus,
    Climb,
    LikeHindsight,
    Novelty,
    StepsApart,
    StraightLine,
)
from sojourn.simulators.rollouts import Episode, OutOfTimeError, mean_return
from sojourn.simulators.task import Task
from sojourn.training.judge import HEATS
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import appoint_judge, interact, survey

DEFAULT_STEPS = 1_000_000
HASTE = 0.01
"""Among policies that succeed as often, the one that spends less time away from the goal wins."""
EPISODES, CLOSING_SHARE, CLOSING_SECONDS = 100, 0.05, 8.0
"""Of the closing report."""


class Problem(NamedTuple):
    task: Task
    blueprint: Blueprint
    goals: Goals
    reached: Success

    def at_goal(self, episode: Episode) -> np.ndarray:
        steps, goals = episode.steps, self.goals
        return self.reached(goals.achieved(steps.next_obs), goals.desired(steps.obs))

    def failure(self, episodes: Sequence[Episode]) -> float:
        """An episode succeeds if its last step is at its own goal."""
        away = [~self.at_goal(episode) for episode in episodes]
        return fmean(each[-1] + HASTE * each.sum() / self.task.step_cap for each in away)


class ReachingState(NamedTuple):
    learner: LearnerState
    bonus: Any


@dataclass(frozen=True)
class Reaching:
    """Bonuses are worked out as each batch is used, so none goes stale in replay."""

    bonus: Bonus = Bonus()
    task_reward: float = setting(1.0, "Weight of the sparse reward: -1 a step until the goal.")
    hindsight: float = setting(0.8, "Share of the replayed goals that are replaced.", most=1)
    idle_weight: float = setting(
        0.002,
        "How often a step is replayed if the achieved goal then stays put.",
        least=1e-6,
        most=1,
    )
    learner: OffPolicy = TD3()
    goals: Goals | None = None

    def fit(self, run: Run, problem: Problem) -> dict[str, Any]:
        task, blueprint, goals, reached = problem
        random_play, learner, start = survey(run, task), self.learner, blueprint.start
        scale = blueprint.scale(Moments.of(random_play.obs))
        scene = Scene(task.spaces, random_play.seen(scale.scaler(task.spaces.observations.pixels)))
        state = ReachingState(
            learner.init(blueprint, run.rng), self.bonus.init(goals, scene, run.rng)
        )
        shape = learner.updates_in_round(blueprint), learner.window, learner.batch_size
        source = Hindsight(
            Buffer(learner.capacity),
            shape,
            goals,
            reached,
            self.hindsight,
            self.idle_weight,
            self.bonus.extend,
        )
        acting = interact(run, task, learner, warm=start is not None)
        judge = appoint_judge(run, task, problem.failure, "failure", start=start)
        stops = run.budget.open_ended
        run.budget.default_to(DEFAULT_STEPS)
        run.reserve = min(CLOSING_SHARE * run.budget.seconds, CLOSING_SECONDS)
        stage = Stage(
            "reach",
            replace(self, goals=goals),
            source,
            acting,
            until=lambda: stops and judge.best_loss < HASTE,
            trial_spacing=1 / 8,  # success is all or nothing, so races tie and run long
            track_observations=start is None,
        )
        run_stage(run, stage, State(scale, state))
        return _report(run, problem)

    def actor(self, state: ReachingState) -> Actor:
        return self.learner.actor(state.learner)

    def update(self, state: ReachingState, batch: Batch, tick: Tick) -> tuple[Any, Metrics]:
        assert self.goals is not None
        steps, key = batch.steps, jax.random.fold_in(tick.key, 1)
        bonus, found = self.bonus.fit(state.bonus, self.goals, batch, key)
        reward = self.task_reward * steps.reward + self.bonus.reward(bonus, self.goals, steps)
        # Failing costs as much as never arriving, or it would be the quickest way to stop paying.
        failed = steps.terminated & (steps.reward < 0)
        worst = jnp.minimum(reward.min(), -self.task_reward) / (1 - self.learner.gamma)
        steps = steps._replace(reward=jnp.where(failed, worst, reward))
        learner, metrics = self.learner.update(state.learner, Batch(steps), tick)
        return ReachingState(learner, bonus), metrics | found


def _report(run: Run, problem: Problem) -> dict[str, Any]:
    """On the task's own goals, from starts that played no part in choosing the policy."""
    judge, played = run.judge, list[Episode]()
    with suppress(OutOfTimeError):
        while judge and judge.best and len(played) < EPISODES:
            heat = HEATS + len(played) // judge.simulator.size
            played += judge.play(judge.best, heat, run.budget.deadline)
    if not played:
        return {}
    run.episodes = played
    rate = fmean(bool(problem.at_goal(episode)[-1]) for episode in played)
    run.note(f"The saved policy ends at its goal in {rate:.0%} of {len(played)} new episodes.")
    return {"success_rate": rate, "mean_return": mean_return(played)}


def aim() -> Reaching:
    return Reaching(Climb(), task_reward=0.0)


def her_l2() -> Reaching:
    return Reaching(StraightLine(), task_reward=0.0)


def her_mc() -> Reaching:
    return Reaching(StepsApart())


def her_rnd() -> Reaching:
    return Reaching(Novelty())


def her_gail() -> Reaching:
    return Reaching(LikeHindsight())
