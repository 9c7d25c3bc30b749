"""Distributions over actions. Each works on NumPy and JAX arrays alike.

`shifted` turns noise into a sample. `error` is the loss for cloning an action.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.spaces import DiscreteActions, Spaces

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NEAR_BOUND = 0.97
"""An inferred or rounded action this close to a bound stands for one on it."""
ILLEGAL = -1e9
"""Added to the logit of a choice that must not be made."""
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
    def log_total(self) -> Array:
        """The log of the sum of the exponentials of the logits: their soft maximum."""
        xp, top = namespace(self.logits), self.logits.max(-1)
        return top + xp.log(xp.exp(self.logits - top[..., None]).sum(-1))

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
        """No logit can make an illegal choice likely, so such a label is not learned."""
        error = -self.log_prob(action)
        return error * (error < -ILLEGAL / 2)

    def least_mean(self, values: Array) -> Array:
        """The expected value, by the most cautious of `[critic, ..., choice]` values."""
        return (self.probs * values.min(0)).sum(-1)

    def advantages(self, values: Array) -> Array:
        """Each choice's value less the expected one."""
        return values - (self.probs * values).sum(-1, keepdims=True)


class MultiCategorical(NamedTuple):
    """Independent choices, with their logits side by side. An action holds a place in each group.

    Values are laid out as the logits are, and an action's value is the sum over its places.
    """

    logits: Array
    groups: tuple[int, ...]

    @property
    def _firsts(self) -> np.ndarray:
        return np.cumsum((0, *self.groups[:-1]), dtype=np.int32)

    @property
    def _real(self) -> np.ndarray:
        """`(group, choice)`: false where a row is longer than its group."""
        return np.arange(max(self.groups)) < np.array(self.groups)[:, None]

    def _rows(self, flat: Array, padding: float = 0.0) -> Array:
        """`(..., group, choice)`."""
        if (real := self._real).all():
            return flat.reshape(flat.shape[:-1] + real.shape)
        places = (self._firsts[:, None] + np.arange(real.shape[1])) * real
        return namespace(flat).take(flat, places, axis=-1) + np.float32(padding) * ~real

    def _flat(self, rows: Array) -> Array:
        flat = rows.reshape((*rows.shape[:-2], -1))
        return flat if self._real.all() else flat[..., np.flatnonzero(self._real)]

    @property
    def _each(self) -> Categorical:
        # Padding must lose even to an illegal choice.
        return Categorical(self._rows(self.logits, 4 * ILLEGAL))

    @property
    def log_probs(self) -> Array:
        return self._flat(self._each.log_probs)

    @property
    def probs(self) -> Array:
        return self._flat(self._each.probs)

    @property
    def log_total(self) -> Array:
        return self._each.log_total.sum(-1)

    def mode(self) -> Array:
        return self._each.mode() + self._firsts

    def shifted(self, noise: Array) -> Array:
        """The sample that standard Gumbel `noise` stands for."""
        return self._replace(logits=self.logits + noise).mode()

    def log_prob(self, action: Array) -> Array:
        return self._each.log_prob(action - self._firsts).sum(-1)

    def entropy(self) -> Array:
        return self._each.entropy().sum(-1)

    def divergence_to(self, other: "MultiCategorical") -> Array:
        return self._each.divergence_to(other._each).sum(-1)

    def error(self, action: Array) -> Array:
        return self._each.error(action - self._firsts).sum(-1)

    def least_mean(self, values: Array) -> Array:
        """Critics may split one sum differently among the groups, so only sums are compared."""
        return (self.probs * values).sum(-1).min(0)

    def advantages(self, values: Array) -> Array:
        return self._flat(self._each.advantages(self._rows(values)))


Choice: TypeAlias = Categorical | MultiCategorical


def choice_among(actions: DiscreteActions, logits: Array, illegal: Array = None) -> Choice:
    """`illegal` has 1 for each entry of a mask that is 0."""
    if illegal is not None:
        barred = actions.barred(illegal)
        # A mask that allows nothing, as after an episode's last step, rules nothing out.
        logits = logits + ILLEGAL * (barred - namespace(barred).min(barred, axis=-1, keepdims=True))
    return MultiCategorical(logits, actions.groups) if actions.groups else Categorical(logits)


def random_actions(spaces: Spaces, rng: np.random.Generator, obs: np.ndarray) -> np.ndarray:
    """Uniform over the legal actions of each encoded observation, on the networks' scale."""
    if spaces.observations.mask is None:
        return spaces.actions.random(rng, len(obs))
    return _uniform(spaces, obs).shifted(rng.random((len(obs), spaces.actions.size)))


def is_legal(spaces: Spaces, obs: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Whether each encoded observation's mask allows the action beside it."""
    if spaces.observations.mask is None:
        return np.ones(len(obs), bool)
    return _uniform(spaces, obs).log_prob(unit) > ILLEGAL / 2


def _uniform(spaces: Spaces, obs: np.ndarray) -> Choice:
    actions, mask = spaces.actions, obs[:, spaces.observations.legal]
    assert isinstance(actions, DiscreteActions)
    logits = np.zeros((len(obs), actions.size), np.float32)
    return choice_among(actions, logits, (mask < 0.5).astype(np.float32))


def chosen(per_action: Array, action: Array) -> Array:
    """Pick one entry of the last axis for each discrete action."""
    return (per_action * (action[..., None] == np.arange(per_action.shape[-1]))).sum(-1)
