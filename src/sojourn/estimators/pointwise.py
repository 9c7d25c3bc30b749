"""One number for each row: a conditional mean, or the log of a density ratio."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array
from sojourn.core.settings import setting
from sojourn.estimators.objectives import both, logistic
from sojourn.estimators.regression import Bench, Regression
from sojourn.networks.mlp import MLP
from sojourn.networks.trained import Trained


@dataclass(frozen=True)
class Pointwise(Regression):
    updates: int = setting(2000, "Updates of each network.", least=1)

    def mean(self, rows: Array, targets: Array, rng: np.random.Generator, bench: Bench) -> MLP:
        return self._fit(rows.shape[1], [((rows, targets), np.arange(len(rows)))], rng, bench)

    def log_ratio(self, above: Array, below: Array, rng: np.random.Generator, bench: Bench) -> MLP:
        tables = [(rows, np.arange(len(rows))) for rows in (below, above)]
        return self._fit(above.shape[1], tables, rng, bench)

    def _fit(self, width: int, tables: Any, rng: np.random.Generator, bench: Bench) -> MLP:
        start = MLP.create(rng, (width, *self.hidden, 1), output_gain=0.1)
        return bench.carry_out(
            start, lambda seconds: self.fitted(Trained.start(start), tables, rng, seconds).model
        )

    def step(self, state: Trained[MLP], batch: Any, rate: Array, key: Array) -> Trained[MLP]:
        def loss(network: MLP) -> tuple[Array, None]:
            if len(batch) == 2:
                return logistic(*both(network, *batch)), None
            rows, targets = batch[0]
            return jnp.mean((network(rows)[:, 0] - targets) ** 2), None

        return state.descend(loss, rate)[0]
