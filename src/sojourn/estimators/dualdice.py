"""The ratio of a policy's discounted visitation to a log's, by DualDICE."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core import setting
from sojourn.estimators.fitted_values import Backups

CHUNK_ROWS = 4096
MIN_VARIANCE = 1e-7
"""Directions of the features with less than this share of the greatest variance are dropped."""


class RandomFeatures(NamedTuple):
    """A ReLU layer whose kinks pass through logged points. Its first unit is the constant 1."""

    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def create(cls, points: np.ndarray, size: int, rng: np.random.Generator) -> "RandomFeatures":
        weights = rng.standard_normal((points.shape[1], size)) / np.sqrt(points.shape[1])
        biases = -np.sum(rng.choice(points, size).T * weights, 0)
        weights[:, 0], biases[0] = 0, 1
        return cls(weights, biases)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.maximum(points @ self.weights + self.biases, 0)


@dataclass(frozen=True)
class DualDICERatio:
    """DualDICE (Nachum et al. 2019). It needs the action probabilities of neither policy.

        min_nu max_zeta  E_log[(nu(s, a) - gamma nu(s', a')) zeta(s, a) - zeta(s, a)² / 2]
                         - E[nu(s0, a0)]

    Here a' and a0 are the policy's actions, and s0 is a start state. At the saddle point zeta is
    d_pi(s, a) / d_log(s, a), over 1 - gamma. Both functions are linear in `RandomFeatures`, so that
    point is found by linear algebra. Gradient descent on networks is far from it after many
    thousands of steps, because the condition number grows with 1 / (1 - gamma)².
    """

    features: int = setting(1000, "Random ReLU features of nu and zeta.", least=2, most=10_000)
    ridge: float = setting(1e-8, "Weight of a penalty on the mean square of nu.", least=1e-12)

    def ratios(self, backups: Backups, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """zeta at each of `backups`, from (s, a) to (s', a'), whose weights count repeated steps.

        `starts` holds the features of (s0, a0).
        """
        phi = RandomFeatures.create(backups.features, self.features, rng)
        shares = backups.weight / backups.weight.sum()
        chunks = [slice(first, first + CHUNK_ROWS) for first in range(0, len(shares), CHUNK_ROWS)]
        covariance, onward = np.zeros((2, self.features, self.features))
        for rows in chunks:
            root = np.sqrt(shares[rows, None])
            now = root * phi(backups.features[rows])
            later = root * backups.discount[rows, None] * phi(backups.next_features[rows])
            covariance += now.T @ now
            onward += now.T @ later
        variances, directions = np.linalg.eigh(covariance)
        is_kept = variances > MIN_VARIANCE * variances[-1]
        whitening = directions[:, is_kept] / np.sqrt(variances[is_kept])
        # In whitened features, the best zeta for a given nu is `bellman @ nu`.
        bellman = whitening.T @ (covariance - onward) @ whitening
        curvature = bellman.T @ bellman + self.ridge * np.eye(len(bellman))
        nu = np.linalg.solve(curvature, phi(starts).mean(0) @ whitening)
        zeta = whitening @ (bellman @ nu)
        return np.concatenate([phi(backups.features[rows]) @ zeta for rows in chunks])
