"""Ordinary Gymnasium environments, stepped in turn in this process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.core.observations import Observations
from sojourn.simulators.copies import Copies
from sojourn.simulators.deadline import check_deadline
from sojourn.simulators.failures import check_finite, checked_reset, failing_in, step_failure
from sojourn.simulators.interface import Outcome, reported_success


class SerialSimulator:
    def __init__(
        self,
        make: Callable[[], Any],
        observations: Observations,
        size: int,
        step_cap: int,
        uses_reward: bool = True,
    ) -> None:
        self.size = size
        self._envs = Copies(make)
        self._encode = observations.encode
        self._width = observations.size
        self._step_cap, self._uses_reward = step_cap, uses_reward
        self._elapsed = np.zeros(size, int)
        self._no_success, self._all_real = np.full(size, np.nan), np.ones(size, bool)

    def reset(self, seed: int) -> np.ndarray:
        obs = np.empty((self.size, self._width))
        for index in range(self.size):
            self._restart(obs, index, seed=seed + index)
        check_finite(self._elapsed, obs)
        return obs

    def step(self, actions: Any) -> Outcome:
        actions = np.array(actions)  # a copy, since an environment may change it in place
        next_obs = np.empty((self.size, self._width))
        reward, success = np.empty(self.size), self._no_success.copy()
        terminated, truncated = np.empty(self.size, bool), np.empty(self.size, bool)
        self._elapsed += 1
        for i, env in enumerate(self._envs.made):
            check_deadline()
            try:
                raw, paid, terminated[i], truncated[i], info = env.step(actions[i])
                next_obs[i] = self._encode(raw, info)
                if isinstance(paid, float):
                    reward[i] = paid
                else:  # slower, but it also takes an array of one number
                    reward[i : i + 1] = paid
                if info:
                    success[i : i + 1] = reported_success(info)
            except Exception as error:
                raise step_failure(error, self._elapsed[i]) from error
        check_finite(self._elapsed, next_obs, reward if self._uses_reward else None)
        truncated |= self._elapsed >= self._step_cap
        obs = next_obs.copy()
        if ended := (terminated | truncated).nonzero()[0].tolist():
            for index in ended:
                self._restart(obs, index)
            check_finite(self._elapsed, obs)
        return Outcome(next_obs, reward, terminated, truncated, obs, success, self._all_real)

    def close(self) -> None:
        self._envs.close()

    def _restart(self, obs: np.ndarray, index: int, **arguments: Any) -> None:
        check_deadline()
        raw, info = checked_reset(self._envs.get(index), **arguments)
        with failing_in("reset"):
            obs[index], self._elapsed[index] = self._encode(raw, info), 0
