"""Reading and replacing the step at which an environment truncates its episodes."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from sojourn.core.errors import InputError

# A wrapper's `spec` is None around an environment that was never registered, so its limit is read
# from this attribute.
_LIMIT = "_max_episode_steps"


def time_limit(env: Any) -> int | None:
    """For a vector environment, the longest of its members' limits."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv):
        return _longest([time_limit(member) for member in inner.envs])
    if isinstance(inner, AsyncVectorEnv):
        if not all(inner.call("has_wrapper_attr", _LIMIT)):
            return None
        return _longest(list(inner.get_attr(_LIMIT)))
    if limits := [getattr(layer, _LIMIT) for layer in _limiting(env)]:
        return min(limits)
    if (spec := env.spec) is None:
        return None
    if isinstance(inner, VectorEnv):  # `make_vec` leaves the registered limit in place
        return _longest([spec.kwargs.get("max_episode_steps", spec.max_episode_steps)])
    return spec.max_episode_steps


def set_time_limit(env: Any, limit: int) -> None:
    """Replace the limit that it has. Simulators cut episodes at `limit` in any case."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv):
        for member in inner.envs:
            set_time_limit(member, limit)
    elif isinstance(inner, AsyncVectorEnv):
        if time_limit(inner):
            inner.set_attr(_LIMIT, limit)
    elif isinstance(inner, VectorEnv):
        if (own := time_limit(env)) and own < limit:
            raise InputError(
                f"This vector environment cuts its episodes at {own:,} steps, which "
                f"--max-episode-steps cannot raise. Pass max_episode_steps={limit} to `make_vec`."
            )
    else:
        for layer in _limiting(env):
            setattr(layer, _LIMIT, limit)


def _limiting(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            yield env
        env = env.env


def _longest(limits: list[Any]) -> int | None:
    """Gymnasium writes no limit as None, or as -1."""
    return int(max(limits)) if all(limit and limit > 0 for limit in limits) else None
