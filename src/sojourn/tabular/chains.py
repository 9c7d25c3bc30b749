"""Linear algebra on Markov chains, given as sparse matrices with a row for each state left."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

Matrix: TypeAlias = Any

MOST_DENSE, MOST_ITERATIONS = 300, 300


def accumulate(step: Matrix, source: np.ndarray) -> np.ndarray:
    """The sum over k of `step`^k `source`, which must converge."""
    size = len(source)
    if size <= MOST_DENSE:
        return np.linalg.solve(np.eye(size) - step.toarray(), source)
    system = sparse.eye_array(size, format="csr") - step
    # Iteration is quick where a chain mixes fast, and a factorisation is sparse where it does not.
    found, _ = linalg.bicgstab(system, source, rtol=1e-14, maxiter=MOST_ITERATIONS)
    if abs(system @ found - source).max() <= 1e-13 * abs(found).max() < np.inf:
        return found
    return linalg.spsolve(system.tocsc(), source)


def reachable(chain: Matrix, origins: np.ndarray) -> np.ndarray:
    """Which states can be reached from those of a mask."""
    if not origins.any():
        return origins
    steps = csgraph.dijkstra(
        chain > 0, indices=np.flatnonzero(origins), unweighted=True, min_only=True
    )
    return np.isfinite(steps)


def within(chain: Matrix, kept: np.ndarray) -> Matrix:
    """Without the moves that leave or enter a state outside a mask."""
    mask = sparse.diags_array(kept.astype(float))
    return mask @ chain @ mask


def long_run(chain: Matrix, start: np.ndarray) -> np.ndarray:
    """The share of all time spent in each state. Periodic and reducible chains have one too."""
    count, group = csgraph.connected_components(chain > 0, connection="strong")
    left, entered = (chain > 0).nonzero()
    passing = np.isin(group, group[left[group[left] != group[entered]]])
    lingering = accumulate(within(chain, passing).T, start * passing)
    caught = np.bincount(group, (start + chain.T @ lingering) * ~passing, count)
    # Within a closed class, shares follow the visits between two returns to one of its states.
    home = np.zeros(len(start), bool)
    home[np.unique(group, return_index=True)[1]] = True
    away = within(chain, ~passing) @ sparse.diags_array((~home).astype(float))
    visits = accumulate(away.T, (home & ~passing).astype(float))
    return visits * (caught / np.maximum(np.bincount(group, visits, count), 1))[group]
