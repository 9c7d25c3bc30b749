"""The inputs of `coordinate`: a multi-agent task, and any demonstrations by an expert team."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sojourn.algorithms.configuration import ChosenMethod, choose
from sojourn.algorithms.jobs import CoordinateJob
from sojourn.algorithms.problem import Method, Problem, describe_policy, policy_spec
from sojourn.core import Capability, Check
from sojourn.core.config import ReadingOptions
from sojourn.core.settings import values
from sojourn.data.demonstrations import Demonstrations
from sojourn.data.recording import Recording
from sojourn.data.team_files import read_team
from sojourn.evaluation.checks import check_success
from sojourn.evaluation.plots import observation_plots
from sojourn.evaluation.rollouts import checked_team
from sojourn.learners import PPO
from sojourn.maths.plot_data import Plot
from sojourn.mdp import Observations, Spaces
from sojourn.mdp.multiagent import is_masked, mask_width
from sojourn.mdp.observations import MASK, OBSERVATION_KEY
from sojourn.networks import Policy, PolicySpec
from sojourn.networks.multiagent import Team
from sojourn.networks.policy_file import read_policy_or_team
from sojourn.simulators.observation_origins import agents_with_origins
from sojourn.simulators.task import TeamTask
from sojourn.training.result import Result, ResultFields
from sojourn.training.run import Run

TEAM_PPO = PPO(
    envs=16, horizon=64, epochs=4, batch_size=256, learning_rate=2e-3, entropy_bonus=0.01, span=16
)
MAX_PLOTTED_AGENTS = 8


@dataclass(frozen=True)
class MultiAgentProblem(Problem):
    task: TeamTask
    specs: Sequence[PolicySpec]
    """Each agent's architecture."""
    expert_obs: Sequence[np.ndarray] = ()
    """Each agent's demonstrated observations, encoded as `[steps, features]`."""
    start: Policy | None = None
    """The team given to `--init`, as one joint policy."""
    evaluation_seed: int = 0

    def facts(self) -> dict[Capability, bool]:
        continuous = not all(spec.spaces.discrete for spec in self.specs)
        return {"demos": bool(self.expert_obs), "continuous": continuous}

    def describe(self) -> dict[str, Any]:
        policy = dict(zip(self.task.team_spec.names, map(describe_policy, self.specs), strict=True))
        checksums = [zlib.crc32(obs.data) for obs in self.expert_obs]
        return {"env": self.task.description, "policy": policy, "data_checksum": checksums}

    def solve_with(self, run: Run, method: Method[Self]) -> ResultFields | None:
        # Drawn first, so that under one seed every method is evaluated on the same episodes.
        return method.solve(run, replace(self, evaluation_seed=run.draw_seed()))

    def checks(self, run: Run, result: Result) -> Iterator[Check]:
        return check_success(run, result)

    def plots(self, run: Run) -> Iterator[Plot]:
        if not run.episodes:
            return
        obs = np.concatenate([episode.steps.obs for episode in run.episodes])
        for index, member in enumerate(self.task.team_spec.members[:MAX_PLOTTED_AGENTS]):
            if not len(own := obs[member.is_active(obs), member.obs]):
                continue
            unmasked = np.arange(own.shape[1]) >= mask_width(member.spaces)  # data may lack masks
            title, samples = f"Where {member.name} goes", {member.name: own * unmasked}
            if self.expert_obs:
                title += ", against where it should"
                samples["its demonstrations"] = self.expert_obs[index] * unmasked
            yield from observation_plots(title, member.spaces, samples)


def build(job: CoordinateJob) -> tuple[ChosenMethod, MultiAgentProblem]:
    task, config = TeamTask(job.environment), job.policy

    def adapt(method: Any) -> Any:
        """A simulator in JAX is only fast in large batches. A preset has batches of its own."""
        preset = (values(method) | dict(job.algorithm.settings or {})).get("preset")
        if task.jax_env and method.learner == TEAM_PPO and preset != "paper":
            return replace(method, learner=replace(TEAM_PPO, envs=128, horizon=32, batch_size=512))
        return method

    default, why = "dm2", "since there are demonstrations"
    if job.demos is None:
        default, why = "ippo", "which needs no demonstrations and no global state"
    choice = choose(job.name, job.algorithm, default, {"demos": job.demos is not None}, adapt)
    team = start = None
    if config.init is None:
        recurrent = config.recurrent or choice.method.recurrent
        config = replace(config, history=config.history or 1, recurrent=recurrent)
    else:
        team = checked_team(read_policy_or_team(config.init), task)
    names, specs = task.team_spec.names, []
    for name, spaces in zip(names, agents_with_origins(task), strict=True):
        spec = policy_spec(config, spaces, None, team[name] if team else None)
        specs.append(replace(spec, masked=is_masked(spaces)))
    task.set_spaces((spec.spaces for spec in specs), central=choice.method.central)
    if choice.method.central:
        size = task.team_spec.global_state(np.zeros((1, len(task.team_spec.flags)), "f4")).size
        specs = [replace(spec, global_state_size=size) for spec in specs]
    if team is not None:
        adapted = {name: spec.start for name, spec in zip(names, specs, strict=True) if spec.start}
        start = Team(adapted).joined(task.team_spec.global_state_size)
    expert_obs = [] if job.demos is None else read_expert_obs(job.demos, task, job.reading)
    notes = () if job.algorithm.method else (f"Method: {default}, {why}.",)
    return choice, MultiAgentProblem(task, specs, expert_obs, start, notes=notes)


def read_expert_obs(demos: Any, task: TeamTask, reading: ReadingOptions) -> list[np.ndarray]:
    """Each agent's demonstrated observations, encoded as `[steps, features]`."""
    recordings = read_team(demos, states_only=True, **reading)
    task.team_spec.check_names(recordings, "The data", task.name)
    return [_encode(recordings[member.name], member.spaces) for member in task.team_spec.members]


def _encode(recording: Recording, spaces: Spaces) -> np.ndarray:
    """Action masks are not imitated, so the data may lack them. They are then filled with ones."""
    if not is_masked(spaces) or MASK in recording.obs:
        return np.ascontiguousarray(Demonstrations.from_recording(recording, spaces).steps.obs)
    fields = spaces.observations.fields[1:]  # the mask comes first
    is_nested = any(name.partition("/")[0] == OBSERVATION_KEY for name in recording.obs)
    if fields[0].path[0] == OBSERVATION_KEY and not is_nested:
        fields = tuple(replace(field, path=field.path[1:]) for field in fields)
    unmasked = _encode(recording, replace(spaces, observations=Observations(fields)))
    return np.pad(unmasked, ((0, 0), (mask_width(spaces), 0)), constant_values=1)
