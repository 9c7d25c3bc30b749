"""A team's data: any that Sojourn reads, once for each agent."""

import glob
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from zipfile import BadZipFile, ZipFile

from sojourn.core.errors import InputError
from sojourn.core.files import paths_in, replacing_folder
from sojourn.core.spaces import Actions
from sojourn.data.formats.arrays import agents_among, could_be_agents
from sojourn.data.names import natural
from sojourn.data.reader import SUFFIXES, TEAM_MARK, agents_of_table, is_data_set, read_recording
from sojourn.data.recording import Recording
from sojourn.data.writer import npz_arrays, write_npz, write_recording

LAYOUTS = (
    "Give a folder with a file or data set named after each agent, a table with an `agent` column, "
    "an npz file with arrays like agent_0/observations, or a dict of data by agent."
)


def read_team(data: Any, **options: Any) -> dict[str, Recording]:
    if not (parts := agents_in(data, certain=True)):
        raise InputError(f"The demonstrations are not keyed by agent. {LAYOUTS}")
    recordings = {}
    for name, (source, agent) in parts.items():
        with blaming_agent(name):
            recording = read_recording(source, agent=agent, **options)
        recordings[name] = replace(recording, name=f"the data of {name}")
    return recordings


@contextmanager
def blaming_agent(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For {name}: {error}") from None


def agents_in(data: Any, *, certain: bool) -> dict[str, tuple[Any, str | None]]:
    """Where each agent's data is, and its name within that if others' is there too.

    Unless it is `certain` to be a team's, only data that no single agent's could be is taken.
    """
    if isinstance(data, Mapping):
        nested = all(isinstance(own, Mapping) or paths_in(own) for own in data.values())
        keyed = nested and (certain or could_be_agents(data))
        return {str(name): (own, None) for name, own in data.items() if keyed}
    paths = [Path(path).expanduser() for path in paths_in(data)]
    if len(paths) == 1 and paths[0].is_dir() and not is_data_set(paths[0]):
        certain |= (paths[0] / TEAM_MARK).exists()
        paths = [path for path in paths[0].iterdir() if not path.name.startswith((".", "~$"))]
        paths = [path for path in paths if path.is_dir() or path.suffix.lower() in SUFFIXES]
    elif len(paths) <= 1:
        source = paths[0] if paths else data
        if paths and not source.exists():
            if not certain:
                return {}
            if found := sorted(glob.glob(str(source))):  # noqa: PTH207
                return agents_in(found, certain=True)
            read_recording(source)  # which says what is wrong
        return {name: (source, name) for name in _named_within(source, certain=certain)}
    named = {unquote(path.name if path.is_dir() else path.stem): path for path in paths}
    if certain and len(named) < len(paths):
        raise InputError(f"Two files of {data} are named after one agent. Keep one for each.")
    return {name: (named[name], None) for name in sorted(named, key=natural) if certain}


def _named_within(source: Any, *, certain: bool) -> list[str]:
    with suppress(BadZipFile, OSError, AttributeError, TypeError), ZipFile(source) as archive:
        keys = archive.namelist()
        if certain and all("/" in key for key in keys):
            return list(dict.fromkeys(unquote(key.partition("/")[0]) for key in keys))
        return list(map(unquote, agents_among(keys)))
    return agents_of_table(source) if certain else []


def write_team(recordings: Mapping[str, tuple[Recording, Actions]], path: Path) -> None:
    """As one npz file if the path says so, or else a folder with a Minari data set for each."""
    path.parent.mkdir(parents=True, exist_ok=True)
    safe = {quote(name, safe="").replace(".", "%2E"): own for name, own in recordings.items()}
    if os.fspath(path).lower().endswith(".npz"):
        each = {name: npz_arrays(recording) for name, (recording, _) in safe.items()}
        write_npz({f"{name}/{key}": own[key] for name, own in each.items() for key in own}, path)
        return
    with replacing_folder(path) as folder:
        for name, own in safe.items():
            write_recording(*own, folder / name)
        (folder / TEAM_MARK).write_text(json.dumps({"agents": list(recordings)}))
