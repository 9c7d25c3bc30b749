"""Proximal policy optimisation."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.step import Batch, Step
from sojourn.learners.interface import WARM_NOISE, Interactive
from sojourn.learners.perception import LearnerState, Tick
from sojourn.maths.moments import Moments
from sojourn.maths.returns import advantages
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.encoder import Encoder
from sojourn.networks.mlp import MLP
from sojourn.networks.trained import Trained


class PPOState(NamedTuple):
    actor: Trained[Actor]
    critic: Trained[MLP]
    returns: Moments
    """The critic predicts standardised returns, so the reward's units do not matter."""


class Sample(NamedTuple):
    """What a rollout says of each step, besides the step itself."""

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

    objectives: ClassVar = ("policy_loss", "critic_loss")

    def create(self, blueprint: Blueprint, rng: np.random.Generator) -> PPOState:
        gain, std = math.sqrt(2), min(self.noise, WARM_NOISE) if blueprint.start else self.noise
        actor = blueprint.actor(rng, self.hidden, "tanh", std=std, hidden_gain=gain)
        critic = MLP.create(rng, (blueprint.features, *self.hidden, 1), "tanh", hidden_gain=gain)
        return PPOState(Trained.start(actor), Trained.start(critic), Moments.of(np.zeros(1)))

    def sequences(self, blueprint: Blueprint) -> int:
        return blueprint.envs or self.envs

    def rate(self, tick: Tick) -> Array:
        return self.learning_rate * (1 - tick.progress)

    def pace(self, age: Array) -> Array:
        """The critic learns first, and then the policy follows it slowly."""
        return 0.2 * jnp.clip((age - 5) / 10, 0, 1)

    def train(self, state: LearnerState, batch: Batch, tick: Tick) -> tuple[LearnerState, Metrics]:
        """Rollouts follow one another, so the carry that one leaves is where the next began."""
        steps = seen = batch.steps
        before, span = None, 1
        if state.encoder is not None:
            assert state.carries is not None
            span = math.gcd(self.span, len(steps.obs)) if state.encoder.model.gru else 1
            after, seen = state.encoder.model.unroll(state.carries[0], steps)
            before = jnp.concatenate([state.carries[:1], after[:-1]])
            state = state._replace(carries=state.carries.at[0].set(after[-1]))
        core, sample = self._appraise(state.core, seen)

        def in_spans(field: Array) -> Array:
            """`[time, env]` as `[span, sequence]`."""
            spans = field.reshape(len(field) // span, span, *field.shape[1:]).swapaxes(0, 1)
            return spans.reshape(span, steps.ended.size // span, *field.shape[2:])

        table = jax.tree.map(in_spans, (before, steps._replace(next_obs=None), sample))

        def minibatch(state: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
            before, steps, sample = jax.tree.map(lambda field: field[:, rows], table)

            def attempt(encoder: Encoder | None) -> tuple[LearnerState, Metrics]:
                seen = encoder.unroll(before[0], steps)[1] if encoder else steps
                flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (seen, sample))
                core, metrics = self.learn(state.core, flat, tick)
                return state._replace(core=core), metrics

            return self.with_encoder(state, attempt, tick)

        order = self._minibatches(
            tick.key, steps.ended.size // span, max(self.batch_size // span, 1)
        )
        return jax.lax.scan(minibatch, state._replace(core=core), order)

    def _appraise(self, state: PPOState, steps: Step) -> tuple[PPOState, Sample]:
        value, next_value = (
            state.returns.mean + state.returns.deviation * state.critic.model(obs)[..., 0]
            for obs in (steps.obs, steps.next_obs)
        )
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda)
        returns = state.returns.merged((value + advantage).ravel())
        log_prob = state.actor.model(steps.obs).log_prob(steps.action)
        sample = Sample(log_prob, advantage, returns.scaler()(value + advantage))
        return state._replace(returns=returns), sample

    def _minibatches(self, key: Array, rows: int, size: int) -> Array:
        """Row numbers, `[minibatch, row]`, that pass over the rollout once in each epoch.

        Each epoch strides through one shuffle by its own step. XLA sorts slowly on a CPU, and a
        fresh shuffle for each epoch would cost a fifth of the update.
        """
        size = min(size, rows)
        coprime = [step for step in range(1, rows + 1) if math.gcd(step, rows) == 1]
        strides = np.resize(coprime, self.epochs)[:, None] * np.arange(rows) % rows
        return jax.random.permutation(key, rows)[
            strides[:, : rows // size * size].reshape(-1, size)
        ]

    def learn(
        self, state: PPOState, batch: tuple[Step, Sample], tick: Tick
    ) -> tuple[PPOState, Metrics]:
        (steps, sample), rate = batch, self.rate(tick)
        advantage = (sample.advantage - sample.advantage.mean()) / (sample.advantage.std() + 1e-8)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            choice = actor(steps.obs)
            log_ratio = choice.log_prob(steps.action) - sample.log_prob
            ratio, entropy = jnp.exp(log_ratio), choice.entropy().mean()
            gain = jnp.minimum(
                ratio * advantage, ratio.clip(1 - self.clip, 1 + self.clip) * advantage
            )
            metrics = {"kl": jnp.mean(ratio - 1 - log_ratio), "entropy": entropy}
            loss = -gain.mean() - self.entropy_bonus * entropy
            return loss, metrics | {"policy_loss": loss}

        def critic_loss(critic: MLP) -> tuple[Array, Metrics]:
            error = jnp.mean((critic(steps.obs)[:, 0] - sample.standard_return) ** 2)
            return error, {"critic_loss": error}

        limits = {"max_norm": self.max_gradient_norm, "epsilon": 1e-5}
        actor, acting = state.actor.descend(actor_loss, rate * tick.pace, **limits)
        critic, valuing = state.critic.descend(critic_loss, rate, **limits)
        return PPOState(actor, critic, state.returns), acting | valuing
