"""Playing whole episodes with a saved policy or any function."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.imports import import_users_module
from sojourn.core.machine import cores
from sojourn.core.settings import number
from sojourn.core.spaces import ContinuousActions, DiscreteActions, Spaces
from sojourn.networks.policy import Policy
from sojourn.networks.policy_file import read_policy
from sojourn.simulators.rollouts import Episode, play
from sojourn.simulators.task import Task

MOST_AT_ONCE = 32


def play_episodes(source: Any, task: Task, episodes: int, seed: int) -> list[Episode]:
    """Episode i starts as Gymnasium's `reset(seed=seed + i)` would."""
    episodes, seed = number("episodes", episodes, int, 1), number("seed", seed, int, 0)
    policy = _resolve(source)
    if isinstance(policy, Policy):
        _check_fit(policy.spaces, task)
    # A function may remember, so it gets one episode at a time. Only native batches are faster.
    batched = isinstance(policy, Policy) and (task.native or task.vector_size is not None)
    played: list[Episode] = []
    with closing(task.open(min(episodes, MOST_AT_ONCE) if batched else 1, cores())) as simulator:
        width = simulator.size if batched else 1

        def act(obs: np.ndarray) -> np.ndarray:
            if batched:
                return policy(task.spaces.observations.decode(obs))
            action = _checked(policy(task.spaces.observations.decode(obs[0])), task.spaces)
            return np.repeat(action[None], len(obs), axis=0)

        while len(played) < episodes:
            if hasattr(policy, "reset"):
                policy.reset()
            played += play(simulator, act, seed + len(played), min(width, episodes - len(played)))
    return played


def _resolve(source: Any) -> Callable[[Any], Any]:
    if callable(source):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"policy must be a path or a function, not {type(source).__name__}.")
    module, _, name = os.fspath(source).rpartition(":")
    if not (module and name.isidentifier()) or Path(source).exists():
        return read_policy(source)
    if not callable(function := getattr(import_users_module(module), name, None)):
        raise InputError(f"The module {module} has no function named {name!r}.")
    return function


def _check_fit(spaces: Spaces, task: Task) -> None:
    if _outline(spaces) != _outline(task.spaces):
        raise InputError(
            f"The policy has {spaces}, but {task.name} has {task.spaces}. "
            "Check the environment's id, version and arguments."
        )


def _outline(spaces: Spaces) -> tuple[Any, ...]:
    """What a policy and a task must agree on. A clone may know only some actions or bounds."""
    shapes = {field.name: field.shape for field in spaces.observations.fields}
    return shapes, spaces.discrete or spaces.actions.size


def _checked(action: Any, spaces: Spaces) -> np.ndarray:
    array, actions = np.asarray(action), spaces.actions
    if array.dtype.kind in "biuf" and np.isfinite(array).all():
        if isinstance(actions, ContinuousActions) and array.size == actions.size:
            return array.reshape(actions.shape).astype(np.result_type(array, actions.dtype))
        if isinstance(actions, DiscreteActions) and array.size == 1 and actions.allow(array).all():
            return array.reshape(()).astype(np.int64)
    raise InputError(f"The policy returned {action!r}, but the task's actions are {actions}.")
