"""Opening a task's simulators for collection and evaluation, sized to fit the time budget."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from sojourn.core import cores
from sojourn.learners import OnlineLearner
from sojourn.learners.online import ReplayLearner
from sojourn.maths.distributions import random_actions
from sojourn.mdp import Step
from sojourn.networks import Policy
from sojourn.simulators.interface import Simulator
from sojourn.simulators.rollouts import StepCollector
from sojourn.simulators.task import DEFAULT_MAX_STEPS, Task, backend_name
from sojourn.simulators.timing import stop_at
from sojourn.training.budget import Budget
from sojourn.training.collector import Exploration, RolloutCollector
from sojourn.training.evaluator import Evaluator, Loss
from sojourn.training.run import Run

RANDOM_ENVS, RANDOM_HORIZON = 4, 200
"""The shape of the rollout of `collect_random_steps`."""
EXPLORING_ENVS = 8
SAMPLING_SHARE, EPISODES_SHARE = 0.1, 0.25
"""The shares of the time left that `time_limited` and `episodes_in_time` allow."""
MIN_HORIZON = 8
"""Steps in each environment that a sample is given time for, however slow the task."""
EVALUATION_BATCH_STEPS = 4000
"""An evaluation batch has enough episodes for about this many steps, within 4 to 16 episodes."""
EVALUATION_SHARE = 0.12
"""The largest share of the time budget that one evaluation should take."""
UPDATE_SECONDS = 5e-4
"""The rough time of an off-policy update. It only divides the cores, and changes no result."""
QUICK_BATCH_SECONDS = 2.0
"""An evaluation batch that takes less than this keeps all its episodes under any budget."""


def collect_random_steps(run: Run, task: Task) -> Step:
    """A short rollout of random actions, to estimate the observations' mean and variance."""
    return random_rollout(task, run.budget, run.draw_seed(), RANDOM_HORIZON, run.rng)


def random_rollout(
    task: Task, budget: Budget, seed: int, horizon: int, rng: np.random.Generator | None = None
) -> Step:
    """Up to `RANDOM_ENVS * horizon` steps of random actions, as `[rows]`, without rewards."""
    draws = rng or np.random.default_rng(seed)
    with sampling(task, budget, task.open, RANDOM_ENVS, seed) as collector:
        steps = collector.collect(lambda obs, _: random_actions(task.spaces, draws, obs), horizon)
    return _as_rows(steps)


