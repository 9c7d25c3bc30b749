"""Gaussian noise that is correlated in time. Every sample of it is standard normal."""

import numpy as np

EXPONENTS = {"white": 0.0, "pink": 1.0, "red": 2.0}
OU_PULL = 0.15
"""The share of its distance from zero that the Ornstein-Uhlenbeck process loses in a step."""


def noise(rng: np.random.Generator, colour: str | float, shape: tuple[int, ...]) -> np.ndarray:
    """Independent sequences along the last axis. A number is the exponent of a power law."""
    white = rng.standard_normal(shape)
    if colour == "ou":
        kept = 1 - OU_PULL
        white[..., 1:] *= np.sqrt(1 - kept**2)
        for lag in 2 ** np.arange(shape[-1].bit_length()):  # the recursion, by doubling
            white[..., lag:] += kept**lag * white[..., :-lag]
        return white
    exponent = EXPONENTS[colour] if isinstance(colour, str) else colour
    # The constant term is as strong as the slowest wave, so a sequence keeps a random offset.
    length = shape[-1]
    gain = np.maximum(np.minimum(k := np.arange(length), length - k), 1) ** (-exponent / 2)
    gain /= np.sqrt(np.mean(gain**2))
    return np.fft.irfft(np.fft.rfft(white) * gain[: length // 2 + 1], length)
