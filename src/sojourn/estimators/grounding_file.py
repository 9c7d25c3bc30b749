"""The grounding file."""

import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.settings import number
from sojourn.core.spaces import Spaces
from sojourn.estimators.grounding import Grounding, Transformer
from sojourn.maths.moments import Scaler
from sojourn.networks.tensor_file import TensorFile, Tensors, flattened, stored_mlp
from sojourn.simulators.dynamics import MOST_FACTOR, Dynamics

GROUNDING_FILE = TensorFile("grounding", 1)


def save_grounding(grounding: Grounding, path: Path) -> None:
    GROUNDING_FILE.write(path, *_take_apart(grounding))


def read_grounding(source: str | os.PathLike[str]) -> Grounding:
    return GROUNDING_FILE.read(source, _put_together)


def checksum(grounding: Grounding) -> int:
    description, tensors = _take_apart(grounding)
    return zlib.crc32(repr(description).encode() + b"".join(map(bytes, tensors.values())))


def _take_apart(grounding: Grounding) -> tuple[dict[str, Any], Tensors]:
    description: dict[str, Any] = {
        "format_version": GROUNDING_FILE.version,
        "spaces": grounding.spaces.to_json(),
        "dynamics": grounding.dynamics.described(),
        "spread": grounding.dynamics.spread,
        "noise": grounding.noise,
        "baseline": grounding.baseline,
        "transformer": None,
    }
    if grounding.failure:  # optional, so that earlier files keep their checksums
        description["failure"] = grounding.failure
    tensors: Tensors = {}
    if (it := grounding.transformer) is not None:
        networks = {"network": it.network} | ({"forward": it.forward} if it.forward else {})
        outlines = {name: (len(each.weights), each.activation) for name, each in networks.items()}
        description["transformer"] = {"reach": it.reach, "keep": it.keep, "networks": outlines}
        scaler = {"scaler.mean": it.scaler.mean, "scaler.gain": it.scaler.gain}
        tensors = flattened(scaler, networks)
    return description, tensors


def _put_together(description: dict[str, Any], tensors: Tensors) -> Grounding:
    spaces, transformer = Spaces.from_json(description["spaces"]), None
    if saved := description["transformer"]:
        outlines = saved["networks"].items()
        networks = {name: stored_mlp(tensors, name, *outline) for name, outline in outlines}
        transformer = Transformer(
            Scaler(tensors["scaler.mean"], tensors["scaler.gain"]),
            networks["network"],
            number("reach", saved["reach"], float, 0),
            number("keep", saved["keep"], float, 0),
            networks.get("forward"),
        )
    spread = number("spread", description["spread"], float, 1, MOST_FACTOR)
    baseline = description["baseline"]
    grounding = Grounding(
        spaces,
        replace(Dynamics.of(description["dynamics"]), spread=spread),
        transformer,
        number("noise", description["noise"], float, 0),
        baseline and {mark: float(value) for mark, value in baseline.items()},
        str(description.get("failure", "")) or None,
    )
    if transformer is not None:  # whatever is wrong fails here, and not at the first step
        obs = transformer.scaler.mean[None, : spaces.observations.checked().size]
        grounding.change(obs, spaces.actions.to_unit(spaces.idle), np.random.default_rng(0))
    return grounding
