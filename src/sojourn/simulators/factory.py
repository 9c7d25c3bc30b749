"""From what the user passed as `env` to a function that makes environments."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from typing import Any

import cloudpickle
import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

import sojourn.tasks  # noqa: F401
from sojourn.core.errors import InputError
from sojourn.core.imports import import_users_module
from sojourn.simulators.dynamics import Dynamics, check_own_models
from sojourn.simulators.failures import close_all, described, failing_in
from sojourn.simulators.time_limits import set_time_limit

ROBOTICS = ("PointMaze_", "AntMaze_", "AdroitHand", "HandReach", "HandManipulate")
SMAX = "smax/"


class TeamEnvironmentError(InputError):
    """A job for a single agent was given a team's environment."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is a team's environment. Train in it with `sojourn coordinate`.")


@dataclass(frozen=True)
class Factory:
    """Makes the user's environment, here or in a worker process."""

    name: str
    origin: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any]
    dynamics: Dynamics

    @classmethod
    def resolve(cls, env: Any, kwargs: Mapping[str, Any], dynamics: Dynamics) -> "Factory":
        if isinstance(env, str) and env.startswith(SMAX):
            raise TeamEnvironmentError(env)
        if isinstance(env, str):
            return cls(env, _look_up(env), kwargs, dynamics)
        if callable(env):
            return cls(getattr(env, "__qualname__", type(env).__name__), env, kwargs, dynamics)
        raise InputError(
            "env must be a Gymnasium id or a function that makes a new environment, since several "
            f"copies run at once; got {type(env).__name__}. Try `env=lambda: gymnasium.make(...)`."
        )

    @property
    def untouched(self) -> bool:
        """Whether this is a registered class as it comes, with no argument or wrapper added."""
        spec = self.origin
        return (
            isinstance(spec, EnvSpec)
            and str(spec.entry_point).startswith("gymnasium.envs.")
            and not (self.kwargs or spec.kwargs or spec.additional_wrappers)
        )

    @cached_property
    def picklable(self) -> bool:
        try:
            cloudpickle.dumps(self)
        except Exception:  # an object may refuse with any error
            return False
        return True

    def check_picklable(self) -> None:
        if not self.picklable:
            raise InputError(
                f"{self.name} cannot be pickled, so workers cannot make it. "
                "Define it in a module, or pass --simulator gymnasium."
            )

    def __call__(self, time_limit: int | None = None) -> Any:
        """`time_limit` replaces the environment's own."""
        with _remarks_hushed():
            env = self._plain(time_limit)
            if time_limit is not None and isinstance(env, gymnasium.Env | VectorEnv):
                set_time_limit(env, time_limit)
            return self.dynamics.apply(env)

    def _plain(self, time_limit: int | None) -> Any:
        try:
            if not isinstance(self.origin, EnvSpec):
                return self.origin(**self.kwargs)
            limit = {} if time_limit is None else {"max_episode_steps": time_limit}
            options: dict[str, Any] = {"disable_env_checker": True, **self.kwargs, **limit}
            return gymnasium.make(self.origin, **options)
        except Exception as error:
            remedy = "Check its arguments, and that it supports this Gymnasium and MuJoCo."
            cause = str(error) if isinstance(error, InputError) else f"{described(error)}. {remedy}"
            raise InputError(f"Cannot make the environment {self.name}: {cause}") from error

    def _check_own_models(self) -> None:
        with _remarks_hushed():
            pair = self._plain(None), self._plain(None)
        try:
            check_own_models(pair)
        finally:
            close_all(pair)

    @contextmanager
    def sample(self, time_limit: int | None, *, team: bool = False) -> Iterator[Any]:
        """One environment to read the spaces from, if it is of the right kind."""
        if self.dynamics.changes_model:
            self._check_own_models()
        env = self(time_limit)
        if hasattr(env, "possible_agents") != team:
            single = f"{self.name} is not a PettingZoo environment. For one agent, use `train`."
            raise InputError(single) if team else TeamEnvironmentError(self.name)
        if team and hasattr(env, "agent_iter"):
            raise InputError(f"In {self.name} the agents take turns. Give its `parallel_env`.")
        if not (team or isinstance(env, gymnasium.Env | VectorEnv)):
            raise InputError(
                f"{self.name} returned {type(env).__name__}, not a Gymnasium environment."
            )
        try:
            with failing_in("describing its spaces"):
                yield env
        finally:
            close_all([env])


def _look_up(reference: str) -> EnvSpec | Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    if module and callable(factory := getattr(import_users_module(module), name, None)):
        return factory
    try:
        namespace, stem, version = parse_env_id(name)
        fetch = stem.startswith("Fetch") and f"sojourn/{stem}-v0" in gymnasium.registry
        if namespace is None and fetch and version in (None, 4):  # its own cannot be made
            namespace, version = "sojourn", 0
        elif namespace is None and stem.startswith(ROBOTICS):
            _register_robotics()
        if version is None:
            version = find_highest_version(namespace, stem)
        return gymnasium.spec(get_env_id(namespace, stem, version))
    except gymnasium.error.Error as error:
        raise InputError(
            f"Unknown environment {reference!r}. {error} "
            "For your own, write module:Id or module:factory."
        ) from error


def _register_robotics() -> None:
    if find_spec("gymnasium_robotics") is None:
        raise InputError("This task needs the robotics extra: pip install '.[robotics]'.")
    with redirect_stderr(StringIO()):  # it prints news of other tasks
        import_module("gymnasium_robotics")


@contextmanager
def _remarks_hushed() -> Iterator[None]:
    """MuJoCo would print its remarks on a model once for each copy, and leave a log file."""
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(logging.getLogger(__name__).debug)
    try:
        with warnings.catch_warnings():
            # Recordings belong to one version of a task, so a newer one is no news.
            warnings.filterwarnings("ignore", message=".*is out of date")
            yield
    finally:
        mujoco.set_mju_user_warning(previous)
