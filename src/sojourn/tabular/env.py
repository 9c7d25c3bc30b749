"""Tabular tasks as Gymnasium environments, and the other way round."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from sojourn.core.errors import InputError
from sojourn.tabular.chains import reachable
from sojourn.tabular.task import TabularTask


class TabularEnv(gymnasium.Env[int, int]):
    def __init__(self, tabular: TabularTask) -> None:
        self.tabular = tabular
        self.observation_space: Any = Discrete(tabular.states)
        self.action_space: Any = Discrete(tabular.actions)
        self._starts = tabular.start.cumsum()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._draw(self._starts)
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        task, moves = self.tabular, self.tabular.transitions
        row = self._state * task.actions + int(action)
        first, last = moves.indptr[row : row + 2]
        entry = first + self._draw(moves.data[first:last].cumsum())
        self._state = int(moves.indices[entry])
        return self._state, float(task.rewards[entry]), bool(task.terminal[self._state]), False, {}

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], "right"))


def is_tabular(env: Any) -> bool:
    inner = env.unwrapped
    listed = hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")
    return isinstance(inner, TabularEnv) or listed


def task_of(env: Any) -> TabularTask:
    inner = env.unwrapped
    if not is_tabular(env):
        raise InputError(
            f"{type(inner).__name__} does not list its transitions. It needs `P` and "
            "`initial_state_distrib`, as FrozenLake has, or must come from `TabularTask.env()`."
        )
    if isinstance(inner, TabularEnv):
        return inner.tabular
    states, actions = int(inner.observation_space.n), int(inner.action_space.n)
    listed = [
        (state * actions + action, *outcome)
        for state, action in np.ndindex(states, actions)
        for outcome in inner.P[state][action]
        if outcome[0] > 0
    ]
    row, chance, then, reward, ends = map(np.array, zip(*listed, strict=True))
    # One successor may be listed twice, with different rewards.
    moves, paid = (
        sparse.csr_array((weight, (row, then)), (states * actions, states), float)
        for weight in (chance, chance * reward)
    )

    def mean_reward(state: np.ndarray, action: np.ndarray, then: np.ndarray) -> np.ndarray:
        place = state * actions + action, then
        return paid[place] / np.maximum(moves[place], 1e-300)

    ends = ends.astype(bool)
    task = TabularTask(moves, mean_reward, inner.initial_state_distrib, np.unique(then[ends]))
    anything = np.full((states, actions), 1 / actions)
    running = reachable(task.chain(anything), task.start > 0) & ~task.terminal
    if (mixed := running[row // actions] & task.terminal[then] & ~ends).any():
        raise InputError(
            f"Entering state {then[mixed][0]} ends the episode only sometimes. "
            "Give the end a state of its own."
        )
    return task
