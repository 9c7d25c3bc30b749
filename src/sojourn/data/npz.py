"""NumPy's npz files."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from sojourn.core.errors import InputError
from sojourn.core.files import replacing
from sojourn.core.spaces import Observations
from sojourn.core.step import Step
from sojourn.data.recording import named


def read_npz(path: Path, wanted: Callable[[str], bool]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The wanted arrays, and the names of all. The others stay unread: they may be pickles."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of an npz file.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty (0 bytes). Save or copy it again.")
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            return {key: file[key] for key in file if wanted(key)}, list(file)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, MemoryError) as error:
        cause = (
            "it holds pickled objects, which could run code" if "pickle" in str(error) else error
        )
        raise InputError(
            f"{path} cannot be read as an npz file: {cause}. "
            "Save plain numeric arrays with numpy.savez."
        ) from error


def write_steps(path: Path, steps: Step, observations: Observations) -> None:
    """Save episodes laid end to end under D4RL's keys, with observations as the task gave them."""
    arrays = {"rewards": steps.reward, "terminals": steps.terminated, "timeouts": steps.truncated}
    if steps.action is not None:
        arrays["actions"] = steps.action
    for key, obs in (("observations", steps.obs), ("next_observations", steps.next_obs)):
        fields = {field.name: array for field, array in observations.split(obs).items()}
        arrays.update(named(key, fields))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)
