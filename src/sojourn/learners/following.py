"""Cloning while acting, for methods whose labels keep arriving."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.step import Batch
from sojourn.learners.interface import Replaying
from sojourn.learners.perception import Tick
from sojourn.networks.actor import Actor
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.trained import Trained


class FollowingState(NamedTuple):
    actor: Trained[Actor]


@dataclass(frozen=True)
class Following(Replaying):
    """Clones `batch.shown` if there is one, and otherwise the labels on its own steps."""

    envs: int = setting(16, "Environments that run side by side.", least=1)
    horizon: int = setting(32, "Steps of each environment in a round.", least=1)
    updates_per_step: float = setting(0.25, "Updates for each simulator step.")
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    noise: float = setting(0.2, "Deviation of the exploration noise.", least=1e-8)
    weight_penalty: float = setting(1e-4, "On the squared weights.")

    objectives: ClassVar = ("cloning_loss",)
    clones: ClassVar = True

    def create(self, blueprint: Blueprint, rng: np.random.Generator) -> FollowingState:
        actor = blueprint.actor(rng, self.hidden, "tanh", std=self.noise, hidden_gain=0.5)
        return FollowingState(Trained.start(actor))

    def rate(self, tick: Tick) -> Array:
        return self.learning_rate * (1 - tick.progress)

    def learn(
        self, state: FollowingState, batch: Batch, tick: Tick
    ) -> tuple[FollowingState, Metrics]:
        labelled = batch.shown or batch.steps

        def loss(actor: Actor) -> tuple[Array, Metrics]:
            error = actor(labelled.obs).error(labelled.action).mean()
            return error + self.weight_penalty * actor.network.size, {"cloning_loss": error}

        actor, metrics = state.actor.descend(loss, self.rate(tick))
        return FollowingState(actor), metrics
