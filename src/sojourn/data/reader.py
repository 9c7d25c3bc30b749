"""The one reader behind every DATA argument."""

import csv
import glob
import json
import math
import os
import re
import reprlib
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.files import first_bytes, paths_in
from sojourn.data.alignment import settle_alignment
from sojourn.data.ends import settle_ends
from sojourn.data.formats import d3rlpy, minari, robomimic
from sojourn.data.formats.arrays import holds_a_team, read_arrays
from sojourn.data.formats.stores import DictStore, Hdf5Store, NpzStore, npy_layout, read_npy
from sojourn.data.log import Log, assemble
from sojourn.data.names import listing, natural
from sojourn.data.reading import Reading
from sojourn.data.recording import About, End, Recording, concatenate
from sojourn.data.screening import check_together

if TYPE_CHECKING:
    from sojourn.data.formats.sheet import Sheet

SUFFIXES = (".csv", ".tsv", ".parquet", ".arrow", ".feather", ".npz", ".npy", ".h5", ".hdf5")
"""The files that are read from a folder. A file that is named may be called anything."""
TEAM_MARK = "team.json"
"""Tells a folder of agents from a folder of one agent's episodes."""
_DAMAGE = (BadZipFile, csv.Error, zlib.error, EOFError, OSError, json.JSONDecodeError)
"""What libraries raise when they cannot decode a file's bytes."""
_UNEXPECTED = (LookupError, NotImplementedError, TypeError, ValueError)
"""What an intact file causes when it does not hold what its format promises."""


def read_recording(data: Any, time_limit: float | None = None, **options: Any) -> Recording:
    """`time_limit` is the environment's. `options` are the fields of `Reading`."""
    reading = Reading.of(options)
    if sources := paths_in(data):
        name = sources[0] + f" and {len(sources) - 1} more" * (len(sources) > 1)
        paths = sorted(
            {path for each in sources for path in _locate(each)}, key=lambda p: natural(str(p))
        )
        reading.several_files = len(paths) > 1
        parts = [_read_path(path, reading) for path in paths]
        with _blaming(name):
            recording = replace(concatenate(parts), name=name)
            if reading.several_files and not reading.keep_outliers:
                check_together(parts, recording)
    else:
        with _blaming("the data"):
            recording = assemble(_from_memory(data, reading), reading)
    actions, columns = recording.actions, recording.about.columns
    # A table's 1 and 1.0 are the same to whoever saved it.
    if actions is not None and len(columns.actions) == 1 and not (actions % 1).any():
        recording = replace(recording, actions=actions.astype(np.int64))
    if time_limit and reading.alignment == "after" and not recording.about.alignment_unknown:
        time_limit -= 1  # a table has already lost each episode's first step
    return settle_alignment(settle_ends(recording, time_limit, reading.ends), reading.alignment)


def _locate(data: str) -> list[Path]:
    path = Path(data).expanduser()
    downloaded = (
        Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    )
    if not path.exists() and re.search(r"-v\d+$", data) and downloaded.is_dir():
        path = downloaded
    if path.is_file() or (path.is_dir() and is_data_set(path)):
        return [path]
    if (path / TEAM_MARK).is_file():
        agents = sorted((each.name for each in path.iterdir() if each.is_dir()), key=natural)
        example = path / next(iter(agents), "AGENT")
        raise InputError(f"In {path}: {holds_a_team(agents)} give its folder, such as {example}.")
    if path.is_dir():
        found = [each for each in path.iterdir() if each.suffix.lower() in SUFFIXES]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    # Hidden files, and Office's lock files, are no one's logs.
    found = [each for each in found if not each.name.startswith((".", "~$"))]
    if not (found := [each for each in found if each.is_file() or is_data_set(each)]):
        if path.is_dir() and (sets := [each.name for each in path.iterdir() if is_data_set(each)]):
            raise InputError(
                f"{path} holds the data sets {listing(sorted(sets))}. Give one of them, or "
                f"'{path / '*'}' for all. If they are a team's, pass it to `coordinate --demos`."
            )
        problem = f"holds no file that ends in {', '.join(SUFFIXES)}" if path.is_dir() else ""
        raise InputError(
            f"{path} {problem or 'does not exist'}. Give a file, a data set's folder, a folder of "
            "episodes or a pattern such as 'logs/*.csv'."
        )
    return found


