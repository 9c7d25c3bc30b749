"""The multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.networks.module import module, static

ACTIVATIONS = ("relu", "tanh", "silu")


@module
class MLP:
    """Dense layers over the last axis. With NumPy weights and inputs it runs without compiling."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: str = static()
    layer_norm: bool = static()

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

    def keeping(self, outputs: np.ndarray) -> "MLP":
        """The network that gives these of the outputs."""
        weights = (*self.weights[:-1], np.ascontiguousarray(self.weights[-1][:, outputs]))
        biases = (*self.biases[:-1], self.biases[-1][outputs])
        return MLP(weights, biases, self.activation, self.layer_norm)

    def ignoring(self, places: np.ndarray) -> "MLP":
        """The network with a further input, which it ignores, before each of these."""
        weights = (np.insert(self.weights[0], places, 0, axis=0), *self.weights[1:])
        return MLP(weights, self.biases, self.activation, self.layer_norm)

    def __call__(self, x: Array) -> Array:
        return self.onward(_product(x, self.weights[0]) + self.biases[0])

    def onward(self, x: Array) -> Array:
        """From the first layer's sums to the output."""
        xp = namespace(x)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            if self.layer_norm:
                x = x * (xp.mean(x * x, axis=-1, keepdims=True) + 1e-2) ** -0.5
            x = _product(self._activated(x), weight) + bias
        return x

    def _activated(self, x: Array) -> Array:
        if self.activation == "relu":
            return relu(x)
        return namespace(x).tanh(x) if self.activation == "tanh" else x * sigmoid(x)


def _product(x: Array, weight: Array) -> Array:
    if x.ndim > 2 and isinstance(x, jax.Array | np.ndarray):  # both are faster over plain rows
        return (x.reshape(-1, x.shape[-1]) @ weight).reshape(*x.shape[:-1], -1)
    return x @ weight


def sigmoid(x: Array) -> Array:
    xp = namespace(x)
    return xp.sigmoid(x) if hasattr(xp, "sigmoid") else 0.5 + 0.5 * xp.tanh(0.5 * x)


def relu(x: Array) -> Array:
    # JAX's own has a cheaper derivative than `maximum`, which splits ties.
    return jax.nn.relu(x) if isinstance(x, jax.Array) else namespace(x).maximum(x, 0)


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T
