"""What a learner is, and the two rhythms in which one gathers experience."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.errors import InputError
from sojourn.core.settings import discount, setting
from sojourn.core.spaces import ContinuousActions, Spaces
from sojourn.core.step import Batch
from sojourn.data.buffer import Buffer
from sojourn.data.sources import Replay, Rollout, Source
from sojourn.networks.actor import Actor


class Tick(NamedTuple):
    """What changes from one update to the next, besides the batch."""

    key: Array
    progress: Array
    """The share of the budget spent, from 0 to 1."""


class Learner(Protocol):
    """Frozen settings with pure functions. All that changes is in the state, a pytree.

    Observations arrive standardised.
    """

    def actor(self, state: Any) -> Actor: ...

    def update(self, state: Any, batch: Batch, tick: Tick) -> tuple[Any, Metrics]: ...


@dataclass(frozen=True)
class Interactive(ABC):
    """A learner that acts in a simulator: `horizon` steps of `envs` environments in each round."""

    envs: int = setting(16, "Environments that run side by side.", least=1)
    horizon: int = setting(128, "Steps of each environment in a round.", least=1)
    gamma: float = discount(0.99)

    overlaps: ClassVar[bool] = False
    """Whether the next round may be collected, with the earlier policy, while this one trains."""

    def check(self, spaces: Spaces) -> None:
        """Refuse spaces that this learner cannot work in."""
        return

    def random_steps(self) -> int:
        return 0

    def source(self, envs: int) -> Source:
        return Rollout()

    @abstractmethod
    def init(self, spaces: Spaces, rng: np.random.Generator) -> Any: ...

    def actor(self, state: Any) -> Actor:
        return state.actor.model

    @abstractmethod
    def update(self, state: Any, batch: Batch, tick: Tick) -> tuple[Any, Metrics]: ...


@dataclass(frozen=True)
class OffPolicy(Interactive):
    """Learns from replayed steps, with twin critics."""

    envs: int = setting(8, "Environments that run side by side.", least=1)
    horizon: int = setting(8, "Steps of each environment in a round.", least=1)
    updates_per_step: float = setting(1.0, "Updates for each simulator step.")
    batch_size: int = setting(128, "Replayed steps in an update.", least=1)
    capacity: int = setting(1_000_000, "Steps that the replay buffer holds.", least=1)
    warmup: int = setting(2000, "Steps of random actions before the first update.")
    n_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=100)
    hidden: tuple[int, ...] = setting((128, 128), "Widths of the hidden layers.", least=1)
    layer_norm: bool = setting(True, "Normalise the critics' hidden layers.")
    learning_rate: float = setting(1e-3, "Adam's rate.")
    tau: float = setting(0.005, "How fast target networks follow.", most=1)

    overlaps: ClassVar[bool] = True

    def check(self, spaces: Spaces) -> None:
        if isinstance(spaces.actions, ContinuousActions) and not spaces.actions.bounded:
            raise InputError(
                f"This method needs bounded actions, but they are {spaces.actions}. Bound them in "
                "the environment, or use a method built on PPO. "
                "`imitate` also takes --action-bounds."
            )

    def random_steps(self) -> int:
        return self.warmup

    def source(self, envs: int) -> Source:
        updates = max(round(self.updates_per_step * envs * self.horizon), 1)
        return Replay(Buffer(self.capacity), updates, self.batch_size, self.n_step)
