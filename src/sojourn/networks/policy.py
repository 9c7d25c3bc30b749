"""A policy as it is deployed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.spaces import Spaces
from sojourn.maths.distributions import Distribution
from sojourn.maths.moments import Scaler
from sojourn.networks.actor import Actor


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Raw observations in, actions in the task's units out.

    It holds NumPy arrays, so acting compiles nothing and never waits for a running update.
    """

    scaler: Scaler
    actor: Actor

    @property
    def spaces(self) -> Spaces:
        return self.actor.spaces

    def reset(self) -> None:
        """Call at the start of each episode. A policy without memory has nothing to clear."""

    def __call__(self, observation: Any) -> Any:
        """The deterministic action for one observation, or one for each of a batch."""
        obs = self.spaces.observations.encode(observation)
        if not np.isfinite(obs).all():
            raise InputError("The observation holds NaN or infinity, so it has no action.")
        action = self.spaces.actions.to_task(self.distribution(obs).mode())
        return int(action) if self.spaces.discrete and action.ndim == 0 else action

    def distribution(self, obs: np.ndarray) -> Distribution:
        """Over actions on the networks' scale, for encoded observations."""
        return self.actor(self.scaler(obs.astype(np.float32)))

    def __repr__(self) -> str:
        return f"Policy({self.spaces})"
