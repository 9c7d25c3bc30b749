"""From a file or a dict of arrays, with D4RL's keys, to a checked recording."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.errors import InputError, unknown
from sojourn.data.ends import END_KEYS, MEANINGS, classify_ends
from sojourn.data.npz import read_npz
from sojourn.data.recording import Fields, Recording, episode_lengths, locate, named

KEYS = ("observations", "actions", "rewards", "next_observations", *END_KEYS)


def read_recording(
    data: Any,
    *,
    time_limit: int | None = None,
    ends: str | None = None,
    ends_matter: bool = False,
    states_only: bool = False,
) -> Recording:
    """`ends` says what the end flag means. With `states_only`, actions are not even read."""
    if ends is not None and ends not in MEANINGS:
        raise unknown("meaning of ends", ends, MEANINGS)

    def wanted(key: str) -> bool:
        root = key.partition("/")[0]
        return root in KEYS and not (states_only and root == "actions")

    if isinstance(data, Mapping):
        name, keys = "the data", list(map(str, data))
        raw = {key: value for key, value in _flattened(data) if wanted(key)}
    elif isinstance(data, str | os.PathLike):
        name = os.fspath(data)
        raw, keys = read_npz(Path(data).expanduser(), wanted)
    else:
        raise InputError(f"data must be a path or a dict of arrays, not {type(data).__name__}.")
    try:
        arrays = {key: _numeric(key, value) for key, value in raw.items()}
        return _assemble(name, arrays, keys, time_limit, ends, ends_matter)
    except InputError as error:
        raise InputError(f"In {name}: {error}") from None


def _flattened(nest: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nest.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _numeric(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        sizes = [len(row) if hasattr(row, "__len__") else 1 for row in value]
        row = next((row for row, size in enumerate(sizes) if size != sizes[0]), 0)
        raise InputError(
            f"`{key}` is ragged: row {row} has {sizes[row]} values and row 0 has {sizes[0]}. "
            "Give one row for each step, with episodes end to end."
        ) from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"`{key}` must be an array of numbers with a row for each step.")
    return array


def _assemble(
    name: str,
    arrays: dict[str, np.ndarray],
    keys: list[str],
    time_limit: int | None,
    ends: str | None,
    ends_matter: bool,
) -> Recording:
    obs, next_obs = _fields(arrays, "observations"), _fields(arrays, "next_observations")
    found = f"It has: {', '.join(keys) or 'nothing'}."
    if not obs:
        raise InputError(f"there is no `observations` array. {found}")
    if not all(array.size for array in obs.values()):
        raise InputError("`observations` is empty. Record at least one episode.")
    flags = {key: _flag(key, arrays[key]) for key in END_KEYS if key in arrays}
    if not flags:
        raise InputError(
            f"nothing marks where episodes end. Add `terminals`, `timeouts` or `dones`, "
            f"true on each episode's last row. {found}"
        )
    rows = len(next(iter(flags.values())))
    if rows == 0:
        raise InputError(f"`{next(iter(flags))}` is empty. Give it a row for each step.")
    for key, array in arrays.items():
        if len(array) != rows and not key.startswith("observations"):
            raise InputError(
                f"`{key}` has {len(array)} rows but `{next(iter(flags))}` has {rows}. "
                "Each needs one row for each step."
            )
    ended = np.any(list(flags.values()), axis=0)
    ended[-1] = True

    obs, next_obs, has_next = _with_successors(obs, next_obs, ended)
    actions, rewards = arrays.get("actions"), arrays.get("rewards")
    for key, fields in (("observations", obs), ("next_observations", next_obs)):
        for full_key, array in named(key, fields):
            _check_finite(full_key, array, ended)
    for key in arrays.keys() & {"actions", "rewards"}:
        _check_finite(key, arrays[key], ended)

    gaps = _gaps(obs, next_obs) & has_next
    thinned = bool((gaps & ~ended).mean() > 0.5)
    terminated, truncated, notes = classify_ends(
        flags, gaps, thinned=thinned, time_limit=time_limit, declared=ends, matters=ends_matter
    )
    return Recording(
        name,
        obs,
        actions,
        rewards,
        next_obs,
        has_next,
        terminated,
        truncated,
        thinned,
        tuple(notes),
    )


def _fields(arrays: Mapping[str, np.ndarray], root: str) -> Fields:
    parts = ((key.partition("/"), array) for key, array in sorted(arrays.items()))
    return {field: array for (first, _, field), array in parts if first == root}


def _flag(key: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array) or not ((array == 0) | (array == 1)).all():
        raise InputError(f"`{key}` must hold one 0 or 1 for each step.")
    return array.reshape(-1).astype(bool)


def _with_successors(
    obs: Fields, next_obs: Fields, ended: np.ndarray
) -> tuple[Fields, Fields, np.ndarray]:
    """One row of `obs` and of `next_obs` for each step, and which successors are known."""
    rows, lengths = np.arange(len(ended)), episode_lengths(ended)
    counts = {len(array) for array in obs.values()}
    if counts == {len(rows)} and next_obs:
        if _shapes(obs) != _shapes(next_obs):
            raise InputError(
                f"`next_observations` has shape {_shapes(next_obs)} but `observations` has "
                f"{_shapes(obs)}. They must be the same."
            )
        return obs, next_obs, np.ones_like(ended)
    if counts == {len(rows)}:
        return obs, _take(obs, rows + ~ended), ~ended
    if counts == {len(rows) + len(lengths)} and not next_obs:
        rows += np.repeat(np.arange(len(lengths)), lengths)
        return _take(obs, rows), _take(obs, rows + 1), np.ones_like(ended)
    count = next((count for count in counts if count != len(rows)), len(rows))
    where = f", so it stops in {locate(count, ended)}" if count < len(rows) else ""
    raise InputError(
        f"`observations` has {count} rows for {len(rows)} steps in {len(lengths)} episodes{where}. "
        "Give one for each step, or, without `next_observations`, one more for each episode."
    )


def _shapes(fields: Fields) -> str:
    return ", ".join(f"{name} {array.shape}".strip() for name, array in fields.items())


def _take(fields: Fields, rows: np.ndarray) -> Fields:
    return {name: array[rows] for name, array in fields.items()}


def _gaps(obs: Fields, next_obs: Fields) -> np.ndarray:
    """Rows whose successor is not the following row."""
    gaps = np.zeros(len(next(iter(obs.values()))), bool)
    for name, array in obs.items():
        following, stated = (part.reshape(len(gaps), -1) for part in (array, next_obs[name]))
        # Rounded alike, in case only one of the two was saved in single precision.
        gaps[:-1] |= (
            following[1:].astype("f4", copy=False) != stated[:-1].astype("f4", copy=False)
        ).any(1)
    return gaps


def _check_finite(key: str, array: np.ndarray, ended: np.ndarray) -> None:
    if (finite := np.isfinite(array)).all():
        return
    bad = np.argwhere(~finite.reshape(len(array), -1))
    row, column = bad[0]
    value = "NaN" if np.isnan(array[row].flat[column]) else "infinity"
    raise InputError(
        f"`{key}` holds {value} at {locate(row, ended)}, column {column} "
        f"(row {row}; {len(bad)} in all). Repair or remove those rows."
    )
