"""Opening strangers' files, and writing so that a crash leaves the old content or the new."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sojourn.core.errors import InputError

PICKLED = "holds pickled objects, which could run code and are never opened"
PARTIAL = ".partial"


def first_bytes(path: Path) -> bytes:
    """How a file starts. One that cannot hold what the user hopes for is refused by name."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from error
    if not start:
        raise InputError(f"{path} is empty (0 bytes). Save or copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    # A safetensors file starts with a length, which can look like a pickle's first bytes.
    pickled = re.match(rb"\x80[\x02-\x05][^\0]", start) or path.suffix in (".pkl", ".pickle")
    if pickled:
        raise InputError(f"{path} {PICKLED}. Save it in another format where it was made.")
    if (
        start.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"))
        and start[8:9] != b"{"
    ):
        raise InputError(f"{path} is compressed. Unpack it first.")
    return start


def paths_in(data: Any) -> list[str]:
    """A path, or a list of them as a shell leaves a glob. Anything else has none."""
    items = data if isinstance(data, list | tuple) else [data]
    return (
        list(map(os.fspath, items)) if all(isinstance(x, str | os.PathLike) for x in items) else []
    )


def printable(text: str) -> str:
    """Names from a file must not be able to drive the terminal that shows them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def new_path(out: str | os.PathLike[str]) -> Path:
    """Where to write something that must not take the place of anything."""
    path = Path(out).expanduser()
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another name, or remove it.")
    return path


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which appears at `path` only once it is complete."""
    partial = _partial(path.absolute())
    try:
        partial.mkdir()
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is wholly on disk."""
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: a number that is not finite becomes null, and an unknown object its `str`."""
    return json.dumps(_finite(value), indent=indent, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
