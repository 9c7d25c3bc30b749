"""Writing Minari data sets.

Minari needs an action, a reward and a successor for every step, and none is made up for it. A last
step with no known successor is held back in a file beside the data, where only Sojourn looks.
Missing actions have width zero, and missing rewards are NaN.
"""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sojourn.core.files import replacing_folder
from sojourn.data.formats.minari import EXTRAS, EXTRAS_VERSION, GROUP, METADATA, TABLE
from sojourn.data.formats.minari_spaces import space_to_json
from sojourn.data.recording import End, Recording, named

MINARI_VERSION = "0.5.3"


def write_minari(recording: Recording, path: Path) -> None:
    """`recording` must declare both of its spaces."""
    held_back = recording.last_rows[~recording.has_final]
    optional = {"actions": recording.actions, "rewards": recording.rewards}
    with replacing_folder(path) as folder:
        (data := folder / "data").mkdir()
        with h5py.File(data / TABLE, "w") as file:
            _write_episodes(file, recording)
        extras: dict[str, Any] = {k: v[held_back] for k, v in optional.items() if v is not None}
        np.savez(data / EXTRAS, ends=recording.ends, held_back=~recording.has_final, **extras)
        declared = recording.about.declared
        versioned = re.sub(r"[^\w-]", "_", path.name) + "-v0" * (
            not re.search(r"-v\d+$", path.name)
        )
        metadata = {
            "dataset_id": versioned,
            "minari_version": MINARI_VERSION,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "total_episodes": len(recording.lengths),
            "total_steps": len(recording) - len(held_back),
            "dataset_size": round((data / TABLE).stat().st_size / 1e6, 1),
            "observation_space": json.dumps(space_to_json(declared.observation_space)),
            "action_space": json.dumps(space_to_json(declared.action_space)),
            **({"env_spec": declared.env_spec} if declared.env_spec else {}),
            "sojourn": {
                "format_version": EXTRAS_VERSION,
                "absent": [key for key, array in optional.items() if array is None],
                "columns": recording.about.columns,
            },
        }
        (data / METADATA).write_text(json.dumps(metadata, indent=2))


def _write_episodes(file: Any, recording: Recording) -> None:
    rows = len(recording)
    actions = np.empty((rows, 0), "f4") if recording.actions is None else recording.actions
    rewards = np.full(rows, np.nan) if recording.rewards is None else recording.rewards
    keys = [re.sub(r"/(\d+)(?=/|$)", r"/_index_\1", key) for key, _ in named("", recording.obs)]
    episodes = zip(recording.first_rows, recording.lengths, recording.has_final, strict=True)
    for index, (first, length, has_final) in enumerate(episodes):
        steps = length - (not has_final)
        group, span = file.create_group(f"{GROUP}{index}"), slice(first, first + steps)
        group.attrs.update(id=index, total_steps=steps)
        for key, (name, obs) in zip(keys, recording.obs.items(), strict=True):
            final = recording.finals[name][index : index + 1]
            group[f"observations{key}"] = np.concatenate([obs[span], final])
        last = np.arange(steps) == steps - 1
        terminal = has_final and recording.ends[index] == End.TERMINAL
        group["actions"], group["rewards"] = actions[span], rewards[span]
        group["terminations"], group["truncations"] = last & terminal, last & (not terminal)
