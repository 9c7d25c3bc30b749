"""Reading Minari data sets, in HDF5, Arrow or Parquet storage."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from sojourn.core.errors import InputError, check_version
from sojourn.core.files import first_bytes
from sojourn.core.spaces import Columns
from sojourn.data.formats.arrays import array_roles, as_log
from sojourn.data.formats.stores import Hdf5Store, NpzStore
from sojourn.data.log import Log, agreed_lengths, as_flag, boundaries_after, mark_ends
from sojourn.data.names import listing, natural
from sojourn.data.reading import Reading
from sojourn.data.recording import About, Declared, End

TABLE, METADATA = "main_data.hdf5", "metadata.json"
EXTRAS, EXTRAS_VERSION = "sojourn.npz", 1
"""What Minari's layout has no place for: see `minari_writer`."""
GROUP = "episode_"

Gather = Callable[[str], tuple[np.ndarray, np.ndarray]]
"""From a member's name to its rows, end to end, and how many each episode has."""


def data_folder(folder: Path) -> Path | None:
    """Where a Minari data set keeps its files, if `folder` is one or is that place."""
    for place in (folder / "data", folder):
        if (place / TABLE).is_file() or ((place / METADATA).is_file() and (place / "0").is_dir()):
            return place
    return None


def is_minari(store: Hdf5Store) -> bool:
    return f"{GROUP}0/terminations" in store.keys


def read_minari_hdf5(store: Hdf5Store, folder: Path) -> Log:
    has_metadata = (folder / METADATA).is_file()
    metadata = _metadata(folder) if has_metadata else _checked(dict(store.file.attrs))
    members = {name.replace("_index_", ""): keys for name, keys in store.episodes(GROUP).items()}
    about, shapes = _described(metadata, "HDF5")

    def gather(name: str) -> tuple[np.ndarray, np.ndarray]:
        keys = members[name]
        if len(shapes.get(name, ())) < 2 or store.layout(keys[0])[0][1:] == shapes[name]:
            return store.gather(keys)
        from sojourn.data.formats.arrow import decode_images

        lengths = np.array([store.layout(key)[0][0] for key in keys])
        store.reading.claim(8 * int(lengths.sum()))
        frames = (frame for key in keys for frame in store.file[key][()])
        return decode_images(frames, lengths.sum(), store.reading), lengths

    log = _log(about, metadata, list(members), shapes, gather, folder, store.reading)
    return replace(log, ids=store.numbers(GROUP))


def read_minari_tables(folder: Path, reading: Reading) -> Log:
    import pyarrow as pa

    from sojourn.data.formats.arrow import column_names, decode_images, read_columns, to_array

    metadata = _metadata(folder)
    about, shapes = _described(metadata, metadata["data_format"].capitalize())
    episodes = sorted(
        (path.name for path in folder.iterdir() if path.name.isdecimal()), key=natural
    )
    paths = [sorted((folder / episode).glob("part-*")) for episode in episodes]
    columns = [name for name in column_names(paths[0][0]) if name not in ("infos", "episode_id")]
    tables = [pa.concat_tables(read_columns(p, columns, reading) for p in each) for each in paths]
    table, rows = pa.concat_tables(tables), np.array(list(map(len, tables)))

    def gather(name: str) -> tuple[np.ndarray, np.ndarray]:
        root, *path = name.split("/")
        column = table[root].combine_chunks()
        for key in path:
            column = column.field(key)
        if pa.types.is_binary(column.type):
            array = decode_images((cell.as_py() for cell in column), len(column), reading)
        else:
            array = to_array(column, name).reshape(len(column), *shapes.get(name, ()))
        # Everything but the observations ends in a row of padding.
        return (
            (array, rows) if root == "observations" else (array[~boundaries_after(rows)], rows - 1)
        )

    names = [*shapes, "rewards", "terminations", "truncations"]
    log = _log(about, metadata, names, shapes, gather, folder, reading)
    return replace(log, ids=np.array(episodes))


