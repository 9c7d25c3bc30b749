"""Equations that every state obeys, such as that a sine and a cosine lie on a circle."""

from typing import NamedTuple

import numpy as np

EXACT, ROWS_PER_TERM, MOST_ROWS, MOST_COLUMNS = 1e-6, 20, 20_000, 128


class Constraints(NamedTuple):
    """Each is `z @ linear + z**2 @ square = level`, over the standardised columns that vary."""

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    linear: np.ndarray
    square: np.ndarray
    level: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray) -> "Constraints":
        """None is found in few states, where some would hold by chance."""
        states = np.unique(states[:: len(states) // MOST_ROWS + 1].astype(float), axis=0)
        columns = np.flatnonzero(np.ptp(states, axis=0))
        if len(columns) > min(MOST_COLUMNS, len(states) / (2 * ROWS_PER_TERM)):
            columns = columns[:0]
        mean, scale = states[:, columns].mean(0), states[:, columns].std(0)
        z = (states[:, columns] - mean) / scale
        terms = np.hstack([z, z**2 - 1])
        variances, directions = np.linalg.eigh(terms.T @ terms / len(terms))
        linear, square = np.split(directions[:, variances < EXACT], 2)
        return cls(columns, mean, scale, linear, square, square.sum(0))

    def restore(self, states: np.ndarray) -> np.ndarray:
        """Nearby states that obey them, by one step of Newton's method."""
        if not len(self.level):
            return states
        z = (states[:, self.columns] - self.mean) / self.scale
        excess = z @ self.linear + z**2 @ self.square - self.level
        slopes = self.linear + 2 * z[..., None] * self.square
        system = slopes.mT @ slopes + 1e-6 * np.eye(len(self.level))
        moved = states.copy()
        moved[:, self.columns] -= (
            self.scale * (slopes @ np.linalg.solve(system, excess[..., None]))[..., 0]
        )
        return moved
