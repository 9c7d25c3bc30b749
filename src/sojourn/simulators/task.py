"""`Task` and `TeamTask`: an environment's spaces and limits, and the choice of its backend."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from sojourn.core import InputError, TrainingError, number, unknown
from sojourn.core.config import EnvConfig
from sojourn.maths.distributions import random_actions
from sojourn.mdp import Spaces, gymnasium_spaces
from sojourn.mdp.spaces import with_info_mask
from sojourn.simulators import action_delay
from sojourn.simulators.batched_tasks import BatchedMujocoTask
from sojourn.simulators.demonstration_starts import MAX_STEPS, DemonstrationStarts, Starts
from sojourn.simulators.dynamics import Dynamics, model_of
from sojourn.simulators.factory import SMAX, EnvFactory, TeamEnvironmentError
from sojourn.simulators.failures import checked_reset, env_errors
from sojourn.simulators.flattening import flattened_space
from sojourn.simulators.interface import Restorable, Simulator
from sojourn.simulators.native import NativeSimulator
from sojourn.simulators.native_support import CopyCheck, batched_task_for
from sojourn.simulators.pettingzoo import ParallelSimulator, team_spec_of
from sojourn.simulators.serial import SerialSimulator
from sojourn.simulators.time_limits import time_limit
from sojourn.simulators.timing import EnvTiming, measure_timing
from sojourn.simulators.twin import State
from sojourn.simulators.vector import VectorSimulator, info_as_dict
from sojourn.simulators.workers import WorkerSimulator

BACKENDS = ("auto", "gymnasium", "workers")
DEFAULT_MAX_STEPS = 10_000
"""The step at which episodes are truncated if the environment declares no time limit."""
MIN_WORKER_SECONDS = 1e-3
"""Worker processes are used only where one step of the whole batch takes longer than this."""
SLOW_NATIVE_SECONDS = 1e-3
"""A native step is taken to cost nothing, unless a user's model makes it slower than this."""
PROBE_STEPS = 16
"""Steps over which the native backend must reproduce Gymnasium."""


class Modification(Protocol):
    """A change to a task's physics parameters and actions, such as a grounding."""

    @property
    def dynamics(self) -> Dynamics: ...

    def transform(self, spaces: Spaces) -> action_delay.ActionTransformFn | None: ...


