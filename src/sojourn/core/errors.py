"""The failures that Sojourn explains instead of showing a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and a remedy."""


class RunChangedError(InputError):
    """A checkpoint does not fit the data, spaces or settings that its run now has."""

    def __init__(self, message: str, data_changed: bool = False) -> None:
        super().__init__(message)
        self.data_changed = data_changed


class TrainingError(RuntimeError):
    """A run went wrong after it had started. What it had saved is intact."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run as Ctrl-C does."""


def check_version(path: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this Sojourn reads up to {newest}. "
            "Upgrade Sojourn."
        )


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
