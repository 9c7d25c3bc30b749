"""Running means and variances, and standardising by them."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, namespace

CLIP = 20.0
"""Standardised values are held within this many deviations."""


class Moments(NamedTuple):
    """The mean and variance of each feature over `rows` rows."""

    mean: Array
    variance: Array
    rows: Array

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        # Sums run in float64, where a constant feature gets a variance of exactly zero.
        moments = rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64), len(rows)
        return cls(*(np.asarray(moment, np.float32) for moment in moments))

    @property
    def deviation(self) -> Array:
        return namespace(self.variance).sqrt(self.variance)

    def merged(self, rows: Array) -> "Moments":
        """The moments of the earlier rows and these together."""
        total = self.rows + len(rows)
        share = len(rows) / total
        centred = rows - self.mean
        shift = centred.mean(0)
        variance = (1 - share) * (self.variance + share * shift**2) + share * centred.var(0)
        return Moments(self.mean + share * shift, variance, total)

    def scaler(self) -> "Scaler":
        """A feature that never varied is ignored, since any other scale would depend on units."""
        xp = namespace(self.variance)
        varies = self.variance > 0
        return Scaler(self.mean, varies / xp.where(varies, self.deviation, 1))


class Scaler(NamedTuple):
    """Maps x to (x - mean) * gain, clipped."""

    mean: Array
    gain: Array

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.minimum(xp.maximum((x - self.mean) * self.gain, -CLIP), CLIP)
