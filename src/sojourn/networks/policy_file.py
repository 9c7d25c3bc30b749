"""The policy file: safetensors, with a JSON description. Loading it runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sojourn.core.errors import InputError, check_version
from sojourn.core.files import first_bytes, replacing
from sojourn.core.settings import number
from sojourn.core.spaces import Columns, Spaces
from sojourn.maths.moments import Scaler
from sojourn.networks.actor import MOST_CHUNK, Actor
from sojourn.networks.encoder import GRU, MOST_HISTORY, Encoder
from sojourn.networks.mlp import ACTIVATIONS, MLP
from sojourn.networks.policy import Policy
from sojourn.networks.vision import Vision

FILE_NAME = "policy.safetensors"
FORMAT_VERSION = 2
METADATA_KEY = "sojourn.policy"
MOST_BYTES = 2**28
SINCE_VERSION_2: dict[str, Any] = {"history": 1, "recurrent": False, "chunk": 1, "columns": {}}
"""Version 1 is version 2 without these."""


def save_policy(policy: Policy, path: Path) -> None:
    description, tensors = take_apart(policy)
    with replacing(path) as file:
        file.write(save(tensors, {METADATA_KEY: json.dumps(description)}))


def read_policy(source: str | os.PathLike[str]) -> Policy:
    path = Path(source).expanduser()
    if path.is_dir():
        path = path / FILE_NAME
    if not path.is_file():
        raise InputError(f"There is no policy at {path}. Give a run folder or its {FILE_NAME}.")
    check_size(path)
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
            check_version(path, description["format_version"], FORMAT_VERSION)
            tensors = file.get_tensors()
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error
    try:
        return _checked(put_together(description, tensors), tensors)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error


def check_size(path: Path) -> None:
    if first_bytes(path).startswith(b"PK"):
        raise InputError(
            f"{path} is an archive, such as a pickled model of another library, and is not opened. "
            "Pass a function that calls that model, as module:function."
        )
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit for a policy is "
            f"{MOST_BYTES // 2**20} MiB. Check that it is the right file."
        )


def _damaged(path: Path, error: Exception) -> InputError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return InputError(
        f"{path} is not a whole Sojourn policy, so it may be truncated ({cause}). "
        "Copy it from its run again."
    )


def take_apart(policy: Policy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    actor, network, encoder = policy.actor, policy.actor.network, policy.actor.encoder
    tensors = {"scaler.mean": policy.scaler.mean, "scaler.gain": policy.scaler.gain}
    tensors |= {"log_std": actor.log_std, "probes": actor.probes, "zoom": actor.zoom}
    networks = {"layers": network}
    if encoder is not None:
        tensors["change_gain"] = encoder.change_gain
        for index, eye in enumerate(encoder.eyes):
            networks[f"image{index}.patches"] = eye.patches
            networks[f"image{index}.neighbourhoods"] = eye.neighbourhoods
        if encoder.gru is not None:
            networks |= {"gru.input": encoder.gru.from_input, "gru.state": encoder.gru.from_state}
    for name, layers in networks.items():
        for index, (weight, bias) in enumerate(zip(layers.weights, layers.biases, strict=True)):
            tensors |= {f"{name}.{index}.weight": weight, f"{name}.{index}.bias": bias}
    description = {
        "format_version": FORMAT_VERSION,
        "spaces": policy.spaces.to_json(),
        "columns": policy.columns._asdict(),
        "head": actor.head,
        "chunk": actor.chunk,
        "history": encoder.history if encoder else 1,
        "recurrent": bool(encoder and encoder.gru),
        "layers": len(network.weights),
        "activation": network.activation,
        "layer_norm": network.layer_norm,
    }
    return description, {k: np.asarray(v, order="C") for k, v in tensors.items() if v is not None}


def put_together(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> Policy:
    description = SINCE_VERSION_2 | description
    spaces = Spaces.from_json(description["spaces"])
    observations = spaces.observations.checked()
    history = number("history", description["history"], int, 1, MOST_HISTORY)
    chunk = number("chunk", description["chunk"], int, 1, MOST_CHUNK)

    def mlp(name: str, layers: int = 1, activation: str = "relu", layer_norm: bool = False) -> MLP:
        weights, biases = (
            tuple(tensors[f"{name}.{index}.{kind}"] for index in range(layers))
            for kind in ("weight", "bias")
        )
        return MLP(weights, biases, activation, layer_norm)

    eyes = tuple(
        Vision(mlp(f"image{index}.patches"), mlp(f"image{index}.neighbourhoods"))
        for index in range(len(observations.pixels))
    )
    gru = GRU(mlp("gru.input"), mlp("gru.state")) if description["recurrent"] else None
    change_gain = tensors["change_gain"] if history > 1 else None
    encodes = eyes or gru or history > 1
    actor = Actor(
        mlp("layers", *(description[key] for key in ("layers", "activation", "layer_norm"))),
        tensors.get("log_std"),
        description["head"],
        spaces,
        chunk,
        tensors.get("probes"),
        tensors.get("zoom"),
        Encoder(eyes, change_gain, gru, history, observations) if encodes else None,
    )
    columns = Columns(**{role: tuple(names) for role, names in description["columns"].items()})
    return Policy(Scaler(tensors["scaler.mean"], tensors["scaler.gain"]), actor, columns)


def _checked(policy: Policy, tensors: dict[str, np.ndarray]) -> Policy:
    """Whatever is wrong fails here, and not at the first action."""
    actor, scaler, actions = policy.actor, policy.scaler, policy.spaces.actions
    if actor.network.activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {actor.network.activation!r}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("it holds NaN or infinity")
    if not scaler.mean.shape == scaler.gain.shape == (policy.spaces.observations.size,):
        raise ValueError("its statistics do not fit its observations")
    _, action = policy.act(policy.blank_memory(), scaler.mean)
    chosen = actor.network.biases[-1] if actor.head == "categorical" else action
    if chosen.shape != (actions.size,) or policy.spaces.discrete != (actor.head == "categorical"):
        raise ValueError("its layers do not fit its actions")
    return policy
