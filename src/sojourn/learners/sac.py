"""Soft actor-critic."""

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
from sojourn.learners.critics import Critics, Twins, q_values
from sojourn.learners.interface import WARM_NOISE, OffPolicy
from sojourn.learners.perception import Tick
from sojourn.maths.returns import n_step
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.trained import Trained


class SACState(NamedTuple):
    actor: Trained[Actor]
    critics: Critics
    log_temperature: Trained[Array]


@dataclass(frozen=True)
class SAC(OffPolicy):
    """Maximises E[Q(s, a)] + temperature * entropy, tuning the temperature (Haarnoja et al. 2018).

    Discrete actions are summed over instead of sampled. The defaults are narrower than the
    paper's, with normalised critics, which learns as much for a quarter of the arithmetic.
    """

    temperature: float = setting(0.2, "The entropy bonus to start from.", least=1e-8)
    noise: float = setting(0.0, "Deviation of exploration noise on top of the policy's own.")

    @property
    def added_noise(self) -> float:
        return self.noise

    def create(self, blueprint: Blueprint, rng: np.random.Generator) -> SACState:
        return SACState(
            Trained.start(blueprint.actor(rng, self.hidden, "relu", "squashed", WARM_NOISE)),
            Critics.create(blueprint, rng, self.hidden, self.layer_norm),
            Trained.start(np.array(math.log(self.temperature), np.float32)),
        )

    def learn(self, state: SACState, batch: Batch, tick: Tick) -> tuple[SACState, Metrics]:
        backup, rate = n_step(batch.steps, self.gamma), self.learning_rate
        spaces = state.actor.model.spaces
        temperature = jnp.exp(state.log_temperature.model)
        next_noise, noise = jax.random.normal(tick.key, (2, len(backup.obs), spaces.actions.size))

        value, entropy = _outlook(
            state.actor.model, state.critics.target, backup.next_obs, next_noise
        )
        critics, metrics = state.critics.fit(backup, value + temperature * entropy, rate, self.tau)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            value, entropy = _outlook(actor, critics.online, backup.obs, noise)
            loss = self.actor_loss(value + temperature * entropy, actor, backup.obs, tick)
            return loss, {"entropy": entropy.mean()}

        actor, found = state.actor.descend(actor_loss, rate * tick.pace)
        surplus = found["entropy"] - _target_entropy(spaces)
        log_temperature, _ = state.log_temperature.descend(lambda log: (log * surplus, ()), rate)
        metrics |= found | {"temperature": temperature}
        return SACState(actor, critics, log_temperature), metrics


def _outlook(actor: Actor, twins: Twins, obs: Array, noise: Array) -> tuple[Array, Array]:
    """The actor's expected value, by the lower twin, and its entropy, at each observation."""
    choice = actor(obs)
    if actor.spaces.discrete:
        return (choice.probs * q_values(twins, obs).min(0)).sum(-1), choice.entropy()
    action, log_prob = choice.sample_and_log_prob(noise)
    return q_values(twins, obs, action).min(0), -log_prob


def _target_entropy(spaces: Spaces) -> float:
    size = spaces.actions.size
    return 0.5 * math.log(size) if spaces.discrete else -size
