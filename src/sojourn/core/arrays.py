"""Lets one formula run on NumPy arrays on the host and on JAX arrays in compiled code."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a JAX tracer."""

Metrics: TypeAlias = dict[str, Array]


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever `array` belongs to."""
    return array.__array_namespace__()


def affordable_rows(most: int, width: int, least: int = 1) -> int:
    """How many rows of this width to sample, so that wide data costs no more than 100 columns."""
    return max(min(most, most * 100 // max(width, 1)), min(least, most))
