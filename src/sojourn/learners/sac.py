"""Soft actor-critic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Batch
from sojourn.learners.critics import Critics, Penalty, Twins, q_values
from sojourn.learners.interface import WARM_NOISE, OffPolicy, Valuing
from sojourn.learners.perception import Tick
from sojourn.maths.returns import Backup, n_step
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.trained import Trained

Prior = Callable[[Array, Array], Array]
"""A fixed part of the value of each observation and action. The critics learn the rest."""


class SACState(NamedTuple):
    actor: Trained[Actor]
    critics: Critics
    log_temperature: Trained[Array]

    @property
    def temperature(self) -> Array:
        return jnp.exp(self.log_temperature.model)


def tempered(
    log_temperature: Trained[Array], entropy: Array, spaces: Spaces, rate: Array, most: Array = None
) -> Any:
    """One step towards the temperature at which the policy has the entropy that it should.

    For discrete actions, that is half of the `most` that the legal ones allow.
    """
    surplus = entropy - (0.5 * most if spaces.discrete else -spaces.actions.size)
    return log_temperature.descend(lambda log: (log * surplus, ()), rate)[0]


@dataclass(frozen=True)
class Soft(Valuing):
    """SAC's update, wherever its steps come from."""

    temperature: float = setting(0.2, "The entropy bonus to start from.", least=1e-8)

    values_entropy: ClassVar[bool] = True
    """Whether the entropy to come is part of a value."""

    def create(self, blueprint: Blueprint, rng: np.random.Generator) -> Any:
        return SACState(
            Trained.start(blueprint.actor(rng, self.hidden, "relu", "squashed", WARM_NOISE)),
            Critics.create(blueprint, rng, self.hidden, self.layer_norm),
            Trained.start(np.array(math.log(self.temperature), np.float32)),
        )

    def learn(self, state: Any, batch: Batch, tick: Tick) -> tuple[Any, Metrics]:
        return self.step(state, n_step(batch.steps, self.gamma), tick)

    def step(
        self,
        state: SACState,
        backup: Backup,
        tick: Tick,
        penalty: Penalty | None = None,
        prior: Prior | None = None,
    ) -> tuple[SACState, Metrics]:
        rate, temperature, spaces = self.learning_rate, state.temperature, state.actor.model.spaces
        next_noise, noise = jax.random.normal(tick.key, (2, len(backup.obs), spaces.actions.size))

        value, entropy = _outlook(
            state.actor.model, state.critics.target, backup.next_obs, next_noise, prior
        )
        value += temperature * entropy * self.values_entropy
        if prior is not None:
            backup = backup._replace(reward=backup.reward - prior(backup.obs, backup.action))
        critics, metrics = state.critics.fit(backup, value, rate, self.tau, penalty)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            value, entropy = _outlook(actor, critics.online, backup.obs, noise, prior)
            loss = self.actor_loss(value + temperature * entropy, actor, backup.obs, tick)
            return loss, {"entropy": entropy.mean()}

        actor, found = state.actor.descend(actor_loss, rate * tick.pace)
        most = actor.model.uniform(backup.obs).entropy().mean() if spaces.discrete else None
        log_temperature = tempered(state.log_temperature, found["entropy"], spaces, rate, most)
        metrics |= found | {"temperature": temperature}
        return SACState(actor, critics, log_temperature), metrics


@dataclass(frozen=True)
class SAC(OffPolicy, Soft):
    """Maximises E[Q(s, a)] + temperature * entropy, tuning the temperature (Haarnoja et al. 2018).

    Discrete actions are summed over instead of sampled. The defaults are narrower than the
    paper's, with normalised critics, which learns as much for a quarter of the arithmetic.
    """

    noise: float = setting(0.0, "Deviation of exploration noise on top of the policy's own.")

    @property
    def added_noise(self) -> float:
        return self.noise


def _outlook(
    actor: Actor, twins: Twins, obs: Array, noise: Array, prior: Prior | None
) -> tuple[Array, Array]:
    """The actor's expected value, by the lower twin, and its entropy, at each observation."""
    choice = actor(obs)
    if actor.spaces.discrete:
        return choice.least_mean(q_values(twins, obs)), choice.entropy()
    action, log_prob = choice.sample_and_log_prob(noise)
    return q_values(twins, obs, action).min(0) + (prior(obs, action) if prior else 0), -log_prob
