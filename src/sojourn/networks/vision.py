"""A small convolutional network, sized for a CPU."""

import math

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.images import windows
from sojourn.networks.mlp import MLP, relu
from sojourn.networks.module import module

GRID = 16
"""The first layer reads patches side by side, and leaves at most this many each way."""
CHANNELS = (16, 32)
FEATURES = 3 * CHANNELS[-1]


@module
class Vision:
    """Two convolutions, then where each feature is and how strong (Finn et al. 2016).

    A convolution here is a dense layer over stacked windows, so it runs wherever `MLP` does.
    """

    patches: MLP
    neighbourhoods: MLP

    @classmethod
    def create(cls, rng: np.random.Generator, picture: tuple[int, int, int]) -> "Vision":
        inputs = (_patch(picture) ** 2 * picture[2], 9 * CHANNELS[0])
        layers = zip(inputs, CHANNELS, strict=True)
        return cls(*(MLP.create(rng, sizes, output_gain=math.sqrt(2)) for sizes in layers))

    def __call__(self, image: Array) -> Array:
        xp, patch = namespace(image), _patch(image.shape[-3:])
        x = relu(self.patches(xp.concatenate(windows(image, patch, patch), axis=-1)))
        x = self.neighbourhoods(xp.concatenate(windows(x, 3, 2), axis=-1))
        *leading, height, width, channels = x.shape
        x = x.reshape((*leading, height * width, channels))
        strongest = xp.max(x, axis=-2, keepdims=True)
        weights = xp.exp(x - strongest)
        weights = weights / xp.sum(weights, axis=-2, keepdims=True)
        places = np.meshgrid(*(np.linspace(-2, 2, side, dtype="f4") for side in (width, height)))
        where = [xp.sum(weights * place.reshape(-1, 1), axis=-2) for place in places]
        return xp.concatenate([*where, xp.tanh(xp.sum(weights * x, axis=-2) / 2)], axis=-1)


def _patch(picture: tuple[int, ...]) -> int:
    return min(math.ceil(max(picture[:2]) / GRID), min(picture[:2]) // 3)
