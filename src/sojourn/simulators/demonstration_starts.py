"""Short training episodes, from ordinary resets or from demonstrated states.

The latter is reference state initialisation (Peng et al. 2018).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np

from sojourn.simulators.twin import State, Twin, find_data

MAX_STEPS = 100
"""A short episode is truncated here, since by then its start has little effect."""


class Starts(NamedTuple):
    """An episode is short with probability `share`.

    It then starts at one of the (state, observation) `pairs`, if there are any.
    """

    pairs: Sequence[tuple[State, Any]]
    share: float

    def is_short(self, rng: np.random.Generator) -> bool:
        return rng.random() < self.share

    def draw(self, rng: np.random.Generator) -> tuple[State, Any]:
        return self.pairs[int(rng.integers(len(self.pairs)))]


class DemonstrationStarts(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Applies `Starts`, whose `pairs` need MuJoCo. `NativeSimulator` does so for itself."""

    def __init__(self, env: Any, starts: Starts) -> None:
        super().__init__(env)
        self._starts, self._rng = starts, np.random.default_rng(0)
        self._steps_left = math.inf
        if starts.pairs:
            env.reset(seed=0)
            self._twin = Twin(env, find_data(env, lambda: env.step(env.action_space.sample())))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        is_short = self._starts.is_short(self._rng)
        self._steps_left = MAX_STEPS if is_short else math.inf
        if is_short and self._starts.pairs:
            state, obs = self._starts.draw(self._rng)
            self._twin.set_state(state)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._steps_left -= 1
        return obs, reward, terminated, truncated or self._steps_left == 0, info
