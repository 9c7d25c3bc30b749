"""Networks are frozen dataclasses that JAX can see into.

Equinox wraps each method as it is looked up, which alone would cost as much as an action.
"""

from dataclasses import MISSING, dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(*, default: Any = MISSING) -> Any:
    """A field that is part of the structure, and holds no array."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def module(cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
