"""Supervised learning of recorded actions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Batch
from sojourn.learners.interface import Tick
from sojourn.networks.actor import Actor
from sojourn.networks.trained import Trained

GENTLE = 0.5
"""An action that spans less than this, of the bounds' 2, is magnified while it is learned."""


class CloningState(NamedTuple):
    actor: Trained[Actor]
    zoom: tuple[Array, Array] | None
    """The centre and span that map the network's output to continuous actions."""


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

    def init(self, spaces: Spaces, rng: np.random.Generator, shown: np.ndarray) -> CloningState:
        """`shown` holds the actions to be cloned."""
        actor = Actor.create(rng, spaces, self.hidden, "tanh", std=0.2, hidden_gain=0.5)
        if spaces.discrete:
            return CloningState(Trained.start(actor), None)
        low, high = shown.min(0), shown.max(0)
        gentle = high - low < GENTLE
        centre, span = np.where(gentle, (low + high) / 2, 0), np.where(gentle, high - low, 1)
        return CloningState(Trained.start(actor), (centre, np.maximum(span, 1e-6)))

    def actor(self, state: CloningState) -> Actor:
        actor = state.actor.model
        if state.zoom is None:
            return actor
        return replace(actor, network=actor.network.rescaled(*state.zoom))

    def update(self, state: CloningState, batch: Batch, tick: Tick) -> tuple[CloningState, Metrics]:
        action = batch.steps.action
        if state.zoom is not None:
            action = (action - state.zoom[0]) / state.zoom[1]

        def loss(actor: Actor) -> tuple[Array, Metrics]:
            error = actor(batch.steps.obs).error(action).mean()
            size = sum((weight**2).sum() for weight in actor.network.weights)
            return error + self.weight_penalty * size, {"cloning_loss": error}

        rate = self.learning_rate * jnp.cos(jnp.pi / 2 * tick.progress) ** 2
        actor, metrics = state.actor.descend(loss, rate)
        return state._replace(actor=actor), metrics
