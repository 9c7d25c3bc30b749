"""What this process may use, and when its clock started."""

import math
import os
import time
from contextlib import suppress
from contextvars import ContextVar
from io import BufferedReader
from pathlib import Path

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

command_started: ContextVar[float] = ContextVar("command_started")
"""Set by the command line, so that budgets and reported times include start-up."""


def job_started() -> float:
    return command_started.get(time.monotonic())


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "sojourn"


def take_standard_input() -> BufferedReader:
    """A child's pipe from its parent, moved out of reach of libraries and of the user's code.

    On Windows, loading a DLL hangs while another thread waits to read standard input.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def cores() -> int:
    """The cores that this process may use. Affinity or a container can allow fewer than exist."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):  # no container, or no quota
        quota, period = map(int, CPU_QUOTA.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count
