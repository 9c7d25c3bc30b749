"""A user's own Gymnasium vector environment, in any autoreset style."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from sojourn.core.observations import Observations
from sojourn.simulators.interface import Outcome, reported_success


class VectorSimulator:
    def __init__(
        self, envs: VectorEnv[Any, Any, Any], observations: Observations, step_cap: int
    ) -> None:
        self.size = envs.num_envs
        self._envs = envs
        self._encode = observations.encode
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._step_cap = step_cap

    def reset(self, seed: int | None) -> np.ndarray:
        self._elapsed = np.zeros(self.size, int)
        self._real = np.ones(self.size, bool)
        return self._encode(self._envs.reset(seed=seed)[0])

    def step(self, actions: Any) -> Outcome:
        raw, reward, terminated, truncated, info = self._envs.step(np.asarray(actions))
        # Copies, since a vector environment may reuse its arrays.
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        obs, real, ended = self._encode(raw), self._real, terminated | truncated
        next_obs = obs.copy()
        success = np.full(self.size, reported_success(info), float)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._real = ~ended
        elif self._mode is AutoresetMode.SAME_STEP:
            np.copyto(success, reported_success(info.get("final_info", {})), "unsafe", ended)
            for index in np.flatnonzero(ended):
                next_obs[index] = self._encode(info["final_obs"][index])
        elif ended.any():
            obs = self._encode(self._envs.reset(options={"reset_mask": ended.copy()})[0])

        self._elapsed = np.where(ended, 0, self._elapsed + real)
        if (self._elapsed >= self._step_cap).any():
            # Not every vector environment can restart one member alone.
            obs, truncated = self.reset(None), ~terminated
        return Outcome(next_obs, np.array(reward, float), terminated, truncated, obs, success, real)

    def close(self) -> None:
        self._envs.close()
