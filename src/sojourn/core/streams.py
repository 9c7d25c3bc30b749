"""Keeping what environments print out of standard output."""

import os
import sys


def reserve_stdout() -> int:
    """A private descriptor for standard output. Descriptor 1 then leads to standard error.

    So it also holds for C code and for child processes, which know nothing of `sys.stdout`.
    """
    sys.stdout.flush()
    reserved = os.dup(1)
    os.dup2(2, 1)
    return reserved
