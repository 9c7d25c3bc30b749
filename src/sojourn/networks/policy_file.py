"""The policy file: safetensors, with a JSON description. Loading it runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sojourn.core.errors import InputError
from sojourn.core.files import replacing
from sojourn.core.spaces import Spaces
from sojourn.maths.moments import Scaler
from sojourn.networks.actor import Actor, outputs
from sojourn.networks.mlp import ACTIVATIONS, MLP
from sojourn.networks.policy import Policy

FILE_NAME = "policy.safetensors"
FORMAT_VERSION = 1
METADATA_KEY = "sojourn.policy"


def save_policy(policy: Policy, path: Path) -> None:
    actor, network = policy.actor, policy.actor.network
    tensors = {"scaler.mean": policy.scaler.mean, "scaler.gain": policy.scaler.gain}
    for index, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        tensors |= {f"layers.{index}.weight": weight, f"layers.{index}.bias": bias}
    if actor.log_std is not None:
        tensors["log_std"] = actor.log_std
    description = {
        "format_version": FORMAT_VERSION,
        "spaces": policy.spaces.to_json(),
        "head": actor.head,
        "layers": len(network.weights),
        "activation": network.activation,
        "layer_norm": network.layer_norm,
    }
    with replacing(path) as file:
        file.write(save(tensors, {METADATA_KEY: json.dumps(description)}))


def read_policy(source: str | os.PathLike[str]) -> Policy:
    path = Path(source).expanduser()
    if path.is_dir():
        path = path / FILE_NAME
    if not path.is_file():
        raise InputError(f"There is no policy at {path}. Give a run folder or its {FILE_NAME}.")
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this Sojourn reads up to "
                    f"{FORMAT_VERSION}. Upgrade Sojourn."
                )
            return _assemble(description, file.get_tensors())
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a whole Sojourn policy ({cause}). Copy it from its run again."
        ) from error


def _assemble(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> Policy:
    spaces, head = Spaces.from_json(description["spaces"]), description["head"]
    layers = range(description["layers"])
    network = MLP(
        tuple(tensors[f"layers.{index}.weight"] for index in layers),
        tuple(tensors[f"layers.{index}.bias"] for index in layers),
        description["activation"],
        description["layer_norm"],
    )
    scaler = Scaler(tensors["scaler.mean"], tensors["scaler.gain"])
    if network.activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {network.activation!r}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("it holds NaN or infinity")
    if not scaler.mean.shape == scaler.gain.shape == (spaces.observations.size,):
        raise ValueError("its statistics do not fit its observations")
    if network(scaler.mean).shape != (outputs(head, spaces),):
        raise ValueError("its layers do not fit its actions")
    policy = Policy(scaler, Actor(network, tensors.get("log_std"), head, spaces))
    policy.distribution(scaler.mean)  # fails here, not at the first action, on an unknown head
    return policy
