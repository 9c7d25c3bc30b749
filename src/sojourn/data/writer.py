"""Saving a recording: as a Minari data set, or as an npz file if the path says so."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.files import replacing
from sojourn.core.gymnasium_spaces import fields_of, space_of
from sojourn.core.observations import nest, path_of
from sojourn.core.spaces import Actions, DiscreteActions
from sojourn.data.formats.minari_writer import write_minari
from sojourn.data.recording import End, Recording, named, successors


def write_recording(recording: Recording, actions: Actions | None, path: Path) -> list[str]:
    """`actions` is their space. Returns what the user should know of the result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unknown = int((~recording.has_final).sum())
    if os.fspath(path).lower().endswith(".npz"):
        write_npz(npz_arrays(recording), path)
        lost = 0 < unknown < len(recording.has_final)
        return ["Only some final observations are known, so the npz file has none."] * lost
    write_minari(_with_spaces(recording, actions), path)
    note = (
        f"{unknown:,} episodes have no final observation, and none is made up. Minari sees each "
        "without its last step; Sojourn reads them whole."
    )
    return [note] * bool(unknown)


def npz_arrays(recording: Recording) -> dict[str, Any]:
    arrays = {
        **dict(named("observations", recording.obs)),
        "actions": recording.actions,
        "rewards": recording.rewards,
        "terminals": recording.terminated,
        "timeouts": recording.truncated,
    }
    terminal = recording.ends == End.TERMINAL
    if terminal.all() and (recording.lengths == recording.lengths.max()).sum() > 1:
        # With no timeout beside them, `terminals` at a time limit would be taken for timeouts.
        arrays["terminated"] = recording.terminated
    if recording.has_final.all():
        following = {
            name: successors(obs, recording.finals[name], recording.last_rows)
            for name, obs in recording.obs.items()
        }
        arrays.update(named("next_observations", following))
    return {key: array for key, array in arrays.items() if array is not None}


def write_npz(arrays: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


def _with_spaces(recording: Recording, actions: Actions | None) -> Recording:
    """Declare the spaces that Minari needs, and give the arrays those shapes."""
    observed, recorded = recording.about.declared.observation_space, recording.actions
    if observed is None or {field.name for field in fields_of(observed)} != set(recording.obs):
        observed = nest(
            {path_of(name): _box(array) for name, array in recording.obs.items()},
            spaces.Dict,
            spaces.Tuple,
        )
    acted: spaces.Space[Any]
    if actions is None or recorded is None:
        acted = spaces.Box(0, 0, (0,))
    else:
        acted = space_of(actions)
        recorded = recorded.reshape(-1, *acted.shape or ())
        if isinstance(actions, DiscreteActions):
            recorded = recorded.astype(acted.dtype, copy=False)
    declared = recording.about.declared._replace(observation_space=observed, action_space=acted)
    return replace(recording, actions=recorded, about=replace(recording.about, declared=declared))


def _box(array: np.ndarray) -> spaces.Box:
    if array.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, array.shape[1:], array.dtype.type)
    low, high = (
        (0, 1) if array.dtype == bool else (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    )
    return spaces.Box(low, high, array.shape[1:], array.dtype.type)
