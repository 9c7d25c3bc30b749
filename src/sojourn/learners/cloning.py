"""Supervised learning of recorded actions."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Batch
from sojourn.learners.interface import Tick
from sojourn.networks.actor import Actor
from sojourn.networks.trained import Trained


@dataclass(frozen=True)
class Cloning:
    """Regresses on continuous actions, with a Huber loss, and classifies discrete ones."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(128, "Steps in an update.", least=1)
    learning_rate: float = setting(1e-2, "Adam's rate at the start; it falls to zero.")
    weight_penalty: float = setting(
        3e-4, "On the squared weights; it smooths the policy off the data."
    )
    updates: int = setting(12_000, "The fewest updates, unless the budget is smaller.", least=1)
    epochs: int = setting(20, "The fewest passes over the data, likewise.")

    def init(self, spaces: Spaces, rng: np.random.Generator) -> Trained[Actor]:
        return Trained.start(
            Actor.create(rng, spaces, self.hidden, "tanh", std=0.2, hidden_gain=0.5)
        )

    def actor(self, state: Trained[Actor]) -> Actor:
        return state.model

    def update(
        self, state: Trained[Actor], batch: Batch, tick: Tick
    ) -> tuple[Trained[Actor], Metrics]:
        def loss(actor: Actor) -> tuple[Array, Metrics]:
            error = actor(batch.steps.obs).error(batch.steps.action).mean()
            size = sum((weight**2).sum() for weight in actor.network.weights)
            return error + self.weight_penalty * size, {"cloning_loss": error}

        return state.descend(loss, self.learning_rate * jnp.cos(jnp.pi / 2 * tick.progress) ** 2)
