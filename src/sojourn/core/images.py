"""Which arrays are images, and making them smaller."""

import math

import numpy as np

from sojourn.core.arrays import Array, namespace

SMALLEST_SIDE, MOST_CHANNELS = 12, 11


def picture(shape: tuple[int, ...], dtype: str) -> tuple[int, int, int] | None:
    """Height, width and channels, if an array is an image. Channels may come first or last."""
    if len(shape) == 2 and dtype == "uint8":
        shape = (*shape, 1)
    if len(shape) != 3:
        return None
    height, width, channels = shape if shape[2] <= shape[0] else (*shape[1:], shape[0])
    is_image = min(height, width) >= SMALLEST_SIDE and channels <= MOST_CHANNELS
    return (height, width, channels) if is_image else None


def pool_for(height: int, width: int, side: int) -> int:
    """How many pixels, each way, must become one for an image to fit within `side`."""
    return min(math.ceil(max(height, width) / side), min(height, width))


def channels_last(images: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) == 2:
        return images[..., None]
    return images if shape[2] <= shape[0] else namespace(images).moveaxis(images, -3, -1)


def windows(images: Array, size: int, stride: int) -> list[Array]:
    """For each place in a square window, the image of what lies there as the window slides."""
    down, across = ((side - size) // stride * stride + 1 for side in images.shape[-3:-1])
    return [
        images[..., row : row + down : stride, column : column + across : stride, :]
        for row in range(size)
        for column in range(size)
    ]


def shrunk(images: Array, pool: int) -> Array:
    """The mean of each square of `pool` pixels."""
    first, *others = windows(images, pool, pool)
    return sum(others, first.astype(np.float32)) * np.float32(pool**-2)
