"""The trained part of a policy: standardised observations in, a distribution over actions out."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.spaces import Spaces
from sojourn.maths.distributions import Categorical, Gaussian, SquashedGaussian
from sojourn.networks.mlp import MLP

LOG_STD_RANGE = (-5.0, 2.0)


class Actor(eqx.Module):
    """A network and the head that reads its output.

    categorical    logits of the discrete actions
    gaussian       a mean, with one deviation for all states
    tanh-gaussian  the same, with the mean passed through tanh
    squashed       a mean and a deviation, with samples passed through tanh
    """

    network: MLP
    log_std: Array | None
    head: str = eqx.field(static=True)
    spaces: Spaces = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        rng: np.random.Generator,
        spaces: Spaces,
        hidden: Sequence[int],
        activation: str,
        head: str = "gaussian",
        std: float = 1.0,
        hidden_gain: float = 1.0,
    ) -> "Actor":
        """`head` is for continuous actions; discrete ones always get the categorical head."""
        head = "categorical" if spaces.discrete else head
        sizes = (spaces.observations.size, *hidden, outputs(head, spaces))
        network = MLP.create(rng, sizes, activation, hidden_gain=hidden_gain, output_gain=0.01)
        log_std = np.full(spaces.actions.size, math.log(std), np.float32)
        return cls(network, log_std if head.endswith("gaussian") else None, head, spaces)

    def __call__(self, obs: Array) -> Any:
        out = self.network(obs)
        match self.head:
            case "categorical":
                return Categorical(out)
            case "gaussian":
                return Gaussian(out, self.log_std)
            case "tanh-gaussian":
                return Gaussian(namespace(out).tanh(out), self.log_std)
            case "squashed":
                size, (low, high) = self.spaces.actions.size, LOG_STD_RANGE
                spread = (namespace(out).tanh(out[..., size:]) + 1) / 2
                return SquashedGaussian(Gaussian(out[..., :size], low + (high - low) * spread))
        raise ValueError(f"unknown head {self.head!r}")


def outputs(head: str, spaces: Spaces) -> int:
    return spaces.actions.size * (2 if head == "squashed" else 1)
