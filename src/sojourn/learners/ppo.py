"""Proximal policy optimisation (PPO)."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp

from sojourn.core import register, setting
from sojourn.learners.base import LearnerState, UpdateContext
from sojourn.learners.on_policy import (
    OnPolicyLearner,
    OnPolicyState,
    Targets,
    standardised,
    weighted_mean,
    with_global_state,
)
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.networks import Actor
from sojourn.networks.encoder import Encoder


@register("train", "ppo")
@dataclass(frozen=True)
class PPO(OnPolicyLearner):
    """Proximal policy optimisation; the most steps per second.

        maximise E[min(q A, clip(q, 1 - clip, 1 + clip) A)] + entropy_bonus * H(pi)

    Here q = pi(a | s) / pi_old(a | s), and A comes from generalised advantage estimation. Choose it
    when simulator steps are cheap.

    Source: Schulman et al. 2017.

    Departures: the critic is a separate network, with no value clipping, and predicts standardised
    returns; the epochs stride through one shuffle of the rollout.
    """

    clip: float = setting(0.2, "The probability ratio is clipped to 1 plus or minus this.")
    entropy_bonus: float = setting(0.0, "Weight of the entropy in the objective.")
    _: KW_ONLY  # so that a subclass's own fields keep their positions
    min_noise: float = setting(0.0, "A floor on the standard deviation of continuous actions.")

    encoder_losses: ClassVar = ("policy_loss", "critic_loss")

    def train(
        self, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """Compute the rollout's advantages, and call `learn` on each minibatch of each epoch."""
        steps = batch.steps
        recurrent = state.encoder is not None and state.encoder.model.gru is not None
        span = math.gcd(self.span, len(steps.obs)) if recurrent else 1
        sequences = steps.ended.size // span
        state, carries, _, targets = self.compute_targets(state, steps)

        def to_sequences(field: Array) -> Array:
            """`[time, env]` as `[span, sequence]`."""
            spans = field.reshape(len(field) // span, span, *field.shape[1:]).swapaxes(0, 1)
            return spans.reshape(span, sequences, *field.shape[2:])

        steps = steps._replace(next_obs=None, next_global_state=None)
        rollout = jax.tree.map(to_sequences, (carries, steps, targets))

        def minibatch(state: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
            carries, steps, targets = jax.tree.map(lambda field: field[:, rows], rollout)

            def update(encoder: Encoder | None) -> tuple[LearnerState, Metrics]:
                encoded = encoder.unroll(carries[0], steps)[1] if encoder else steps
                flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (encoded, targets))
                inner, metrics = self.learn(state.inner, flat, context)
                return state._replace(inner=inner), metrics

            return self.with_encoder(state, update, context)

        order = self.minibatches(context.key, sequences, max(self.batch_size // span, 1))
        return jax.lax.scan(minibatch, state, order)

    def learn(
        self, state: OnPolicyState, batch: tuple[Step, Targets], context: UpdateContext
    ) -> tuple[OnPolicyState, Metrics]:
        """One gradient step of the actor and one of the critic, on a `[rows]` minibatch."""
        (steps, targets), rate = batch, self.rate(context)
        advantage = standardised(targets.advantage, steps.weight)
        mean = partial(weighted_mean, weight=steps.weight)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            distribution = actor(steps.obs)
            log_ratio = distribution.log_prob(steps.action) - targets.log_prob
            ratio, entropy = jnp.exp(log_ratio), mean(distribution.entropy())
            unclipped = ratio * advantage
            surrogate = jnp.minimum(unclipped, ratio.clip(1 - self.clip, 1 + self.clip) * advantage)
            metrics = {"kl": mean(ratio - 1 - log_ratio), "entropy": entropy}
            loss = -mean(surrogate) - self.entropy_bonus * entropy
            return loss, metrics | {"policy_loss": loss}

        limits = {"max_norm": self.max_gradient_norm, "epsilon": 1e-5}
        actor, metrics = state.actor.apply_gradients(actor_loss, rate * context.lr_scale, **limits)
        if self.min_noise and actor.model.log_std is not None:
            log_std = jnp.maximum(actor.model.log_std, math.log(self.min_noise))
            actor = actor._replace(model=replace(actor.model, log_std=log_std))
        obs, returns = with_global_state(steps.obs, steps.global_state), targets.standardised_return
        state, critic_metrics = self.fit_critic(state, obs, returns, rate, steps.weight)
        return state._replace(actor=actor), metrics | critic_metrics


@dataclass(frozen=True)
class FinetunePPO(PPO):
    """PPO for a warm start under other dynamics, with more noise than `PPO` would use.

    The actor's rate is 0 for three rounds while the critic learns, and is full after four more.
    """

    noise: float = setting(0.25, "Initial standard deviation of continuous actions.", least=1e-8)

    warm_noise: ClassVar = math.inf

    def lr_scale(self, age: Array) -> Array:
        return jnp.clip((age - 2) / 4, 0, 1)
