"""Residual analysis: what a long history of a log explains, by linear regression."""

from typing import NamedTuple

import numpy as np

LAGS, FEWEST_LAGS = 32, 2
MOST_REGRESSORS, ROWS_PER_REGRESSOR = 400, 20
FEWEST_SIGNALS, MOST_SIGNALS = 4, 100
STRETCH, STRETCHES = 1000, 30
"""A larger log is sampled in this many stretches of consecutive rows."""
RIDGE, FOLD_RIDGE = 1e-10, 1e-3
"""Shares of a regressor's variance. The first lets a controller's own law be fitted exactly."""


class Share(NamedTuple):
    """A variance for each column, with its standard error."""

    value: np.ndarray
    error: np.ndarray

    @classmethod
    def mean_of(cls, samples: np.ndarray, groups: np.ndarray) -> "Share":
        """Rows of one group may depend on one another."""
        mean, group = samples.mean(0), np.unique(groups, return_inverse=True)[1]
        totals = np.zeros((count := group.max() + 1, samples.shape[1]))
        np.add.at(totals, group, samples - mean)
        if count < 2:
            return cls(mean, np.full_like(mean, np.inf))
        return cls(mean, np.sqrt((totals**2).sum(0) * count / (count - 1)) / len(samples))

    def exceeds(self, errors: float) -> np.ndarray:
        """Whether it is this many standard errors above zero."""
        return self.value > errors * self.error


class History:
    """Some rows of a log, each with the observations and actions that came before it.

    An action's innovation is what a linear function of that history and of the present observation
    leaves of it. Under feedback alone it is zero, and the log is not persistently exciting.
    """

    def __init__(
        self, obs: np.ndarray, action: np.ndarray, age: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`action` holds numbers, and `age` counts the consecutive rows before each."""
        stretches = np.sort(rng.permutation(-(-len(obs) // STRETCH))[:STRETCHES])
        rows = (stretches[:, None] * STRETCH + np.arange(STRETCH)).ravel()
        self.rows = rows = rows[rows < len(obs)]
        self.age = age[rows]
        state, acted = _Signals.of(obs[rows], rng), _Signals.of(action[rows], rng)
        width = state.weights.shape[1] + acted.weights.shape[1]
        affordable = min(MOST_REGRESSORS, len(rows) // ROWS_PER_REGRESSOR) // max(width, 1)
        self.lags = min(max(affordable, FEWEST_LAGS), LAGS)

        # Before a run starts, its first observation is held and the actions are average.
        self._past = np.empty((len(rows), self.lags, width))
        for lag in range(1, self.lags + 1):
            earlier = rows - np.minimum(lag, self.age)
            known = (lag <= self.age)[:, None]
            self._past[:, lag - 1] = np.hstack(
                [state(obs[earlier]), known * acted(action[earlier])]
            )
        self._present = np.column_stack([state(obs[rows]), np.ones(len(rows))])

        inputs = np.hstack([self._present, self._past.reshape(len(rows), -1)])
        self.settled = self.age >= min(self.lags, np.median(self.age))
        """Rows with history enough. In earlier ones, whatever the controller saw looks new."""
        chosen = action[rows].astype(float)
        slopes = _solve(inputs[self.settled], chosen[self.settled], RIDGE)
        self.innovations = chosen - inputs @ slopes
        varies = (spread := chosen.std(0)) > 0
        shares = self.innovations[self.settled].std(0)[varies] / spread[varies]
        self.excitation = float(shares.min()) if varies.any() else 0.0
        """The innovations' deviation as a share of the action's, for the least excited action."""

    def summary(self) -> np.ndarray:
        """The present, and the past averaged over spans that double in length."""
        edges = np.unique(np.append(2 ** np.arange(6), self.lags).clip(max=self.lags))
        spans = np.split(self._past, edges[:-1], axis=1)
        return np.hstack([self._present, *(span.mean(1) for span in spans)])

    def lagged_innovations(self) -> np.ndarray:
        """This row's and those before it."""
        places, size = np.arange(len(self.rows)), self.innovations.shape[1]
        lags = min(MOST_REGRESSORS, len(places) // ROWS_PER_REGRESSOR) // size
        known = np.minimum(self.age, places % STRETCH)
        return np.hstack(
            [
                self.innovations[places - np.minimum(lag, known)] * (lag <= known)[:, None]
                for lag in range(min(max(lags, FEWEST_LAGS), LAGS))
            ]
        )


def explained(inputs: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> Share:
    """The variance of each column of `residuals` that is a linear function of `inputs`.

    Alternate groups predict one another's residuals. The mean product of prediction and residual
    then has no part that comes from overfitting.
    """
    residuals = residuals - residuals.mean(0)
    inputs, products = inputs - inputs.mean(0), np.zeros(residuals.shape)
    odd = np.unique(groups, return_inverse=True)[1] % 2 == 1
    if odd.any():
        for fold in (odd, ~odd):
            slopes = _solve(inputs[~fold], residuals[~fold], FOLD_RIDGE)
            products[fold] = inputs[fold] @ slopes * residuals[fold]
    found = Share.mean_of(products, groups)
    # Both folds sum the same pairs of rows, so they are one measurement and not two.
    return found._replace(error=np.sqrt(2) * found.error)


class _Signals(NamedTuple):
    """The columns that vary, standardised. Too many are mixed into fewer at random."""

    mean: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, rng: np.random.Generator) -> "_Signals":
        spread = rows.std(0, dtype=float)
        count = int((varies := spread > 0).sum())
        most = int(np.clip(len(rows) // ROWS_PER_REGRESSOR, FEWEST_SIGNALS, MOST_SIGNALS))
        weights = np.zeros((len(spread), min(count, most)))
        mix = np.eye(count) if count <= most else rng.normal(size=(count, most))
        weights[varies] = mix / spread[varies, None]
        return cls(rows.mean(0, dtype=float), weights)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) @ self.weights


def _solve(inputs: np.ndarray, outputs: np.ndarray, ridge: float) -> np.ndarray:
    gram = inputs.T @ inputs
    gram += np.diag(ridge * gram.diagonal() + 1e-12 * len(inputs))
    return np.linalg.solve(gram, inputs.T @ outputs)
