"""The multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import numpy as np

from sojourn.core.arrays import Array, namespace

ACTIVATIONS = ("relu", "tanh")


class MLP(eqx.Module):
    """Dense layers over the last axis. With NumPy weights and inputs it runs without compiling."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        rng: np.random.Generator,
        sizes: Sequence[int],
        activation: str = "relu",
        *,
        layer_norm: bool = False,
        hidden_gain: float = 1.0,
        output_gain: float = 1.0,
    ) -> "MLP":
        """Draw orthogonal weights in NumPy, since each JAX call would compile a program."""
        gains = [hidden_gain] * (len(sizes) - 2) + [output_gain]
        weights = tuple(
            (gain * _orthogonal(rng, *shape)).astype(np.float32, order="C")
            for gain, shape in zip(gains, pairwise(sizes), strict=True)
        )
        biases = tuple(np.zeros(size, np.float32) for size in sizes[1:])
        return cls(weights, biases, activation, layer_norm)

    @property
    def size(self) -> Array:
        """The sum of the squared weights."""
        return sum((weight**2).sum() for weight in self.weights)

    def rescaled(self, shift: Array, scale: Array) -> "MLP":
        """The network whose output is `shift + scale * self(x)`."""
        weights = (*self.weights[:-1], scale * self.weights[-1])
        biases = (*self.biases[:-1], shift + scale * self.biases[-1])
        return MLP(weights, biases, self.activation, self.layer_norm)

    def __call__(self, x: Array) -> Array:
        if isinstance(x, jax.Array) and x.ndim > 2:  # XLA's gradients are faster over plain rows
            return self(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        xp = namespace(x)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weight + bias
            if self.layer_norm:
                x = x * (xp.mean(x * x, axis=-1, keepdims=True) + 1e-2) ** -0.5
            x = xp.tanh(x) if self.activation == "tanh" else relu(x)
        return x @ self.weights[-1] + self.biases[-1]


def relu(x: Array) -> Array:
    # JAX's own has a cheaper derivative than `maximum`, which splits ties.
    return jax.nn.relu(x) if isinstance(x, jax.Array) else namespace(x).maximum(x, 0)


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T
