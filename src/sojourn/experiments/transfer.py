"""Rounds of recording the real system, grounding the simulator, and retraining the policy."""

import json
import sys
import time
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sojourn.algorithms.jobs import GroundJob, Job, TrainJob
from sojourn.algorithms.sim2real.problem import MIN_STEPS, GroundingProblem, choose_method
from sojourn.algorithms.sim2real.transform_env import FrozenAgent
from sojourn.core import InputError, number
from sojourn.core.config import (
    BudgetConfig,
    DataConfig,
    EnvConfig,
    MethodConfig,
    PathLike,
    PolicyConfig,
)
from sojourn.core.files import atomic_write, to_json, unused_path
from sojourn.core.fingerprints import fingerprint, without_addresses
from sojourn.core.registry import Facts
from sojourn.data.reader import read_recording
from sojourn.data.writer import write_recording
from sojourn.estimators.grounding import Grounding
from sojourn.evaluation.rollouts import (
    as_recording,
    declared_task,
    resolve_policy,
    rollout_episodes,
)
from sojourn.experiments.launch import launch, relaunch
from sojourn.experiments.result import Transfer
from sojourn.networks import read_policy
from sojourn.networks.policy_file import save_policy, to_state_dict
from sojourn.simulators.resettable_physics import find_resettable_physics
from sojourn.simulators.rollouts import Episode, mean_return, run_episodes
from sojourn.simulators.task import Task
from sojourn.training.folder import LOCK, POLICY, RECORD
from sojourn.training.result import Result

PROGRESS = "transfer.json"
"""The file of the arguments, and of each policy's real evaluation."""
LOG = "real.npz"


@dataclass(frozen=True)
class TransferPlan:
    """All that determines the outcome of a round."""

    simulator: EnvConfig
    real: EnvConfig
    grounding: MethodConfig
    real_steps: int
    action_noise: float
    steps: int
    episodes: int
    seed: int

    def checked_real_task(self, policy: PathLike) -> Task:
        """Refuses bad arguments before the real system takes a step."""
        number("real_steps", self.real_steps, int, MIN_STEPS)
        number("action_noise", self.action_noise, float, 0, 1)
        number("steps", self.steps, int, 1)
        number("episodes", self.episodes, int, 0)
        number("seed", self.seed, int, 0)
        simulator = Task(self.simulator)
        resolve_policy(read_policy(policy), simulator)
        spaces = simulator.spaces
        facts: Facts = {"data": True, "discrete": spaces.discrete}
        method = choose_method(self.grounding, simulator, facts).method
        physics = find_resettable_physics(simulator, 1)
        method.check(GroundingProblem(simulator, Grounding(spaces), None, None, physics))
        real = Task(self.real)
        if real.spaces.signature != spaces.signature or real.spaces.actions != spaces.actions:
            raise InputError(
                f"The real system has {real.spaces}, but the simulator has {spaces}. "
                "Wrap one so that they agree."
            )
        real.uses_reward = self.episodes > 0
        return real


def run_transfer(
    plan: TransferPlan, policy: PathLike, rounds: int, out: PathLike, *, quiet: bool
) -> Transfer:
    """Run the rounds in `out`, or those that an earlier call with the same plan left undone."""
    rounds, started = number("rounds", rounds, int, 1), time.monotonic()
    real, folder = plan.checked_real_task(policy), Path(out).expanduser()
    if not (folder / PROGRESS).exists():
        unused_path(folder).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, blocking=False):
            evaluations = _Rounds(plan, real, folder, policy, quiet).run(rounds)
    except Timeout:
        raise InputError(f"Another process is still working on {folder}.") from None
    returns = tuple(each["return"] for each in evaluations) if plan.episodes else ()
    logs = [read_recording(path) for path in folder.glob(f"round-*/{LOG}")]
    real_steps = sum(map(len, logs)) + sum(each["steps"] for each in evaluations)
    return Transfer(folder, returns, _best(evaluations), real_steps, time.monotonic() - started)


def _best(evaluations: list[dict[str, Any]]) -> int:
    """The round with the highest real return, and of several the latest."""
    return max(range(len(evaluations)), key=lambda at: (evaluations[at]["return"], at))


