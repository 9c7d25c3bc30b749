"""A deadline that simulators check between one environment's step or reset and the next."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sojourn.core.errors import TrainingError

current_deadline: ContextVar[float] = ContextVar("current_deadline", default=math.inf)
"""On the monotonic clock."""
TOO_FEW_STEPS = "The time ran out before the environment had given enough steps. Raise --seconds."


class OutOfTimeError(TrainingError):
    """The deadline passed. A simulator that raised this must be reset before it is used again."""

    def __init__(self, message: str = TOO_FEW_STEPS) -> None:
        super().__init__(message)


@contextmanager
def stop_at(deadline: float) -> Iterator[None]:
    token = current_deadline.set(min(deadline, current_deadline.get()))
    try:
        yield
    finally:
        current_deadline.reset(token)


def check_deadline() -> None:
    if time.monotonic() >= current_deadline.get():
        raise OutOfTimeError
