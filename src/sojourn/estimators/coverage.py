"""Whether a log has been where a policy goes."""

from collections.abc import Callable

import numpy as np

from sojourn.core.arrays import affordable_rows

MOST_POINTS, PROBES, BLOCK = 40_000, 2000, 250
USUAL, SLACK, LEAST_REACH = 0.99, 1.25, 0.15


class Coverage:
    """A point is covered if it is within `reach` of the log: hardly further than one of the log's
    own episodes gets from the others.
    """

    def __init__(
        self,
        points: Callable[[np.ndarray], np.ndarray],
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`points` gives those of some rows."""
        width = points(np.arange(1)).shape[1]
        kept, probes = (
            rng.permutation(len(groups))[: affordable_rows(most, width, least=500)]
            for most in (MOST_POINTS, PROBES)
        )
        self._rows, self._points, self._groups = kept, points(kept), groups[kept]
        self._lengths = (self._points**2).sum(1)
        own = self.nearest(points(probes), groups[probes])[1]
        usual = np.quantile(own[np.isfinite(own)], USUAL) if np.isfinite(own).any() else 0
        self.reach = max(SLACK * float(usual), LEAST_REACH)

    def nearest(
        self, points: np.ndarray, groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log's nearest row to each point, outside its own group, and the distance to it."""
        # A matrix product beats a tree from about ten dimensions, and is quick enough below.
        places, found = [], []
        for start in range(0, len(points), BLOCK):
            block = points[start : start + BLOCK]
            squares = (-2 * block) @ self._points.T
            squares += self._lengths
            if groups is not None:
                squares[groups[start : start + BLOCK, None] == self._groups] = np.inf
            places.append(squares.argmin(1))
            found.append(squares[np.arange(len(block)), places[-1]] + (block**2).sum(1))
        return self._rows[np.concatenate(places)], np.concatenate(found).clip(0) ** 0.5