def _metadata(folder: Path) -> dict[str, Any]:
    first_bytes(folder / METADATA)
    return _checked(json.loads((folder / METADATA).read_bytes()))


def _checked(metadata: dict[str, Any]) -> dict[str, Any]:
    version = str(metadata.get("minari_version", "0")).lstrip("~=<>^ ")
    if not version.startswith("0"):
        raise InputError(f"it has Minari's version {version}, newer than 0.x. Upgrade Sojourn.")
    check_version("it", metadata.get("sojourn", {}).get("format_version", 1), EXTRAS_VERSION)
    return metadata


def _described(metadata: Mapping[str, Any], storage: str) -> tuple[About, dict[str, Any]]:
    """What the metadata says, and the shape of each member that it has a space for."""
    from sojourn.core.gymnasium_spaces import fields_of
    from sojourn.data.formats.minari_spaces import space_from_json

    spaces = {
        root: space_from_json(json.loads(metadata[key])) if metadata.get(key) else None
        for root, key in (("observations", "observation_space"), ("actions", "action_space"))
    }
    shapes = {
        f"{root}/{field.name}".rstrip("/"): field.shape
        for root, space in spaces.items()
        if space is not None
        for field in fields_of(space)
    }
    spec, ours = json.loads(metadata.get("env_spec") or "{}"), metadata.get("sojourn", {})
    observed, acted = spaces.values()
    limit, env = spec.get("max_episode_steps"), spec.get("id")
    declared = Declared(observed, acted, limit, env, metadata.get("env_spec"))
    columns = Columns(*(tuple(map(str, names)) for names in ours.get("columns", ())))
    return About(f"Minari {storage}", columns=columns, declared=declared), shapes


def _log(
    about: About,
    metadata: Mapping[str, Any],
    names: list[str],
    shapes: Mapping[str, Any],
    gather: Gather,
    folder: Path,
    reading: Reading,
) -> Log:
    absent = metadata.get("sojourn", {}).get("absent", [])
    text = [name for name in names if name.startswith("observations/") and name not in shapes]
    if text and shapes:
        about.notes.append(f"Fields that hold no numbers are skipped: {listing(text)}.")
        absent = absent + text
    roles = array_roles([name for name in names if name not in absent], reading)
    arrays, lengths = {}, {}
    for name in roles.used:
        arrays[name], rows = gather(name)
        lengths[name] = rows - name.startswith(("observations", "infos"))
    steps = agreed_lengths(lengths)
    if len(steps) < (promised := metadata.get("total_episodes", 0)):
        about.problems.append(
            f"This is a partial copy: {len(steps):,} of the {promised:,} episodes that it lists."
        )
    if "sojourn" in metadata:
        with ZipFile(folder / EXTRAS) as file:
            store = NpzStore(file, reading)
            extras = store.read(store.keys)
        if len(extras["ends"]) == len(steps):  # unless Minari has added episodes since
            return _restored(as_log(about, roles, arrays, steps), steps, extras)
    flags = {flag: as_flag(key, arrays[key]) for flag, key in roles.flags.items()}
    ends = mark_ends(flags, boundaries := boundaries_after(steps))
    return as_log(about, roles, arrays, np.where(boundaries, ends, np.int8(0)))


def _restored(log: Log, steps: np.ndarray, extras: Mapping[str, np.ndarray]) -> Log:
    """Give back the last steps that were held back for want of a successor."""
    held = extras["held_back"]
    places = steps.cumsum()[held]
    if log.actions is not None and held.any():
        log.actions = np.insert(log.actions, places, extras["actions"], axis=0)
    if log.rewards is not None and held.any():
        log.rewards = np.insert(log.rewards, places, extras["rewards"], axis=0)
    log.is_final = boundaries_after(steps + 1)
    log.is_final[log.is_final] = ~held
    log.ends = boundaries_after(steps + held).astype(np.int8)
    log.ends[log.ends != 0] = [End(end) for end in extras["ends"]]
    return log
