"""A run that Sojourn 0.4 began must see its task as 0.4 did, or its checkpoint would not fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PLAIN_SPACES = ContextVar("plain_spaces", default=False)
"""Whether spaces are inferred without origins, masks, switches or several choices at once."""


@contextmanager
def plain_spaces(plain: bool) -> Iterator[None]:
    token = PLAIN_SPACES.set(plain)
    try:
        yield
    finally:
        PLAIN_SPACES.reset(token)
