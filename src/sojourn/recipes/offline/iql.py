"""Implicit Q-learning: values that never ask about an action which the log lacks."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.step import Batch
from sojourn.learners.critics import Critics, q_values
from sojourn.learners.perception import Tick
from sojourn.maths.returns import Backup, n_step
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.mlp import MLP
from sojourn.networks.trained import Trained
from sojourn.recipes.offline.problem import Offline

MOST_WEIGHT = 100.0


class IQLState(NamedTuple):
    actor: Trained[Actor]
    critics: Critics
    value: Trained[MLP]


@dataclass(frozen=True)
class IQL(Offline):
    """V is an upper expectile of Q over the logged actions, and Q regresses on r + gamma V(s').

    The actor clones with weights exp(beta (Q - V)) (Kostrikov et al. 2022).
    """

    expectile: float = setting(0.7, "0.5 values the logged behaviour, and 1 its best.", most=1)
    beta: float = setting(3.0, "How sharply better actions are preferred.")

    takes_choices: ClassVar = True

    def create(self, blueprint: Blueprint, rng: np.random.Generator) -> Any:
        sizes = (blueprint.features, *self.hidden, 1)
        return IQLState(
            Trained.start(blueprint.actor(rng, self.hidden, "relu", "gaussian", 0.5)),
            Critics.create(blueprint, rng, self.hidden, self.layer_norm),
            Trained.start(MLP.create(rng, sizes, layer_norm=self.layer_norm)),
        )

    def learn(self, state: Any, batch: Batch, tick: Tick) -> tuple[Any, Metrics]:
        backup = n_step(batch.steps, self.gamma)
        state, advantage, metrics = self.evaluate(state, backup, self.learning_rate)
        weight = jnp.exp(jnp.minimum(self.beta * advantage, np.log(MOST_WEIGHT)))
        actor, _ = state.actor.descend(
            lambda actor: (-jnp.mean(weight * actor(backup.obs).log_prob(backup.action)), ()),
            self.learning_rate * tick.pace,
        )
        return state._replace(actor=actor), metrics

    def evaluate(self, state: Any, backup: Backup, rate: Array) -> tuple[Any, Array, Metrics]:
        """One step of the values. Also gives each logged action's advantage."""
        logged = q_values(state.critics.target, backup.obs, backup.action).min(0)

        def loss(value: MLP) -> tuple[Array, Array]:
            advantage = logged - value(backup.obs)[:, 0]
            return jnp.mean(abs(self.expectile - (advantage < 0)) * advantage**2), advantage

        value, advantage = state.value.descend(loss, rate)
        next_value = value.model(backup.next_obs)[:, 0]
        critics, metrics = state.critics.fit(backup, next_value, rate, self.tau)
        return (
            state._replace(critics=critics, value=value),
            jax.lax.stop_gradient(advantage),
            metrics,
        )
