"""Small tasks with known answers."""

from typing import Any

import numpy as np
from scipy import sparse

from sojourn.core.settings import number
from sojourn.tabular.task import TabularTask

MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
"""Right, left, down and up."""


def gridworld(side: int = 4, certainty: float = 1.0) -> TabularTask:
    """From one corner to the other, as in Pavse et al. 2020. The state is `x + side * y`.

    A move goes as intended with probability `certainty`, and otherwise to either side. Entering
    the goal pays 100, (1, 1) pays -10, (1, side - 1) pays 1, and any other cell -1.
    """
    side, certainty = number("side", side, int, 3), number("certainty", certainty, float, 0, 1)
    cells = np.stack(np.divmod(np.arange(side**2), side)[::-1], -1)
    landings = (cells[:, None] + MOVES).clip(0, side - 1) @ (1, side)
    alignment = MOVES @ MOVES.T
    chances = np.select([alignment == 1, alignment == 0], [certainty, (1 - certainty) / 2])
    paid = np.full(side**2, -1.0)
    paid[[1 + side, 1 + side * (side - 1), -1]] = -10, 1, 100
    moves = moves_of(landings[:, None], chances)
    return TabularTask(moves, lambda _, __, then: paid[then], terminal=[side**2 - 1])


def line(reach: int = 4, divisions: int = 4) -> tuple[TabularTask, np.ndarray, np.ndarray]:
    """x' = x + u on a grid, paid 1 at x = 0. Also gives each state's x and each action's u."""
    x, u = (
        np.arange(-reach * divisions, reach * divisions + 1),
        np.arange(-divisions, divisions + 1),
    )
    landings = (np.arange(len(x))[:, None] + u).clip(0, len(x) - 1)
    task = TabularTask(moves_of(landings[..., None], 1.0), x == 0, np.full(len(x), 1 / len(x)))
    return task, x / divisions, u / divisions


def random_task(
    states: int, actions: int, *, successors: int = 3, terminals: int = 0, seed: Any = 0
) -> TabularTask:
    """Each action leads to a few states drawn at random. The last `terminals` states end it."""
    rng, shape = np.random.default_rng(seed), (states, actions)
    landings = rng.integers(states, size=(*shape, successors))
    moves = moves_of(landings, rng.dirichlet(np.ones(successors), shape))
    start = np.append(rng.dirichlet(np.ones(states - terminals)), np.zeros(terminals))
    return TabularTask(moves, rng.normal(size=shape), start, range(states - terminals, states))


def moves_of(landings: np.ndarray, chances: Any) -> Any:
    """From the two as `[state, action, outcome]`."""
    landings, chances = np.broadcast_arrays(landings, chances)
    states, actions, outcomes = landings.shape
    rows = np.arange(states * actions).repeat(outcomes)
    return sparse.csr_array((chances.ravel(), (rows, landings.ravel())), (states * actions, states))
