"""Divergences between two sets of feature rows, as losses for a network that scores them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sojourn.core.arrays import Array


def logistic(our_logit: Array, target_logit: Array) -> Array:
    """Least where the logit is log(target's density / ours)."""
    return jnp.mean(jax.nn.softplus(our_logit)) + jnp.mean(jax.nn.softplus(-target_logit))


def both(network: Callable[[Array], Array], ours: Array, target: Array) -> tuple[Array, Array]:
    """The scores of two equally large sets, from one pass."""
    first, second = network(jnp.concatenate([ours, target])).reshape(2, -1)
    return first, second


def slopes(network: Callable[[Array], Array], ours: Array, target: Array, key: Array) -> Array:
    """Along each feature, at a random point between each pair of rows."""
    between = ours + jax.random.uniform(key, (len(ours), 1)) * (target - ours)
    return jax.grad(lambda x: network(x).sum())(between)


def squared_slopes(
    network: Callable[[Array], Array], ours: Array, target: Array, key: Array
) -> Array:
    return jnp.sum(slopes(network, ours, target, key) ** 2, axis=-1)