class Task:
    """A single-agent environment: its spaces and time limit, and a factory of batched simulators.

    `time_limit` is the one that the environment or the user declares, if any. `max_steps` is where
    simulators truncate episodes: it is always finite, and a job may lower it.
    """

    uses_reward = True
    """False where the task's reward is only reported, so that a NaN in it must not stop the job."""
    _starts: Starts | None = None

    def __init__(self, config: EnvConfig, modification: Modification | None = None) -> None:
        max_episode_steps = config.max_episode_steps
        if max_episode_steps is not None:
            max_episode_steps = number("max_episode_steps", max_episode_steps, int, 1)
        self.config, self._modification = config, modification
        given = Dynamics.of(config.dynamics)
        self.dynamics = given.compose(modification.dynamics) if modification else given
        factory = EnvFactory.resolve(config.env, config.env_kwargs or {}, self.dynamics)
        self._factory, self.name = factory, factory.name
        self._backend = _backend_of(config)
        self.description: dict[str, Any] = {
            "name": self.name,
            "kwargs": dict(factory.kwargs),
            "max_episode_steps": max_episode_steps,
            "dynamics": given.to_dict(),
        }
        self.make = partial(factory, max_episode_steps)
        with factory.sample(max_episode_steps) as sample:
            self.vector_size = sample.num_envs if isinstance(sample, VectorEnv) else None
            prefix = "single_" if self.vector_size else ""
            self.observation_space = getattr(sample, f"{prefix}observation_space")
            self.flattened_space = flattened_space(sample)
            self._given_spaces = self.observation_space, getattr(sample, f"{prefix}action_space")
            self.spaces = gymnasium_spaces.convert(*self._given_spaces)
            self.model = model_of(sample.unwrapped)  # dm_control drops it on closing
            if self.model is None or self.spaces.discrete:
                obs, info = checked_reset(sample, seed=0)
                batch = (self.vector_size,) if self.vector_size else ()
                with env_errors("reset"):
                    layout = self.spaces.observations.with_actual_dtypes(obs)
                self.spaces = replace(self.spaces, observations=layout)
                self.spaces = with_info_mask(self.spaces, info_as_dict(info or {}), batch)
            self.spec: Any = None if config.dynamics or modification else sample.spec
            self.time_limit = max_episode_steps or time_limit(sample)
            self.max_steps = self.time_limit or DEFAULT_MAX_STEPS
            self._unwrapped = sample.unwrapped
        if self.dynamics.delay and self.spaces.observations.mask:
            raise InputError(
                f"{self.name} has an action mask, and a delayed action may no longer be legal. "
                "Leave out the delay."
            )
        self._neutral_action = self.spaces.neutral_action
        self._batched_task = batched_task_for(sample, self.dynamics)

    @classmethod
    def optional(cls, config: EnvConfig) -> "Task | None":
        """None without --env, in which case the options that need it are refused."""
        if config.env is not None:
            return cls(config)
        if config.env_kwargs or config.dynamics:
            option = "dynamics" if config.dynamics else "env-kwargs"
            raise InputError(f"--{option} was given without --env.")
        return None

    def modified(self, modification: Modification) -> "Task":
        task = Task(self.config, modification)
        task.spaces, task.max_steps = self.spaces, self.max_steps
        return task

    def starting_at(self, starts: Sequence[tuple[State, np.ndarray]], share: float) -> "Task":
        """A copy that starts a `share` of its episodes at these (state, encoded observation)."""
        if not (starts and share):
            return self
        decode = self.spaces.observations.decode
        return self._with(Starts([(state, decode(obs)) for state, obs in starts], share))

    def with_short_episodes(self) -> "Task":
        """A copy that spends half of its steps in short episodes, from the ordinary starts."""
        return self._with(Starts([], self.max_steps / (self.max_steps + MAX_STEPS)))

    def _with(self, starts: Starts) -> "Task":
        task = copy(self)
        task.native = self.native  # the check against Gymnasium needs the ordinary starts
        task._starts = starts
        return task

    @property
    def derived_columns(self) -> np.ndarray:
        """A mask of the observations that are known to follow from others, as contact forces do."""
        is_derived = np.zeros(self.spaces.observations.size, bool)
        if (task := self._batched_task) and task.state_first and self.model:
            is_derived[self.model.nq + self.model.nv - task.hidden_positions :] = True
        return is_derived

    @property
    def horizon(self) -> float:
        return self.time_limit or math.inf

    @cached_property
    def compute_reward(self) -> Any:
        """A goal environment's reward function, from the outermost wrapper with one; or None."""
        env = self.make()
        env = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
        if isinstance(env, VectorEnv) or not env.has_wrapper_attr("compute_reward"):
            return getattr(env.unwrapped, "compute_reward", None)
        return env.get_wrapper_attr("compute_reward")

    @property
    def uses_mujoco(self) -> bool:
        return any(kind.__name__ == "MujocoEnv" for kind in type(self._unwrapped).__mro__)

    @property
    def is_tabular(self) -> bool:
        """Whether it exposes a transition table, and has no delay or space-changing wrapper."""
        from sojourn.tabular.task import is_tabular

        inner = self._unwrapped
        has_table = is_tabular(inner) and not self.dynamics.delay
        return has_table and (inner.observation_space, inner.action_space) == self._given_spaces

    def set_spaces(self, spaces: Spaces, horizon: int | None = None) -> None:
        """Encode observations and actions by `spaces`, and truncate by `horizon` at the latest."""
        self.spaces = spaces
        if horizon is not None:
            self.max_steps = min(horizon, self.time_limit or horizon)

    @cached_property
    def native(self) -> bool:
        """Whether the batched MuJoCo backend is used. It must first reproduce Gymnasium's steps."""
        task = self._batched_task
        if task is None or self._backend != "auto" or not self._copies_are_equal(task, 2):
            return False
        reference = self._probe(self._open_serial(1))  # first, to report the environment's errors
        try:
            native = self._probe(self._open_native(task, 1, 1))
        except (ValueError, TrainingError):  # `Batch` refuses Python callbacks, and some models
            return False
        pairs = zip(native, reference, strict=True)
        return all(np.allclose(a, b, rtol=1e-6, atol=1e-6, equal_nan=True) for a, b in pairs)

    @cached_property
    def timing(self) -> EnvTiming:
        """The cost of a step and a reset, measured on first use."""
        spaces, rng = self.spaces, np.random.default_rng(0)
        timing = measure_timing(
            lambda: self.open_backend(1, 1, False) if self.native else self.open(1),
            lambda obs: spaces.actions.to_task(random_actions(spaces, rng, obs)),
        )
        return EnvTiming() if self.native and timing.step < SLOW_NATIVE_SECONDS else timing

    def open(self, size: int, cores: int = 1, *, long_lived: bool = False) -> Simulator:
        """A batch of `size` environments, unless the user's factory makes a batch of its own.

        Workers take a second to start, so `auto` uses them only for a `long_lived` batch.
        """
        simulator = self.open_backend(size, cores, long_lived)
        transform = self._modification.transform(self.spaces) if self._modification else None
        if not (self.dynamics.delay or transform):
            return simulator
        steps = self.dynamics.delay
        delay = action_delay.ActionDelay(simulator.size, self._neutral_action, steps, transform)
        if isinstance(simulator, Restorable):
            return action_delay.RestorableDelayedSimulator(simulator, delay)
        return action_delay.DelayedSimulator(simulator, delay)

    def open_backend(self, size: int, cores: int, long_lived: bool) -> Simulator:
        """The backend's simulator, with no action delay and no action transform."""
        if self.vector_size:
            layout = self.spaces.observations
            return VectorSimulator(self.make(), layout, self.max_steps, self.uses_reward)
        if (task := self._batched_task) and self.native and self._copies_are_equal(task, size):
            return self._open_native(task, size, cores)
        if self._backend == "workers":
            self._factory.check_picklable()
            return WorkerSimulator(self._open_serial, size, max(cores, 2))
        parallel = long_lived and cores > 1 and self._backend == "auto" and self._factory.picklable
        if parallel and self.timing.step * size > MIN_WORKER_SECONDS:
            return WorkerSimulator(self._open_serial, size, cores)
        return self._open_serial(size)

    def _open_native(self, task: BatchedMujocoTask, size: int, threads: int) -> Simulator:
        limits = self.max_steps, self.uses_reward
        return NativeSimulator(self._unwrapped, task, size, threads, *limits, self._starts)

    def _copies_are_equal(self, task: BatchedMujocoTask, copies: int) -> bool:
        if self._factory.is_stock:
            return True
        check = CopyCheck(self._unwrapped, task, self.time_limit, self.dynamics)
        return check.passes(self.make, copies)

    @property
    def _open_serial(self) -> Callable[[int], Simulator]:
        """A picklable function of the batch size, for workers to call."""
        make = partial(_with_starts, self.make, self._starts) if self._starts else self.make
        serial = partial(SerialSimulator, make, self.spaces.observations)
        return partial(serial, max_steps=self.max_steps, uses_reward=self.uses_reward)

    def _probe(self, simulator: Simulator) -> list[Any]:
        """Every field of every step's result, under a fixed sequence of random actions."""
        space = self.spaces.actions
        actions = space.to_task(space.random(np.random.default_rng(0), PROBE_STEPS))
        with closing(simulator):
            simulator.reset(0)
            return [field for action in actions for field in simulator.step(action[None])]


