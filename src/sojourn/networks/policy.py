"""A policy as it is deployed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError
from sojourn.core.spaces import Columns, Spaces
from sojourn.maths.moments import Scaler
from sojourn.networks.actor import Actor


@dataclass(eq=False, repr=False)
class Policy:
    """Raw observations in, actions in the task's units out.

    It holds NumPy arrays, so acting compiles nothing and never waits for a running update.
    Only calling it changes it. The other methods take and give its memory: a vector for each
    episode, which is zero at the start.
    """

    scaler: Scaler
    actor: Actor
    columns: Columns = field(default_factory=Columns)
    _memory: np.ndarray | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        actor = self.actor
        self._carry_size = actor.encoder.carry_size if actor.encoder else 0
        planned = (actor.chunk - 1) * actor.spaces.actions.size
        self.memory_size = self._carry_size + planned + bool(planned)

    @property
    def spaces(self) -> Spaces:
        return self.actor.spaces

    def reset(self, which: Any = None) -> None:
        """Call at the start of each episode. For a batch, `which` picks those that restart."""
        if which is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[which] = 0

    def __call__(self, observation: Any) -> Any:
        """The deterministic action for one observation, or one for each of a batch."""
        if self.columns.obs and isinstance(observation, Mapping):
            observation = self._from_columns(observation)
        obs = self.spaces.observations.encode(observation)
        if not np.isfinite(obs).all():
            raise InputError("The observation holds NaN or infinity, so it has no action.")
        if self._memory is None or not self.memory_size:
            self._memory = self.blank_memory(*obs.shape[:-1])
        elif self._memory.shape[:-1] != obs.shape[:-1]:
            raise InputError("This policy has memory, so call reset() before the batch changes.")
        self._memory, unit = self.act(self._memory, obs)
        action = self.spaces.actions.to_task(unit)
        return int(action) if self.spaces.discrete and action.ndim == 0 else action

    def blank_memory(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.memory_size), np.float32)

    def perceive(self, carry: Array, obs: Array) -> tuple[Array, Array]:
        """The actor's features, for encoded observations."""
        obs = self.scaler(obs.astype(np.float32))
        return self.actor.encoder(carry, obs) if self.actor.encoder else (carry, obs)

    def act(self, memory: Array, obs: Array) -> tuple[Array, Array]:
        """The deterministic action on the networks' scale, for encoded observations."""
        if self.actor.chunk == 1:
            memory, features = self.perceive(memory, obs)
            return memory, self.actor.mode(features)
        # After the carry come the number of actions still planned, and those actions.
        xp, cut, size = namespace(obs), self._carry_size, self.spaces.actions.size
        carry, features = self.perceive(memory[..., :cut], obs)
        left, planned = memory[..., cut : cut + 1], memory[..., cut + 1 :]
        plan, spent = xp.concatenate([planned, planned[..., -size:]], axis=-1), left == 0
        if xp is not np or spent.any():
            plan = xp.where(spent, self.actor.mode(features), plan)
        left = left - 1 + self.actor.chunk * spent.astype(np.float32)
        return xp.concatenate([carry, left, plan[..., size:]], axis=-1), plan[..., :size]

    def _from_columns(self, row: Mapping[str, Any]) -> np.ndarray:
        try:
            return np.array([row[name] for name in self.columns.obs], float).T
        except KeyError as error:
            raise InputError(f"The observation has no column {error}.") from None

    def __repr__(self) -> str:
        return f"Policy({self.spaces})"
