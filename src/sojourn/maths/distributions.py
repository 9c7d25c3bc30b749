"""Distributions over actions. Each works on NumPy and JAX arrays alike.

`shifted` turns noise into a sample. `error` is the loss for cloning an action.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, namespace

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NEAR_BOUND = 0.97
"""An inferred or rounded action this close to a bound stands for one on it."""
HUBER_WIDTH = 0.05
"""Cloning errors beyond this grow linearly, so that a few wrong labels do little harm."""


class Gaussian(NamedTuple):
    """Independent normals over the last axis. The task clips what falls outside its bounds."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def shifted(self, noise: Array) -> Array:
        """The sample that standard normal `noise` stands for."""
        return self.mean + namespace(self.mean).exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        noise = (action - self.mean) * namespace(self.mean).exp(-self.log_std)
        return (-0.5 * noise**2 - self.log_std - HALF_LOG_TAU).sum(-1)

    def sample_and_log_prob(self, noise: Array) -> tuple[Array, Array]:
        return self.shifted(noise), (-0.5 * noise**2 - self.log_std - HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)

    def divergence_to(self, other: "Gaussian") -> Array:
        """Kullback-Leibler's."""
        exp, shrink = namespace(self.mean).exp, self.log_std - other.log_std
        apart = ((self.mean - other.mean) * exp(-other.log_std)) ** 2
        return ((exp(2 * shrink) + apart - 1) / 2 - shrink).sum(-1)

    def error(self, action: Array) -> Array:
        """Huber loss of the mean. An action on a bound is matched by any mean beyond it."""
        xp = namespace(self.mean)
        saturated = (xp.abs(action) >= NEAR_BOUND) & (self.mean * xp.sign(action) > 1)
        miss = xp.where(saturated, 0, xp.abs(self.mean - xp.clip(action, -1, 1)))
        near = xp.minimum(miss, HUBER_WIDTH)
        return (near * (miss - near / 2)).sum(-1) / HUBER_WIDTH


class SquashedGaussian(NamedTuple):
    """tanh of a Gaussian."""

    base: Gaussian

    def mode(self) -> Array:
        return namespace(self.base.mean).tanh(self.base.mean)

    def shifted(self, noise: Array) -> Array:
        return namespace(noise).tanh(self.base.shifted(noise))

    def sample_and_log_prob(self, noise: Array) -> tuple[Array, Array]:
        xp = namespace(noise)
        raw, log_prob = self.base.sample_and_log_prob(noise)
        # log(1 - tanh(u)^2), in a form that stays finite where tanh saturates.
        log_slope = 2 * (math.log(2) - raw - xp.logaddexp(0.0, -2 * raw))
        return xp.tanh(raw), log_prob - log_slope.sum(-1)


class Categorical(NamedTuple):
    """A choice along the last axis."""

    logits: Array

    @property
    def log_probs(self) -> Array:
        xp = namespace(self.logits)
        shifted = self.logits - self.logits.max(-1, keepdims=True)
        return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))

    @property
    def probs(self) -> Array:
        return namespace(self.logits).exp(self.log_probs)

    def mode(self) -> Array:
        return self.logits.argmax(-1).astype(np.int32)

    def shifted(self, noise: Array) -> Array:
        """The sample that standard Gumbel `noise` stands for."""
        return Categorical(self.logits + noise).mode()

    def log_prob(self, action: Array) -> Array:
        return chosen(self.log_probs, action)

    def entropy(self) -> Array:
        return -(self.probs * self.log_probs).sum(-1)

    def divergence_to(self, other: "Categorical") -> Array:
        return (self.probs * (self.log_probs - other.log_probs)).sum(-1)

    def error(self, action: Array) -> Array:
        return -self.log_prob(action)


def chosen(per_action: Array, action: Array) -> Array:
    """Pick one entry of the last axis for each discrete action."""
    return (per_action * (action[..., None] == np.arange(per_action.shape[-1]))).sum(-1)