def is_data_set(folder: Path) -> bool:
    marks = ("state.json", "meta/info.json", "meta_data")
    return bool(minari.data_folder(folder)) or any((folder / mark).exists() for mark in marks)


@contextmanager
def _blaming(name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {name}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"In {name}: cannot open {error.filename}: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{name} cannot be read, so it may be truncated or damaged ({error}). "
            "Copy or save it again."
        ) from error
    except _UNEXPECTED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{name} is not laid out as Sojourn expects ({cause}). Pick what to read with --obs "
            "and --action, or save it as plain arrays or a table of numbers."
        ) from error


def _read_path(path: Path, reading: Reading) -> Recording:
    signature = b"" if path.is_dir() else first_bytes(path)
    with _blaming(path):
        log = _from_file(path, signature, reading) if signature else _from_folder(path, reading)
        unflagged = len(log.ends) and log.ends[-1] in (0, End.UNFINISHED)
        if reading.several_files and unflagged and not log.ends[:-1].any():
            log.ends[-1] = End.TIMEOUT  # the file is the episode
        return replace(assemble(log, reading), name=str(path))


def _from_file(path: Path, signature: bytes, reading: Reading) -> Log:
    """A file goes by its first bytes, whatever it is called. Arrow is imported only for tables."""
    if signature.startswith(b"PK") or path.suffix == ".npz":
        with ZipFile(path) as archive:
            return read_arrays(NpzStore(archive, reading))
    if signature.startswith(b"\x89HDF") or path.suffix in (".h5", ".hdf5"):
        return _from_hdf5(path, reading)
    from sojourn.data.formats.tables import read_table

    return read_table(_open_sheet(path, signature, reading), reading)


def agents_of_table(source: Any) -> list[str]:
    """The names in a table's `agent` column. Any other data has none."""
    from sojourn.data.formats.sheet import Sheet, agents_on

    if not isinstance(source, Path):
        return agents_on(Sheet.of_frame(source)) if hasattr(source, "__arrow_c_stream__") else []
    if source.is_dir() or (signature := first_bytes(source)).startswith((b"PK", b"\x89HDF")):
        return []
    with _blaming(source):
        return agents_on(_open_sheet(source, signature, Reading()))


def _open_sheet(path: Path, signature: bytes, reading: Reading) -> "Sheet":
    from sojourn.data.formats.arrow import column_names, read_columns
    from sojourn.data.formats.delimited import open_delimited
    from sojourn.data.formats.sheet import Sheet

    if signature.startswith(b"\x93NUMPY"):
        with path.open("rb") as file:
            shape, dtype = npy_layout(file, "it")
            reading.claim(math.prod(shape) * dtype.itemsize)
            file.seek(0)
            return Sheet.of_array(read_npy(file))
    if signature.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        about = About("Parquet" if signature.startswith(b"PAR1") else "Arrow")
        return Sheet(about, column_names(path), lambda names: read_columns(path, names, reading))
    return open_delimited(path, reading)


def _from_hdf5(path: Path, reading: Reading) -> Log:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        store = Hdf5Store(file, reading)
        if minari.is_minari(store):
            return minari.read_minari_hdf5(store, path.parent)
        if robomimic.is_robomimic(store):
            return robomimic.read_robomimic(store)
        return d3rlpy.read_d3rlpy(store) if d3rlpy.is_d3rlpy(store) else read_arrays(store)


def _from_folder(folder: Path, reading: Reading) -> Log:
    if place := minari.data_folder(folder):
        if not (place / minari.TABLE).is_file():
            return minari.read_minari_tables(place, reading)
        first_bytes(place / minari.TABLE)
        return _from_hdf5(place / minari.TABLE, reading)
    from sojourn.data.formats import imitation, lerobot

    if lerobot.is_lerobot(folder):
        return lerobot.read_lerobot(folder, reading)
    return imitation.read_imitation(folder, reading)


def _from_memory(data: Any, reading: Reading) -> Log:
    if isinstance(data, Mapping):
        return read_arrays(DictStore(data, reading))
    from sojourn.data.formats.sheet import Sheet
    from sojourn.data.formats.tables import read_table

    if isinstance(data, np.ndarray):
        return read_table(Sheet.of_array(data), reading)
    if hasattr(data, "__arrow_c_stream__"):
        return read_table(Sheet.of_frame(data), reading)
    raise InputError(
        f"DATA must be a path or a dict of arrays, or a data frame, not {reprlib.repr(data)}."
    )
