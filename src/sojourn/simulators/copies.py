"""The environments of a batch, each made when it is first reset, and so within a deadline."""

from collections.abc import Callable
from typing import Any

from sojourn.core.errors import InputError
from sojourn.simulators.failures import close_all


class Copies:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self.made: list[Any] = []

    def get(self, index: int) -> Any:
        while len(self.made) <= index:
            env = self._make()
            if any(_innermost(env) is _innermost(other) for other in self.made):
                raise InputError(
                    "The function given as env returned the same environment twice, but several "
                    "copies run at once. Make a new one in each call."
                )
            self.made.append(env)
        return self.made[index]

    def close(self) -> None:
        close_all(self.made)


def _innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)
