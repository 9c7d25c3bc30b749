"""The public functions that use a policy: load it, score it, record it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sojourn.core.errors import InputError
from sojourn.recipes import options
from sojourn.recipes.options import Option

if TYPE_CHECKING:
    from sojourn.networks.policy import Policy
    from sojourn.simulators.rollouts import Episode


@dataclass(frozen=True)
class Evaluation:
    """How a policy did in a simulator."""

    episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    success_rate: float | None
    """The share of episodes whose last step reports success; None if the task never does."""
    truncated: int
    """How many episodes were cut by a time limit instead of ending."""
    returns: tuple[float, ...]

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", success {self.success_rate:.0%}"
        return (
            f"Mean return {self.mean_return:.5g} (deviation {self.std_return:.3g}){success} over "
            f"{self.episodes} episodes of {self.mean_length:.0f} steps; "
            f"{self.truncated} reached the step limit."
        )


def load_policy(path: options.PathLike) -> "Policy":
    """Load the policy in a run folder or a policy file. It needs no data and no simulator."""
    from sojourn.networks.policy_file import read_policy

    return read_policy(path)


def evaluate(
    policy: options.PolicySource,
    env: options.Env,
    *,
    episodes: options.Episodes = 10,
    seed: options.Seed = 0,
    gamma: Annotated[float, Option("Discount the returns by this.", "G", "number")] = 1.0,
    env_kwargs: options.EnvKwargs = None,
    max_episode_steps: options.MaxEpisodeSteps = None,
    simulator: options.Backend = "auto",
) -> Evaluation:
    """Score a policy in a simulator."""
    from sojourn.core.settings import number
    from sojourn.recipes.playing import play_episodes
    from sojourn.simulators.task import Task

    gamma = number("gamma", gamma, float, 0, 1)
    task = Task(env, env_kwargs, max_episode_steps, simulator)
    return _summarise(play_episodes(policy, task, episodes, seed), gamma)


def record(
    policy: options.PolicySource,
    env: options.Env,
    *,
    out: Annotated[options.PathLike, Option("The npz file to write; it must be new.", "FILE")],
    episodes: options.Episodes = 10,
    seed: options.Seed = 0,
    states_only: Annotated[bool, Option("Leave the actions out.", form="flag")] = False,
    env_kwargs: options.EnvKwargs = None,
    max_episode_steps: options.MaxEpisodeSteps = None,
    simulator: options.Backend = "auto",
) -> Evaluation:
    """Save a policy's episodes as demonstrations."""
    from sojourn.core.step import join
    from sojourn.data.npz import write_steps
    from sojourn.recipes.playing import play_episodes
    from sojourn.simulators.task import Task

    path = Path(out).expanduser()
    if path.exists():
        raise InputError(f"{path} already exists. Choose another --out, or remove it.")
    task = Task(env, env_kwargs, max_episode_steps, simulator)
    played = play_episodes(policy, task, episodes, seed)
    steps = join([episode.steps for episode in played])
    write_steps(
        path, steps._replace(action=None) if states_only else steps, task.spaces.observations
    )
    return _summarise(played, 1.0)


def _summarise(played: list["Episode"], gamma: float) -> Evaluation:
    import numpy as np

    rewards = [episode.steps.reward for episode in played]
    returns = np.array([reward @ gamma ** np.arange(len(reward)) for reward in rewards])
    success = np.array([episode.success for episode in played])
    return Evaluation(
        episodes=len(played),
        mean_return=float(returns.mean()),
        std_return=float(returns.std()),
        mean_length=sum(map(len, rewards)) / len(played),
        success_rate=None if np.isnan(success).all() else float(np.mean(success > 0)),
        truncated=sum(bool(episode.steps.truncated[-1]) for episode in played),
        returns=tuple(returns.tolist()),
    )
