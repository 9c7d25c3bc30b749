"""The folder in which a run keeps its policy, checkpoint, metrics and record."""

import os
import time
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import save

from sojourn.core.errors import InputError
from sojourn.core.files import replacing, to_json
from sojourn.networks import policy_file
from sojourn.networks.policy import Policy

FORMAT_VERSION = 1
RECORD, METRICS, CHECKPOINT = "run.json", "metrics.jsonl", "checkpoint.safetensors"


class RunFolder:
    def __init__(self, out: str | os.PathLike[str] | None, label: str) -> None:
        """Claim `out`, which must be new or empty, or else a fresh folder under `runs`."""
        if out is not None:
            self.path = Path(out).expanduser()
            if not _claim(self.path):
                raise InputError(
                    f"{self.path} already exists, and a run is never overwritten. "
                    "Choose another --out, or remove it."
                )
            return
        stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        self.path = next(path for name in names if _claim(path := Path("runs", name)))

    def write_record(self, record: Mapping[str, Any]) -> None:
        with replacing(self.path / RECORD) as file:
            file.write(to_json({"format_version": FORMAT_VERSION, **record}, indent=2).encode())

    def append_metrics(self, row: dict[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(to_json(row) + "\n")

    def save_policy(self, policy: Policy) -> None:
        policy_file.save_policy(policy, self.path / policy_file.FILE_NAME)

    def save_checkpoint(self, state: Any, position: Mapping[str, Any]) -> None:
        """Every array of `state` under its dotted path, and where the run stood."""
        tensors = {
            jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf, order="C")
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        description = to_json({"format_version": FORMAT_VERSION, **position})
        with replacing(self.path / CHECKPOINT) as file:
            file.write(save(tensors, {"sojourn.checkpoint": description}))


def _claim(path: Path) -> bool:
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            return False
        (path / METRICS).touch(exist_ok=False)  # only one of two racing processes can do this
    except OSError as error:
        if isinstance(error, FileExistsError) and path.exists():
            return False
        raise InputError(
            f"Cannot make the run folder {path}: {error}. Choose another --out."
        ) from error
    return True
