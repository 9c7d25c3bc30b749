"""Learning what follows a state and an action."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sojourn.core.arrays import Array
from sojourn.core.settings import setting
from sojourn.estimators.regression import Regression
from sojourn.networks.mlp import MLP, sigmoid
from sojourn.networks.trained import Trained

LOG_STD_RANGE = (-7.0, 1.0)


class Examples(NamedTuple):
    inputs: Array
    outcomes: Array
    """Standardised: the change of state, and then the reward."""
    known: Array
    """For each of those, whether it was recorded."""
    terminated: Array


class Forecaster(NamedTuple):
    mean: MLP
    spread: MLP
    ending: MLP | None

    def log_std(self, inputs: Array) -> Array:
        low, high = LOG_STD_RANGE
        return low + (high - low) * sigmoid(self.spread(inputs))

    def sample(self, inputs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Outcomes, and whether each step terminates. The reward is its mean."""
        outcomes = self.mean(inputs)
        noise = np.exp(self.log_std(inputs)) * rng.standard_normal(outcomes.shape, np.float32)
        outcomes[:, :-1] += noise[:, :-1]
        chance = 0 if self.ending is None else sigmoid(self.ending(inputs)[:, 0])
        return outcomes, rng.random(len(inputs)) < chance


@dataclass(frozen=True)
class Dynamics(Regression):
    """A Gaussian over the outcome, and the chance of terminating.

    The mean is fitted by squared error, since likelihood would let it neglect what is hard.
    """

    hidden: tuple[int, ...] = setting((96, 96), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(128, "Steps in an update.", least=1)
    updates: int = setting(6000, "Updates of each network.", least=1)
    learning_rate: float = setting(6e-3, "Adam's rate at the start; it falls to zero.")

    def fit(self, examples: Examples, rows: np.ndarray, rng: np.random.Generator) -> Forecaster:
        width, outcomes = examples.inputs.shape[1], examples.outcomes.shape[1]
        start = Forecaster(
            MLP.create(rng, (width, *self.hidden, outcomes), "tanh", output_gain=0.1),
            MLP.create(rng, (width, 32, outcomes), output_gain=0),
            MLP.create(rng, (width, 48, 48, 1)) if examples.terminated.any() else None,
        )
        return self.fitted(Trained.start(start), [(examples, rows)], rng).model

    def step(self, state: Trained[Forecaster], batch: Any, rate: Array, key: Array) -> Any:
        inputs, outcomes, known, terminated = batch[0]

        def loss(model: Forecaster) -> tuple[Array, None]:
            squares, log_std = (model.mean(inputs) - outcomes) ** 2, model.log_std(inputs)
            surprise = jax.lax.stop_gradient(squares) * jnp.exp(-2 * log_std) / 2 + log_std
            total = jnp.mean(known * (squares + surprise))
            if model.ending is not None:
                logits = model.ending(inputs)[:, 0]
                total += optax.sigmoid_binary_cross_entropy(logits, terminated).mean()
            return total, None

        return state.descend(loss, rate)[0]
