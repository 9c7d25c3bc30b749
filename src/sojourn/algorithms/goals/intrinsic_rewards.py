"""Intrinsic rewards for goal-conditioned RL: the public base class, and the built-in ones."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core import setting
from sojourn.data.hindsight import HindsightSampler
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.features import FeatureSpec
from sojourn.estimators.potential import Potential, PotentialState
from sojourn.mdp import Array, Batch, Goals, Metrics, Step
from sojourn.networks import MLP, TrainState

DISTANCE_BATCH_SIZE = 128
"""The pairs of goals in each update of `MCDistanceReward`."""
RECENT_STEPS = 100_000
"""`MCDistanceReward` and `GAILReward` are fitted to this many of the newest steps."""


@dataclass(frozen=True)
class IntrinsicReward:
    """The base class of goal bonuses. By itself it gives no intrinsic reward.

    Subclass it as a frozen dataclass, whose `setting` fields become `--settings bonus.NAME`, and
    pass it as `HER(bonus=...)`. The learner then trains on

        task_reward * steps.reward + bonus.reward(state, goals, steps)

    Every hook has a default. A fixed bonus overrides only `reward`. A learned one also overrides
    `init` and `fit`, and `extend` if it needs samples beyond the learner's batch. `init` runs once
    and `extend` as batches are sampled, both in NumPy. Each update then calls `fit`, `reward` and
    the learner, in that order and under `jax.jit`, so those two must be pure functions.

    Observations are flat, `[..., size]`, and their goals are already relabelled. `goals.achieved`
    and `goals.desired` select `[..., goals.size]` from them, and `goals.both` concatenates the two.

    Units: `extend` sees raw observations, in the task's units. `fit` and `reward` see standardised
    ones, by running statistics (or those of the `--init` policy). Each column has its own mean and
    scale, so equal achieved and desired goals differ once standardised. To use a distance in the
    task's units, compute it in `extend` and store it in `goal_distance`, as `L2Reward` does.
    """

    def init(self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator) -> Any:
        """The initial state: None, or a pytree of arrays. It is saved in checkpoints.

        `feature_spec.spaces` are the task's, and `feature_spec.typical` holds standardised steps of
        random actions, `[step]`. Draw any random numbers from `rng`, so that runs repeat.
        """
        return None

    def extend(self, sampler: HindsightSampler, batch: Batch, rng: np.random.Generator) -> Batch:
        """`batch`, with whatever else `fit` and `reward` need. Observations here are raw.

        It holds the batches of several updates: `batch.steps` is `[update, window, batch_size]`,
        where `window` is the n of n-step returns. Whatever is added needs the same first axis, of
        length `len(batch.steps.obs)`. `sampler.sample_recent` draws further steps, which belong in
        `batch.visited` or `batch.target`. `sampler.goals` are the `Goals`.

        Every `obs` and `next_obs` of the result is then standardised; `goal_distance` is not.
        """
        return batch

    def fit(self, state: Any, goals: Goals, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        """One update: the new state, with the same shapes and dtypes, and scalar metrics to log.

        `batch` is one update's part of what `extend` returned, standardised, so `batch.steps` is
        `[window, batch_size]`. `key` is a fresh JAX random key.
        """
        return state, {}

    def reward(self, state: Any, goals: Goals, steps: Step) -> Array:
        """The bonus of each step, `[window, batch_size]` or a scalar, under the state from `fit`.

        `steps` are standardised, with continuous actions on the scale [-1, 1]. `steps.reward` is
        the sparse reward: 0 at the goal and -1 elsewhere. The default learner for continuous
        actions has `costs_only` set, which assumes that the total reward is never positive.
        """
        return 0.0


@dataclass(frozen=True)
class AIMReward(IntrinsicReward):
    """AIM's reward: f(s', g) - max f, rescaled, where f is the learned `Potential`."""

    potential: Potential = Potential()
    fit_rate: float = setting(1.0, "Potential updates for each update of the learner.", most=1)
    goal_noise: float = setting(0.0, "Standard deviation of the goal states, in the task's units.")

    def init(self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator) -> Any:
        return self.potential.init(goals, rng)

    def extend(self, sampler: HindsightSampler, batch: Batch, rng: np.random.Generator) -> Batch:
        """Adds recent transitions and, as the target, their successors with the goal achieved."""
        shape = len(batch.steps.obs), self.potential.batch_size
        recent = sampler.sample_recent(rng, shape, self.potential.memory, sampler.share)
        goal_obs = recent.next_obs.copy()
        goal = sampler.goals.desired(goal_obs)
        sampler.goals.achieved(goal_obs)[:] = rng.normal(goal, self.goal_noise)
        return batch._replace(visited=recent, target=recent._replace(obs=goal_obs, next_obs=None))

    def fit(self, state: Any, goals: Goals, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        assert batch.visited is not None
        assert batch.target is not None
        fitted, metrics = self.potential.fit(state, goals, batch.visited, batch.target.obs)
        is_due = jax.random.uniform(key) < self.fit_rate
        return jax.tree.map(partial(jnp.where, is_due), fitted, state), metrics

    def reward(self, state: PotentialState, goals: Goals, steps: Step) -> Array:
        return self.potential.reward(state, goals, steps)


@dataclass(frozen=True)
class L2Reward(IntrinsicReward):
    """-‖achieved(s') - g‖ in the task's units, over the state: the largest distance so far."""

    def init(self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator) -> Array:
        return np.float32(1e-30)

    def extend(self, sampler: HindsightSampler, batch: Batch, rng: np.random.Generator) -> Batch:
        goals, obs = sampler.goals, batch.steps.next_obs
        distance = np.linalg.norm(goals.achieved(obs) - goals.desired(obs), axis=-1)
        return batch._replace(steps=batch.steps._replace(goal_distance=distance))

    def fit(self, state: Array, goals: Goals, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return jnp.maximum(state, batch.steps.goal_distance.max()), {}

    def reward(self, state: Array, goals: Goals, steps: Step) -> Array:
        return -steps.goal_distance / state


@dataclass(frozen=True)
class MCDistanceReward(IntrinsicReward):
    """-d(achieved(s'), g), where d regresses the steps that episodes took between two goals.

    The Monte Carlo targets are divided by the largest in the sample. Otherwise, in long episodes,
    the bonus would swamp the sparse reward.
    """

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    learning_rate: float = setting(1e-3, "Adam's learning rate.")

    def init(
        self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator
    ) -> TrainState[MLP]:
        return TrainState.start(MLP.create(rng, (2 * goals.size, *self.hidden, 1), output_gain=0))

    def extend(self, sampler: HindsightSampler, batch: Batch, rng: np.random.Generator) -> Batch:
        """Adds relabelled steps. Every other one has its two goals swapped, to make d symmetric."""
        goals, shape = sampler.goals, (len(batch.steps.obs), DISTANCE_BATCH_SIZE)
        pairs = sampler.sample_recent(rng, shape, RECENT_STEPS, 1)
        half = pairs.obs[:, ::2]
        goals.desired(half)[:], goals.achieved(half)[:] = np.split(goals.both(half), 2, -1)
        # A step at its goal has distance 0, however long the episode then stayed there.
        distance = np.where(pairs.reward == 0, 0, pairs.goal_distance / pairs.goal_distance.max())
        return batch._replace(visited=pairs._replace(goal_distance=distance))

    def fit(self, state: Any, goals: Goals, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        pairs = batch.visited
        assert pairs is not None

        def loss(network: MLP) -> tuple[Array, Metrics]:
            error = jnp.mean((network(goals.both(pairs.obs))[:, 0] - pairs.goal_distance) ** 2)
            return error, {"distance_loss": error}

        return state.apply_gradients(loss, self.learning_rate)

    def reward(self, state: TrainState[MLP], goals: Goals, steps: Step) -> Array:
        return -jax.nn.relu(state.model(goals.both(steps.next_obs))[..., 0])


class RNDState(NamedTuple):
    predictor: TrainState[MLP]
    target: MLP
    """The fixed random network."""
    error_std: Array
    """A moving average of the standard deviation of a batch's prediction errors."""


@dataclass(frozen=True)
class RNDBonus(IntrinsicReward):
    """Random network distillation (Burda et al. 2019): a bonus for novel states.

    It is `weight` times the mean squared error in predicting a fixed random network's output for
    s', divided by the running standard deviation of that error. The desired goal is masked out.
    """

    hidden: tuple[int, ...] = setting((32, 32), "Widths of the hidden layers.", least=1)
    learning_rate: float = setting(1e-3, "Adam's learning rate.")
    weight: float = setting(0.1, "Weight of the bonus; the sparse reward is -1 per step.")

    def init(self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator) -> RNDState:
        sizes = feature_spec.spaces.observations.size, *self.hidden, self.hidden[-1]
        predictor, target = (MLP.create(rng, sizes) for _ in range(2))
        return RNDState(TrainState.start(predictor), target, np.float32(1))

    def fit(self, state: RNDState, goals: Goals, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        def loss(predictor: MLP) -> tuple[Array, Array]:
            errors = self._errors(predictor, state.target, goals, batch.steps.next_obs[0])
            return errors.mean(), errors.std()

        predictor, std = state.predictor.apply_gradients(loss, self.learning_rate)
        return RNDState(predictor, state.target, 0.99 * state.error_std + 0.01 * std), {}

    def reward(self, state: RNDState, goals: Goals, steps: Step) -> Array:
        errors = self._errors(state.predictor.model, state.target, goals, steps.next_obs)
        return self.weight * errors / (state.error_std + 1e-8)

    def _errors(self, predictor: MLP, target: MLP, goals: Goals, obs: Array) -> Array:
        inputs = obs.clip(-5, 5) * ~np.isin(np.arange(obs.shape[-1]), goals.desired_columns)
        return ((predictor(inputs) - target(inputs)) ** 2).mean(-1)


@dataclass(frozen=True)
class GAILReward(IntrinsicReward):
    """log D(s', g), where D separates relabelled steps from steps with their original goals.

    Relabelled steps do lead to their goals, so they serve as the demonstrations.
    """

    discriminator: Discriminator = Discriminator("s", penalty=0.05)

    def init(self, goals: Goals, feature_spec: FeatureSpec, rng: np.random.Generator) -> Any:
        return self.discriminator.init(feature_spec, rng)

    def extend(self, sampler: HindsightSampler, batch: Batch, rng: np.random.Generator) -> Batch:
        shape = len(batch.steps.obs), self.discriminator.batch_size
        original = sampler.sample_recent(rng, shape, RECENT_STEPS, share=0)
        relabelled = sampler.sample_recent(rng, shape, RECENT_STEPS, share=1)
        return batch._replace(visited=_at_next_obs(original), target=_at_next_obs(relabelled))

    def fit(self, state: Any, goals: Goals, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        assert batch.visited is not None
        assert batch.target is not None
        return self.discriminator.fit(state, batch.visited, batch.target, key)

    def reward(self, state: Any, goals: Goals, steps: Step) -> Array:
        return jax.nn.log_sigmoid(self.discriminator.score(state, _at_next_obs(steps)))


def _at_next_obs(steps: Step) -> Step:
    return steps._replace(obs=steps.next_obs)
