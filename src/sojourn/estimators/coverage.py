"""Whether a log has been where a policy goes."""

from collections.abc import Callable

import numpy as np

MOST_POINTS, PROBES, BLOCK = 40_000, 2000, 250
USUAL, SLACK, LEAST_REACH = 0.99, 1.25, 0.15


class Coverage:
    """A point is covered if it is hardly further from the log than one of the log's own episodes
    gets from the others.
    """

    def __init__(
        self,
        points: Callable[[np.ndarray], np.ndarray],
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`points` gives those of some rows."""
        kept, probes = (rng.permutation(len(groups))[:count] for count in (MOST_POINTS, PROBES))
        self._points, self._groups = points(kept), groups[kept]
        own = self._distances(points(probes), groups[probes])
        usual = np.quantile(own[np.isfinite(own)], USUAL) if np.isfinite(own).any() else 0
        self.reach = max(SLACK * float(usual), LEAST_REACH)

    def covers(self, points: np.ndarray) -> np.ndarray:
        return self._distances(points) <= self.reach

    def _distances(self, points: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        # A matrix product beats a tree from about ten dimensions, and is quick enough below.
        found, lengths = [], (self._points**2).sum(1)
        for start in range(0, len(points), BLOCK):
            block = points[start : start + BLOCK]
            squares = (-2 * block) @ self._points.T
            squares += lengths
            if groups is not None:
                squares[groups[start : start + BLOCK, None] == self._groups] = np.inf
            found.append(squares.min(1) + (block**2).sum(1))
        return np.concatenate(found).clip(0) ** 0.5