def collect_exploration_steps(run: Run, task: Task, count: int) -> Step:
    """About `count` steps of random actions, which count towards the budget.

    Continuous actions are pink noise. White noise would leave a slow process near one state.
    """
    spaces = task.spaces
    with sampling(task, run.budget, task.open, EXPLORING_ENVS, run.draw_seed()) as collector:
        envs = collector.simulator.size
        exploration = Exploration(spaces.actions, envs, task.max_steps, "pink", 0.0)

        def act(obs: np.ndarray, starting: np.ndarray) -> np.ndarray:
            if spaces.discrete:
                return random_actions(spaces, run.rng, obs)
            return exploration.uniform(run.rng, starting)

        steps = _as_rows(collector.collect(act, max(count // envs, 1)))
    run.budget.spent_steps += len(steps.obs)
    return steps


def _as_rows(rollout: Step) -> Step:
    return rollout.map(lambda field: field.reshape(-1, *field.shape[2:]))._replace(reward=None)


@contextmanager
def sampling(
    task: Task,
    budget: Budget,
    open_batch: Callable[[int], Simulator],
    envs: int,
    seed: int,
    share: float = SAMPLING_SHARE,
) -> Iterator[StepCollector]:
    """A temporary, `time_limited` collector. A slow task gets fewer than `envs` environments."""
    min_seconds = 0.0
    if budget.seconds < math.inf:
        seconds = budget.with_grace(share * budget.seconds_left)
        envs = task.timing.envs_within(seconds, MIN_HORIZON, envs)
        min_seconds = envs * MIN_HORIZON * task.timing.step
    with closing(open_batch(envs)) as simulator:
        collector = StepCollector(simulator, task.spaces.actions, seed)
        with time_limited(collector, budget, share, min_seconds):
            yield collector


@contextmanager
def time_limited(
    collector: StepCollector, budget: Budget, share: float = SAMPLING_SHARE, min_seconds: float = 0
) -> Iterator[None]:
    """Rollouts end early after this `share` of the time left, but not before `min_seconds`."""
    collector.start()
    seconds = max(budget.with_grace(share * budget.seconds_left), min_seconds)
    collector.pause_at = time.monotonic() + seconds
    try:
        yield
    finally:
        budget.cut_short |= time.monotonic() > collector.pause_at
        collector.pause_at = math.inf


@contextmanager
def episodes_in_time(task: Task, budget: Budget, count: int) -> Iterator[None]:
    """Lower a slow task's step cap, so that `count` episodes fit in `EPISODES_SHARE`."""
    max_steps, deadline = task.max_steps, math.inf
    seconds = budget.with_grace(EPISODES_SHARE * budget.seconds_left)
    if seconds < math.inf and count * task.timing.episode(max_steps) > seconds:
        steps = (seconds / count - task.timing.start) / (task.timing.step + 1e-12)
        task.max_steps = int(min(max(steps, MIN_HORIZON), max_steps))
        deadline = max(budget.deadline, time.monotonic() + 2 * seconds)
        budget.cut_short = True
    try:
        with stop_at(deadline):
            yield
    finally:
        task.max_steps = max_steps


def open_collector(
    run: Run, task: Task, learner: OnlineLearner, *, warm_start: bool = False
) -> RolloutCollector:
    """Open the training environments that `learner` asks for. A warm start has no warm-up."""
    simulator = task.open(learner.envs, _cores_for_collection(task, learner), long_lived=True)
    run.resources.enter_context(closing(simulator))
    run.note_once(f"Running {simulator.size} copies of {task.name} on {backend_name(simulator)}.")
    collector = StepCollector(simulator, task.spaces.actions, run.draw_seed())
    warmup = 0 if warm_start else learner.random_steps()
    noise = learner.colour, learner.added_noise, learner.random_share
    exploration = Exploration(task.spaces.actions, simulator.size, task.max_steps, *noise)
    schedule = learner.horizon, warmup, learner.collects_async, learner.boost_steps
    return RolloutCollector(collector, exploration, *schedule)


def _cores_for_collection(task: Task, learner: OnlineLearner) -> int:
    """Updates that run during collection get a core of their own, unless it would mostly idle."""
    if not isinstance(learner, ReplayLearner) or cores() == 1:
        return cores()
    is_slow = task.timing.step > 2 * learner.updates_per_step * UPDATE_SECONDS
    return cores() if is_slow else cores() - 1


def open_evaluator(
    run: Run, task: Task, loss: Loss, name: str, margin: float = 0.0, start: Policy | None = None
) -> Evaluator:
    """Turn on checkpoint selection: the run saves the policy whose episodes have the least `loss`.

    A warm start's policy, `start`, is the first candidate, so only a better one replaces it.
    """
    episodes = min(max(EVALUATION_BATCH_STEPS // task.max_steps, 4), 16)
    expected = 0.0
    if (seconds := EVALUATION_SHARE * run.budget.seconds) < math.inf:
        batch_seconds = max(seconds, QUICK_BATCH_SECONDS)
        episodes = task.timing.envs_within(batch_seconds, task.max_steps, episodes)
        if task.max_steps != DEFAULT_MAX_STEPS:  # or else the length of an episode is unknown
            expected = episodes * task.timing.episode(task.max_steps)
    simulator = run.resources.enter_context(closing(task.open(episodes, cores(), long_lived=True)))
    evaluator = Evaluator(simulator, loss, name, run.draw_seed(), margin, seconds, expected)
    run.set_evaluator(evaluator, start)
    return evaluator