def _length(episodes: list[Episode]) -> int:
    return sum(len(episode.steps.obs) for episode in episodes)


class _Rounds:
    def __init__(
        self, plan: TransferPlan, real: Task, folder: Path, policy: PathLike, quiet: bool
    ) -> None:
        self._plan, self._real, self._folder, self._quiet = plan, real, folder, quiet
        self._start = policy
        arguments = {name: without_addresses(repr(value)) for name, value in vars(plan).items()}
        arguments["policy"] = fingerprint(to_state_dict(read_policy(policy)))
        self._progress: dict[str, Any] = {"arguments": arguments, "evaluations": []}
        if (folder / PROGRESS).exists():
            self._progress = self._read_progress(arguments)
        self._write_progress()

    def run(self, rounds: int) -> list[dict[str, Any]]:
        """Returns the evaluations: that of the given policy, and one for each round."""
        evaluations = self._progress["evaluations"]
        for index in range(len(evaluations), rounds + 1):
            if index > 0:
                self._improve(index)
            evaluations.append(self._evaluate(index))
            save_policy(read_policy(self._policy(_best(evaluations))), self._folder / POLICY)
            self._write_progress()
        return evaluations

    def _path(self, index: int, name: str) -> Path:
        return self._folder / f"round-{index}" / name

    def _policy(self, index: int) -> PathLike:
        return self._path(index, "train") if index else self._start

    def _improve(self, index: int) -> None:
        plan, policy = self._plan, self._policy(index - 1)
        seed = int(np.random.default_rng([plan.seed, index]).integers(2**30))
        # The newest log comes first, since the behaviour policy's noise is measured at the start.
        logs = [self._path(each, LOG) for each in range(index, 0, -1)]
        if not logs[0].exists():
            self._record(policy, logs[0], seed)
        budget = BudgetConfig(seed=seed)
        ground = GroundJob(plan.simulator, budget, plan.grounding, DataConfig(logs), policy)
        grounded = self._complete(ground, self._path(index, "ground"))
        train = TrainJob(
            plan.simulator,
            replace(budget, steps=plan.steps),
            policy=PolicyConfig(init=policy),
            grounding=grounded.path,
        )
        self._complete(train, self._path(index, "train"))

    def _record(self, policy: PathLike, path: Path, seed: int) -> None:
        """Episodes with noise on the actions, until there are `real_steps` steps."""
        plan, task = self._plan, copy(self._real)
        task.max_steps = min(task.max_steps, plan.real_steps)
        agent = FrozenAgent(read_policy(policy), plan.action_noise)
        act = agent.act_fn(task.spaces, np.random.default_rng(seed))
        episodes: list[Episode] = []
        with closing(task.open(1)) as system:
            while _length(episodes) < plan.real_steps:
                episodes += run_episodes(system, act, seed + len(episodes), 1)
        recording = as_recording(episodes, task.spaces, declared_task(task), states_only=False)
        write_recording(recording, task.spaces.actions, path)

    def _complete(self, job: Job, path: Path) -> Result:
        if not (path / RECORD).exists():
            return launch(job, path, quiet=self._quiet)
        return relaunch(path, job.to_arguments(), quiet=self._quiet)

    def _evaluate(self, index: int) -> dict[str, Any]:
        if not self._plan.episodes:
            return {"return": 0.0, "steps": 0}
        plan = self._plan
        episodes = rollout_episodes(self._policy(index), self._real, plan.episodes, plan.seed)
        if not self._quiet:
            print(f"Round {index}: real return {mean_return(episodes):.5g}.", file=sys.stderr)
        return {"return": mean_return(episodes), "steps": _length(episodes)}

    def _read_progress(self, arguments: dict[str, str]) -> dict[str, Any]:
        path = self._folder / PROGRESS
        try:
            saved = json.loads(path.read_bytes())
            changed = [name for name in arguments if saved["arguments"][name] != arguments[name]]
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from error
        if changed:
            raise InputError(
                f"{self._folder} holds a transfer with another {changed[0]}. Give the same "
                "arguments to continue it, or choose another --out."
            )
        return saved

    def _write_progress(self) -> None:
        with atomic_write(self._folder / PROGRESS) as file:
            file.write(to_json(self._progress, indent=2).encode())
