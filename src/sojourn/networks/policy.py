"""A policy as it is deployed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError
from sojourn.core.observations import MASK, SEEN, flat_mask
from sojourn.core.spaces import Columns, DiscreteActions, Spaces
from sojourn.maths.distributions import choice_among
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

    def __call__(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The deterministic action for one observation, or one for each of a batch.

        Pass the environment's `info` where that holds the `action_mask`.
        """
        layout = self.spaces.observations
        if layout.reads_info:
            observation, info = with_its_mask(observation, info)
        obs = layout.encode(layout.by_name(observation, self.columns.obs), info)
        if not np.isfinite(obs).all():
            raise InputError("The observation holds NaN or infinity, so it has no action.")
        if self._memory is None or not self.memory_size:
            self._memory = self.blank_memory(*obs.shape[:-1])
        elif self._memory.shape[:-1] != obs.shape[:-1]:
            raise InputError("This policy has memory, so call reset() before the batch changes.")
        if info and MASK in info and self.spaces.discrete and not self.actor.masked:
            self._memory, unit = self._act_within(info[MASK], self._memory, obs)
        else:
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

    def _act_within(self, mask: Any, memory: Array, obs: Array) -> tuple[Array, Array]:
        """For a policy that learned without masks."""
        actions = self.spaces.actions
        assert isinstance(actions, DiscreteActions)
        legal = flat_mask(mask, obs.shape[:-1])
        if legal.shape[-1] not in actions.mask_sizes:
            raise InputError(
                f"`{MASK}` has {legal.shape[-1]} entries, but the policy's actions are {actions}. "
                "Learn it with this task as --env."
            )
        memory, features = self.perceive(memory, obs)
        return memory, choice_among(actions, self.actor.network(features), 1 - legal).mode()

    def __repr__(self) -> str:
        return f"Policy({self.spaces})"


def with_its_mask(
    observation: Any, info: Mapping[str, Any] | None
) -> tuple[Any, Mapping[str, Any]]:
    """For a policy that needs a mask from `info`. As for teams, the two may come as one dict."""
    if isinstance(observation, Mapping) and MASK in observation:
        wrapped = observation.keys() == {SEEN, MASK}
        return observation[SEEN] if wrapped else observation, {MASK: observation[MASK]}
    if not info or MASK not in info:
        raise InputError(
            f"This policy needs the legal actions, which its task gives as info[{MASK!r}]. "
            "Call it as policy(observation, info)."
        )
    return observation, info
