"""Ordinary Gymnasium environments, stepped in turn in this process."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from sojourn.core.observations import Observations
from sojourn.simulators.interface import Outcome, reported_success


class SerialSimulator:
    def __init__(
        self,
        make: Callable[[], gymnasium.Env[Any, Any]],
        observations: Observations,
        size: int,
        step_cap: int,
    ) -> None:
        self.size = size
        self._envs = [make() for _ in range(size)]
        self._encode = observations.encode
        self._width = observations.size
        self._step_cap = step_cap
        self._elapsed = np.zeros(size, int)

    def reset(self, seed: int) -> np.ndarray:
        self._elapsed[:] = 0
        starts = (env.reset(seed=seed + index)[0] for index, env in enumerate(self._envs))
        return np.stack([self._encode(start) for start in starts])

    def step(self, actions: Any) -> Outcome:
        next_obs = np.empty((self.size, self._width))
        reward, success = np.empty((2, self.size))
        terminated, truncated = np.empty((2, self.size), bool)
        for i, env in enumerate(self._envs):
            raw, paid, terminated[i], truncated[i], info = env.step(actions[i])
            next_obs[i] = self._encode(raw)
            reward[i : i + 1], success[i : i + 1] = paid, reported_success(info)
        self._elapsed += 1
        truncated |= self._elapsed >= self._step_cap
        obs = next_obs.copy()
        for index in np.flatnonzero(terminated | truncated):
            obs[index] = self._encode(self._envs[index].reset()[0])
            self._elapsed[index] = 0
        real = np.ones(self.size, bool)
        return Outcome(next_obs, reward, terminated, truncated, obs, success, real)

    def close(self) -> None:
        for env in self._envs:
            env.close()
