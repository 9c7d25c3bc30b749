"""Proximal policy optimisation."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Batch
from sojourn.learners.interface import Interactive, Tick
from sojourn.maths.moments import Moments
from sojourn.maths.returns import advantages
from sojourn.networks.actor import Actor
from sojourn.networks.mlp import MLP
from sojourn.networks.trained import Trained


class PPOState(NamedTuple):
    actor: Trained[Actor]
    critic: Trained[MLP]
    returns: Moments
    """The critic predicts standardised returns, so the reward's units do not matter."""


class Sample(NamedTuple):
    obs: Array
    action: Array
    log_prob: Array
    advantage: Array
    standard_return: Array


@dataclass(frozen=True)
class PPO(Interactive):
    """Maximises min(q A, clip(q) A), with q the ratio of new to old probability.

    From Schulman et al. 2017. The critic has a network of its own and no clipping.
    """

    epochs: int = setting(10, "Passes over each rollout.", least=1)
    batch_size: int = setting(256, "Steps in a minibatch.", least=2)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    learning_rate: float = setting(6e-4, "Adam's rate at the start; it falls to zero.")
    gae_lambda: float = setting(0.95, "Trades bias for variance in advantages.", most=1)
    clip: float = setting(0.2, "How far the probability ratio may move.")
    entropy_bonus: float = setting(0.0, "Weight of the entropy in the objective.")
    max_gradient_norm: float = setting(0.5, "Where gradients are clipped.", least=1e-8)
    noise: float = setting(0.6, "Deviation of continuous actions at the start.", least=1e-8)

    def init(self, spaces: Spaces, rng: np.random.Generator) -> PPOState:
        gain = math.sqrt(2)
        actor = Actor.create(rng, spaces, self.hidden, "tanh", std=self.noise, hidden_gain=gain)
        critic = MLP.create(
            rng, (spaces.observations.size, *self.hidden, 1), "tanh", hidden_gain=gain
        )
        return PPOState(Trained.start(actor), Trained.start(critic), Moments.of(np.zeros(1)))

    def update(self, state: PPOState, batch: Batch, tick: Tick) -> tuple[PPOState, Metrics]:
        steps = batch.steps
        value, next_value = (
            state.returns.mean + state.returns.deviation * state.critic.model(obs)[..., 0]
            for obs in (steps.obs, steps.next_obs)
        )
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda)
        returns = state.returns.merged((value + advantage).ravel())
        log_prob = state.actor.model(steps.obs).log_prob(steps.action)
        samples = Sample(
            steps.obs, steps.action, log_prob, advantage, returns.scaler()(value + advantage)
        )
        samples = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), samples)
        rate = self.learning_rate * (1 - tick.progress)

        def minibatch(state: PPOState, rows: Array) -> tuple[PPOState, Metrics]:
            return self._descend(state, jax.tree.map(lambda field: field[rows], samples), rate)

        order = self._minibatches(tick.key, value.size)
        return jax.lax.scan(minibatch, state._replace(returns=returns), order)

    def _minibatches(self, key: Array, rows: int) -> Array:
        """Row numbers, `[minibatch, row]`, that pass over the rollout once in each epoch.

        Each epoch strides through one shuffle by its own step. XLA sorts slowly on a CPU, and a
        fresh shuffle for each epoch would cost a fifth of the update.
        """
        size = min(self.batch_size, rows)
        coprime = [step for step in range(1, rows + 1) if math.gcd(step, rows) == 1]
        strides = np.resize(coprime, self.epochs)[:, None] * np.arange(rows) % rows
        return jax.random.permutation(key, rows)[
            strides[:, : rows // size * size].reshape(-1, size)
        ]

    def _descend(self, state: PPOState, sample: Sample, rate: Array) -> tuple[PPOState, Metrics]:
        advantage = (sample.advantage - sample.advantage.mean()) / (sample.advantage.std() + 1e-8)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            choice = actor(sample.obs)
            log_ratio = choice.log_prob(sample.action) - sample.log_prob
            ratio, entropy = jnp.exp(log_ratio), choice.entropy().mean()
            gain = jnp.minimum(
                ratio * advantage, ratio.clip(1 - self.clip, 1 + self.clip) * advantage
            )
            metrics = {"kl": jnp.mean(ratio - 1 - log_ratio), "entropy": entropy}
            return -gain.mean() - self.entropy_bonus * entropy, metrics

        def critic_loss(critic: MLP) -> tuple[Array, Metrics]:
            error = jnp.mean((critic(sample.obs)[:, 0] - sample.standard_return) ** 2)
            return error, {"critic_loss": error}

        limits = {"max_norm": self.max_gradient_norm, "epsilon": 1e-5}
        actor, acting = state.actor.descend(actor_loss, rate, **limits)
        critic, valuing = state.critic.descend(critic_loss, rate, **limits)
        return PPOState(actor, critic, state.returns), acting | valuing
