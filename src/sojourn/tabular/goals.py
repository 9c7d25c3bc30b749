"""Distances to a goal in time steps, and the gridworlds of Durugkar et al. 2021."""

from typing import Any

import numpy as np

from sojourn.tabular.chains import accumulate, reachable, within
from sojourn.tabular.examples import MOVES, moves_of
from sojourn.tabular.task import TabularTask

SIDE, GUST = 10, 0.4
CELLS = np.stack(np.divmod(np.arange(SIDE**2), SIDE)[::-1], -1)
"""The x and y of each state."""


def steps_to_goal(task: TabularTask, policy: Any, goal: int) -> np.ndarray:
    """The time-step metric: from each state, the policy's expected steps until it is at `goal`.

    It is infinite where the policy may never get there.
    """
    away = ~task.mask("goal", [goal])
    chain = task.chain(policy).multiply(away[:, None]).tocsr()
    arrives = ~reachable(chain.T, ~reachable(chain.T, ~away))
    steps = accumulate(within(chain, away & arrives), (away & arrives).astype(float))
    return np.where(arrives, steps, np.inf)


def wasserstein_to_goal(task: TabularTask, policy: Any, goal: int, gamma: float) -> float:
    """From the policy's discounted visitation to a point mass at `goal`, in that metric."""
    steps, visits = steps_to_goal(task, policy, goal), task.visitation(policy, gamma=gamma).states
    met = reachable(task.chain(policy), task.start > 0)
    return float(visits[met] @ steps[met]) if np.isfinite(steps[met]).all() else np.inf


def walled_grid(*, windy: bool = False) -> TabularTask:
    """The goal is 3 cells from the start, and 17 steps. Entering it pays 1.

    The wind blows where x >= 4: a move to larger y may fail, and a sideways one may drift back.
    """
    landings = _blocked(CELLS[:, None], MOVES)
    drifted = np.where(MOVES[:, :1] != 0, _blocked(landings, MOVES[3]), CELLS[:, None])
    gust = GUST * windy * (CELLS[:, :1] >= 4) * (MOVES[:, 1] >= 0)
    return _grid(np.stack([landings, drifted], 2), np.stack([1 - gust, gust], 2), (1, 1), (1, 4))


def torus_grid() -> TabularTask:
    """No walls, and the edges wrap round."""
    return _grid((CELLS[:, None] + MOVES)[:, :, None] % SIDE, 1.0, (2, 2), (7, 7))


def _blocked(cells: np.ndarray, moves: np.ndarray) -> np.ndarray:
    landings = (cells + moves).clip(0, SIDE - 1)
    x, y = np.moveaxis((cells + landings) / 2, -1, 0)
    wall = ((x == 3.5) & (y >= 3) & (y <= 7)) | ((y == 2.5) & (x <= 3))
    return np.where(wall[..., None], cells, landings)


def _grid(landings: np.ndarray, chances: Any, start: Any, goal: Any) -> TabularTask:
    first, last = np.array([start, goal]) @ (1, SIDE)
    moves = moves_of(landings @ (1, SIDE), chances)
    return TabularTask(moves, lambda _, __, then: then == last, first, [last])
