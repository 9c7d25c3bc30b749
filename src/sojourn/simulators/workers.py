"""A batch of slow environments, shared between this process and worker processes.

Workers are fresh interpreters, not `multiprocessing` children: forking beside JAX's threads can
deadlock, and spawning would run a user's unguarded script a second time.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import IO, Any, cast

import cloudpickle
import numpy as np

from sojourn.core.errors import InputError, TrainingError
from sojourn.core.machine import take_standard_input
from sojourn.core.streams import reserve_stdout
from sojourn.simulators.deadline import OutOfTimeError, current_deadline, stop_at
from sojourn.simulators.failures import described
from sojourn.simulators.interface import Outcome, Simulator


class WorkerSimulator:
    """Gives the same results as `open_share(size)` would alone."""

    def __init__(self, open_share: Callable[[int], Simulator], size: int, processes: int) -> None:
        self.size = size
        cuts = np.linspace(0, size, min(processes, size) + 1).astype(int).tolist()
        self._own_share, *self._shares = (slice(*pair) for pair in pairwise(cuts))
        recipe = cloudpickle.dumps(open_share)
        self._workers = [_Worker(recipe, share.stop - share.start) for share in self._shares]
        self._own = open_share(self._own_share.stop)

    def reset(self, seed: int) -> np.ndarray:
        return np.concatenate(self._everywhere("reset", lambda share: seed + share.start))

    def step(self, actions: Any) -> Outcome:
        parts = self._everywhere("step", lambda share: actions[share])
        return Outcome(*map(np.concatenate, zip(*parts, strict=True)))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._own.close()

    def _everywhere(self, method: str, argument: Callable[[slice], Any]) -> list[Any]:
        for worker, share in zip(self._workers, self._shares, strict=True):
            worker.send((method, argument(share), current_deadline.get()))
        try:
            own = getattr(self._own, method)(argument(self._own_share))
        except OutOfTimeError as error:  # the workers' replies must still be read
            own = error
        replies = [own, *(worker.receive() for worker in self._workers)]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


class _Worker:
    def __init__(self, recipe: bytes, size: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self.send((recipe, size))

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports why the worker went
            _send(cast(IO[bytes], self._process.stdin), message)

    def receive(self) -> Any:
        try:
            reply = pickle.load(cast(IO[bytes], self._process.stdout))
        except (EOFError, pickle.UnpicklingError):
            reply = f"It exited with status {self._process.wait()}."
        if isinstance(reply, str):
            raise TrainingError(
                f"An environment failed in a worker process. {reply}\n"
                "To keep environments in this process, pass --simulator gymnasium."
            )
        return reply

    def close(self) -> None:
        try:
            self._process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError):
        while True:
            yield pickle.load(pipe)


def serve() -> None:
    """A worker's whole life: answer the parent's requests until its pipe closes."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # the parent needs it, to finish its round
        signal.signal(stop, signal.SIG_IGN)
    requests, replies = take_standard_input(), os.fdopen(reserve_stdout(), "wb")
    simulator = None
    try:
        recipe, size = pickle.load(requests)
        simulator = pickle.loads(recipe)(size)
        for method, argument, deadline in _messages(requests):
            try:
                with stop_at(deadline):
                    reply = getattr(simulator, method)(argument)
            except OutOfTimeError as error:
                reply = error
            _send(replies, reply)
    except (InputError, TrainingError) as error:
        _send(replies, str(error))
    except Exception as error:
        _send(replies, f"{described(error)}.")
    finally:
        if simulator is not None:
            simulator.close()
