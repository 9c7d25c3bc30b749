"""What this process may use, and when its clock started."""

import os
import time
from contextvars import ContextVar

command_started: ContextVar[float] = ContextVar("command_started")
"""Set by the command line, so that budgets and reported times include start-up."""


def job_started() -> float:
    return command_started.get(time.monotonic())


def cores() -> int:
    """The cores that this process may run on, which can be fewer than the host has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
