"""Fitting a network to rows that are all at hand, outside any run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from sojourn.core.arrays import Array
from sojourn.core.errors import TrainingError
from sojourn.core.settings import setting

UPDATES_PER_CALL = 100


@dataclass(frozen=True)
class Regression:
    """Subclasses write `step`."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    updates: int = setting(4000, "Updates of each network.", least=1)
    batch_size: int = setting(256, "Steps in an update.", least=1)
    learning_rate: float = setting(3e-3, "Adam's rate at the start; it falls to zero.")

    def step(self, state: Any, batch: Any, rate: Array, key: Array) -> Any:
        raise NotImplementedError

    def descents(
        self, state: Any, tables: Sequence[tuple[Any, np.ndarray]], rng: np.random.Generator
    ) -> Iterator[Any]:
        """The state, every so many updates.

        Each table is a nest of arrays, and the rows to draw from. A batch has a part of each.
        """
        calls = -(-self.updates // UPDATES_PER_CALL)
        rates = self.learning_rate * np.cos(np.linspace(0, np.pi / 2, calls, endpoint=False)) ** 2
        shape = min(self.updates, UPDATES_PER_CALL), self.batch_size
        for rate in rates.astype(np.float32):
            batches = [
                jax.tree.map(partial(np.take, indices=rng.choice(pool, shape), axis=0), table)
                for table, pool in tables
            ]
            keys = rng.integers(2**32, size=(shape[0], 2), dtype=np.uint32)
            # The count is no part of the compiled program, so any count may share one.
            with jax.enable_x64(False):
                state = jax.device_get(_scan(replace(self, updates=1), state, batches, rate, keys))
            yield state

    def fitted(
        self, state: Any, tables: Sequence[tuple[Any, np.ndarray]], rng: np.random.Generator
    ) -> Any:
        for state in self.descents(state, tables, rng):  # noqa: B020
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
                raise TrainingError("The estimator diverged. Lower its learning_rate.")
        return state


@partial(jax.jit, static_argnames="method")
def _scan(method: Regression, state: Any, batches: Any, rate: Array, keys: Array) -> Any:
    def update(state: Any, inputs: tuple[Any, Array]) -> tuple[Any, None]:
        key = jax.random.wrap_key_data(inputs[1], impl="threefry2x32")
        return method.step(state, inputs[0], rate, key), None

    return jax.lax.scan(update, state, (batches, keys))[0]
