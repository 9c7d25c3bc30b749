"""Density ratio estimation, for importance weights, by a classifier."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np

from sojourn.core import setting
from sojourn.estimators.objectives import logistic_loss, paired_scores
from sojourn.estimators.regression import Datasets, FitBudget, Minibatches, Regression
from sojourn.mdp import Array
from sojourn.networks import MLP, TrainState


@dataclass(frozen=True)
class DensityRatio(Regression):
    """The two scalar networks of weighted MOPO (Hishinuma and Senda 2021), which share settings.

    One is the log density ratio of the policy's state-action pairs to the log's, by logistic
    regression. The other predicts the dynamics models' error, by least squares.
    """

    updates: int = setting(2000, "Gradient steps for each network.", least=1)

    def log_ratio(
        self, numerator: Array, denominator: Array, rng: np.random.Generator, budget: FitBudget
    ) -> MLP:
        """A network for log(p(x) / q(x)), from `[row, feature]` samples of p and of q."""
        datasets = [(sample, np.arange(len(sample))) for sample in (denominator, numerator)]
        return self._fit(numerator.shape[1], datasets, rng, budget)

    def fit_mean(self, x: Array, y: Array, rng: np.random.Generator, budget: FitBudget) -> MLP:
        """A network for E[y | x], from `[row, feature]` inputs and `[row]` targets."""
        return self._fit(x.shape[1], [((x, y), np.arange(len(x)))], rng, budget)

    def _fit(self, width: int, data: Datasets, rng: np.random.Generator, budget: FitBudget) -> MLP:
        start = MLP.create(rng, (width, *self.hidden, 1), output_gain=0.1)
        return budget.fit(start, partial(self.fit_model, start, data, rng))

    def step(
        self, state: TrainState[MLP], batch: Minibatches, rate: Array, key: Array
    ) -> TrainState[MLP]:
        def loss(network: MLP) -> tuple[Array, None]:
            if len(batch) == 2:  # two samples to classify, from `log_ratio`
                return logistic_loss(*paired_scores(network, *batch)), None
            x, y = batch[0]
            return jnp.mean((network(x)[:, 0] - y) ** 2), None

        return state.apply_gradients(loss, rate)[0]
