"""Ctrl-C and SIGTERM stop a run, but never in the middle of a round."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sojourn.core.errors import Terminated

ERRORS = {signal.SIGINT: KeyboardInterrupt, signal.SIGTERM: Terminated}


class Interrupts:
    def __init__(self) -> None:
        self.mid_round = False
        """While this is set, the run's state is not one that can be saved."""
        self._received: type[KeyboardInterrupt] | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Handlers that the user's program has set are left alone."""
        usual = signal.SIG_DFL, signal.default_int_handler
        ours = [number for number in ERRORS if signal.getsignal(number) in usual]
        in_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._receive) for number in ours if in_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def held_off(self) -> Iterator[None]:
        """A first signal waits until this ends. A second does not."""
        self.mid_round = True
        yield
        self.mid_round = False
        if self._received:  # also one that was raised earlier, where a callback swallowed it
            raise self._received

    def _receive(self, number: int, _: Any) -> None:
        insistent, self._received = self._received is not None, ERRORS[signal.Signals(number)]
        if insistent or not self.mid_round:
            raise self._received