class TeamTask:
    """A multi-agent environment: any PettingZoo parallel environment, or a SMAX scenario."""

    uses_reward = True
    """As for a `Task`."""

    def __init__(self, config: EnvConfig) -> None:
        if config.dynamics:
            raise InputError("--dynamics is for a single agent's task. Use --env-kwargs.")
        env, limit, kwargs = config.env, config.max_episode_steps, dict(config.env_kwargs or {})
        self._backend = _backend_of(config)
        self.max_steps = number("max_episode_steps", limit or DEFAULT_MAX_STEPS, int, 1)
        self.jax_env: Any = None
        """The environment as pure JAX functions, if it can be stepped in compiled code."""
        if isinstance(env, str) and env.startswith(SMAX):
            if find_spec("jaxmarl") is None:
                raise InputError(f"{env} needs the smax extra: pip install '.[smax]'.")
            from sojourn.simulators.smax import SmaxEnv

            self.jax_env = SmaxEnv(env.removeprefix(SMAX), kwargs, self.max_steps)
            self.name, self.team_spec = env, self.jax_env.team_spec
        else:
            self.make = EnvFactory.resolve(env, kwargs, Dynamics.of(None))
            with self.make.sample(None, team=True) as sample:
                self.name, self.team_spec = self.make.name, team_spec_of(sample)
        self.description = {"name": self.name, "kwargs": kwargs, "max_episode_steps": limit}

    def set_spaces(self, agents: Iterable[Spaces], *, central: bool) -> None:
        """Encode by these agents' spaces. Only centralised training is given the global state."""
        size = self.team_spec.global_state_size if central else 0
        self.team_spec = replace(self.team_spec, agents=tuple(agents), global_state_size=size)

    def open(self, size: int, cores: int = 1, *, long_lived: bool = False) -> Simulator:
        if self.jax_env:
            return self.jax_env.open(self.team_spec, size)
        arguments = self.make, self.team_spec, self.max_steps
        open_serial = partial(ParallelSimulator, *arguments, uses_reward=self.uses_reward)
        parallel = long_lived and cores > 1 and self._backend == "auto" and self.make.picklable
        if self._backend == "workers" or parallel:
            self.make.check_picklable()
            return WorkerSimulator(open_serial, size, max(cores, 2))
        return open_serial(size)


def _with_starts(make: Callable[[], Any], starts: Starts) -> Any:
    return DemonstrationStarts(make(), starts)


def single_or_team_task(config: EnvConfig) -> Task | TeamTask:
    try:
        return Task(config)
    except TeamEnvironmentError:
        return TeamTask(config)


def _backend_of(config: EnvConfig) -> str:
    if config.simulator not in BACKENDS:
        raise unknown("simulator", config.simulator, BACKENDS)
    return config.simulator


def backend_name(simulator: Simulator) -> str:
    """The backend's name, for the progress display."""
    if inner := getattr(simulator, "inner", None):
        return backend_name(inner)
    if isinstance(simulator, NativeSimulator):
        return "mujoco.batch"
    if isinstance(simulator, WorkerSimulator):
        return "Gymnasium, with worker processes"
    return "Gymnasium"
