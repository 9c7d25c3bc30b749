"""The backend that runs Gymnasium's MuJoCo tasks on `mujoco.batch`, in native threads."""

from typing import Any

import numpy as np
from mujoco.batch import SimulationError

from sojourn.simulators.batched_physics import BatchedPhysics
from sojourn.simulators.batched_tasks import BatchedMujocoTask
from sojourn.simulators.demonstration_starts import MAX_STEPS, Starts
from sojourn.simulators.failures import check_finite, env_errors, step_failure
from sojourn.simulators.interface import StepResult
from sojourn.simulators.twin import QPOS, QVEL


class NativeSimulator:
    """Gives the same episodes as `env`, the unwrapped environment that supplies the model.

    Without `uses_reward`, a reward that is not finite is no error.
    """

    def __init__(
        self,
        env: Any,
        task: BatchedMujocoTask,
        size: int,
        threads: int,
        max_steps: int,
        uses_reward: bool = True,
        starts: Starts | None = None,
    ) -> None:
        self.size = size
        self._env, self._task, self._max_steps = env, task, max_steps
        self._uses_reward, self._starts = uses_reward, starts
        locate = task.locate_torso if task.tracks_torso else None
        self._physics = BatchedPhysics(env, size, min(threads, size), task.fields, locate)
        self._elapsed = np.zeros(size, int)
        self._no_success, self._all_valid = np.full(size, np.nan), np.ones(size, bool)

    def reset(self, seed: int) -> np.ndarray:
        self._rngs = [np.random.default_rng(seed + index) for index in range(self.size)]
        return self._reset_envs(np.arange(self.size))

    def step(self, actions: np.ndarray) -> StepResult:
        self._elapsed += 1
        try:
            reward, terminated = self._task.step(self._physics, np.asarray(actions))
        except SimulationError as error:
            raise step_failure(error, self._elapsed[error.ids[0]]) from error
        obs = next_obs = self._task.observe(self._physics)
        check_finite(self._elapsed, next_obs, reward if self._uses_reward else None)
        truncated = self._elapsed >= self._max_steps
        if (ended := terminated | truncated).any():
            obs = self._reset_envs(np.flatnonzero(ended))
        return StepResult(
            next_obs, reward, terminated, truncated, obs, self._no_success, self._all_valid
        )

    def close(self) -> None:
        del self._physics  # stops its threads

    def snapshot(self) -> dict[str, Any]:
        rngs = [rng.bit_generator.state for rng in self._rngs]
        return {"physics": self._physics.state, "elapsed": self._elapsed, "rngs": rngs}

    def restore(self, saved: dict[str, Any]) -> None:
        for name, array in self._physics.state.items():
            array[:] = saved["physics"][name]
        self._elapsed[:] = saved["elapsed"]
        for rng, state in zip(self._rngs, saved["rngs"], strict=True):
            rng.bit_generator.state = state

    def _reset_envs(self, indices: np.ndarray) -> np.ndarray:
        """Reset some environments, and return the observations of all."""
        starts = [self._initial_state(self._rngs[index]) for index in indices]
        qpos, qvel, self._elapsed[indices] = map(np.array, zip(*starts, strict=True))
        with env_errors("reset"):
            self._physics.reset(indices, qpos, qvel)
        return self._task.observe(self._physics)

    def _initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """`qpos`, `qvel`, and the steps that count as elapsed.

        They are drawn in Gymnasium's order, so that equal seeds give equal episodes.
        """
        elapsed = 0
        if self._starts and self._starts.is_short(rng):
            elapsed = max(self._max_steps - MAX_STEPS, 0)
            if self._starts.pairs:
                state, _ = self._starts.draw(rng)
                return state[QPOS], state[QVEL], elapsed
        qpos, qvel, scale = self._env.init_qpos, self._env.init_qvel, self._task.reset_noise
        qpos = qpos + rng.uniform(-scale, scale, len(qpos))
        if self._task.normal_velocity_noise:
            return qpos, qvel + scale * rng.standard_normal(len(qvel)), elapsed
        return qpos, qvel + rng.uniform(-scale, scale, len(qvel)), elapsed
