"""LeRobot data sets, versions 1 to 3: their tables, without the videos."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sojourn.core.errors import InputError
from sojourn.core.spaces import Columns
from sojourn.data.formats.arrays import as_log, in_order
from sojourn.data.formats.arrow import column_names, decode_images, read_columns, shards, to_array
from sojourn.data.log import Log, as_flag
from sojourn.data.names import assign_roles, listing, natural
from sojourn.data.ordering import find_episodes
from sojourn.data.reading import Reading
from sojourn.data.recording import About, End, closes_episode

NEWEST = 3
ENDS = {
    "dones": End.DONE,
    "timeouts": End.TIMEOUT,
    "terminals": End.TERMINAL,
    "terminated": End.TERMINAL,
}
"""What each flag means. Of two on one row, the later counts."""


def is_lerobot(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file() or (folder / "meta_data").is_dir()


def read_lerobot(folder: Path, reading: Reading) -> Log:
    info, paths = _contents(folder)
    about, features = About(f"LeRobot {info['codebase_version']}"), info["features"]
    kinds = {
        name: feature.get("dtype") or feature.get("_type") for name, feature in features.items()
    }
    videos = [name for name, kind in kinds.items() if kind in ("video", "VideoFrame")]
    images = [name for name, kind in kinds.items() if kind in ("image", "Image")]
    if videos:
        about.notes.append(f"Videos are skipped: {listing(videos)}.")
    if images and not reading.obs:
        about.notes.append(f"Images are skipped unless --obs names them: {listing(images)}.")
    skipped = videos if reading.obs else videos + images
    roles = assign_roles([name for name in column_names(paths[0]) if name not in skipped], reading)
    table = pa.concat_tables(read_columns(path, roles.used, reading) for path in paths)
    arrays = {
        name: decode_images((cell["bytes"].as_py() for cell in table[name]), len(table), reading)
        if name in images
        else to_array(table[name], name)
        for name in roles.used
    }
    labels = [arrays[name] for name in roles.episode]
    clock = arrays[roles.clock[0]].reshape(-1) if roles.clock else None
    order, ends = find_episodes(len(table), labels, clock, about)
    arrays = {name: array[order] for name, array in arrays.items()}
    last = closes_episode(ends)
    # `next.done` can be on for an episode's last few rows, so it is read on the last alone.
    for flag, end in ENDS.items():
        if name := roles.flags.get(flag):
            ends[as_flag(name, arrays[name]) & last] = end

    found, promised = last.sum(), info["total_episodes"]
    if found < promised:
        about.problems.append(
            f"This is a partial copy: {found:,} of the {promised:,} episodes that it lists."
        )
    about.columns = Columns(*(_names(features, keys, arrays) for keys in (roles.obs, roles.action)))
    log = as_log(about, replace(roles, next_obs=[]), arrays, ends)
    if roles.episode:
        log.ids = arrays[roles.episode[-1]].reshape(-1)[log.last_steps]
    log.obs = in_order({name.removeprefix("observation."): x for name, x in log.obs.items()})
    return log


def _contents(folder: Path) -> tuple[dict[str, Any], list[Path]]:
    """The description, in the form of the later versions, and the tables that are present."""
    if not (folder / "meta" / "info.json").is_file():
        described = json.loads((folder / "train" / "dataset_info.json").read_bytes())
        return described | {"codebase_version": "v1", "total_episodes": 0}, shards(folder / "train")
    info = json.loads((folder / "meta" / "info.json").read_bytes())
    if int(re.findall(r"\d+", info["codebase_version"])[0]) > NEWEST:
        raise InputError(
            f"it has LeRobot's format version {info['codebase_version']}, and Sojourn reads up to "
            f"v{NEWEST}. Upgrade Sojourn."
        )
    pattern = Path(re.sub(r"\{[^}]*\}", "*", info["data_path"]))
    if pattern.is_absolute() or ".." in pattern.parts:
        raise InputError(f"its data_path {info['data_path']!r} leads out of the data set.")
    if not (paths := sorted(folder.glob(str(pattern)), key=lambda path: natural(str(path)))):
        raise InputError(f"none of its tables, {pattern}, is here. Download the data set whole.")
    return info, paths


def _names(features: dict[str, Any], keys: list[str], arrays: dict[str, Any]) -> tuple[str, ...]:
    """The names of a lone vector's entries, which may lie in a list within a list or a dict."""
    names = features.get(keys[0], {}).get("names") if len(keys) == 1 else None
    flat = np.ravel(list(names.values()) if isinstance(names, dict) else names or []).tolist()
    fits = flat and arrays[keys[0]].shape[1:] == (len(set(flat)),)
    return tuple(map(str, flat)) if fits else ()
