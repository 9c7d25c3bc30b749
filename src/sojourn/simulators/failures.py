"""Errors that say how a user's environment went wrong, and at which step."""

import logging
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.errors import InputError, TrainingError

OLD_INTERFACE = "Write it to the current interface, or wrap it with the `shimmy` package."
_SOJOURN = str(Path(__file__).parents[1])


def described(error: Exception) -> str:
    """Its type, its message and where it was raised, in the user's own code if that has a part."""
    text = type(error).__name__ + (f": {error}" if str(error) else "")
    libraries = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if not frame.filename.startswith(_SOJOURN)]
    own = [frame for frame in foreign if not frame.filename.startswith(libraries)]
    if not foreign:
        return text
    frame = (own or foreign)[-1]
    return f"{text} ({frame.filename}, line {frame.lineno}, in {frame.name})"


def step_failure(error: Exception, step: int) -> Exception:
    """What to raise for an `error` in the `step` of an episode, counted from 1."""
    # Wrappers unpack the result first, so the message is all that shows its length.
    if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
        return InputError(
            "The environment's step returned four values, as the old Gym's did, and not the five "
            f"(observation, reward, terminated, truncated, info). {OLD_INTERFACE}"
        )
    if isinstance(error, InputError):
        return InputError(f"At step {step:,} of an episode: {error}")
    return TrainingError(
        f"The environment failed at step {step:,} of an episode with {described(error)}."
    )


@contextmanager
def failing_in(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, TrainingError):
        raise
    except Exception as error:
        raise TrainingError(f"The environment failed in {what} with {described(error)}.") from error


def checked_reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    """The first observation and the info."""
    with failing_in("reset"):
        result = env.reset(**arguments)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(
            f"The environment's reset returned {type(result).__name__}, and not the pair "
            f"(observation, info). {OLD_INTERFACE}"
        )
    return result[0], {} if result[1] is None else result[1]


def close_all(envs: Iterable[Any]) -> None:
    """A failure here must neither hide an earlier one nor discard finished work."""
    for env in envs:
        try:
            env.close()
        except Exception as error:
            logging.getLogger(__name__).warning(
                "The environment failed to close: %s.", described(error)
            )


def check_finite(steps: np.ndarray, obs: np.ndarray, reward: np.ndarray | None = None) -> None:
    """Each has a row for each environment. `steps` counts an episode's, and is 0 at its reset."""
    for values in (obs,) if reward is None else (obs, reward):
        # This runs at every step, and counting is quicker than `all`.
        if np.count_nonzero(np.isfinite(values)) == values.size:
            continue
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        value = "NaN" if np.isnan(values[place]) else f"{values[place]}inity"
        what = f"in observation column {place[-1]}" if values is obs else "as its reward"
        if step := steps[place[0]]:
            raise TrainingError(
                f"The environment gave {value} {what} at step {step:,} of an episode. "
                "Check its arithmetic, also under extreme actions."
            )
        raise TrainingError(
            f"The environment gave {value} {what} at its reset, before step 1. "
            "Check how it starts an episode."
        )
