"""Recorded steps of a tabular task, and playing a policy to get some."""

from typing import Any, NamedTuple

import numpy as np

from sojourn.core.settings import number
from sojourn.tabular.task import TabularTask


class Steps(NamedTuple):
    """Episodes end to end, with an entry for each step."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    successors: np.ndarray
    terminated: np.ndarray
    times: np.ndarray
    """From 0 at each episode's start."""

    @property
    def episodes(self) -> np.ndarray:
        """The one that each step is in."""
        return (self.times == 0).cumsum() - 1

    def take(self, which: Any) -> "Steps":
        return Steps(*(field[which] for field in self))

    def as_data(self) -> dict[str, np.ndarray]:
        """In the form that any DATA argument takes."""
        return {
            "observations": self.states,
            "actions": self.actions,
            "rewards": self.rewards,
            "next_observations": self.successors,
            "terminals": self.terminated,
            "timeouts": np.roll(self.times == 0, -1) & ~self.terminated,
        }


def sample(
    task: TabularTask, policy: Any, episodes: int, seed: Any = 0, limit: int = 10_000
) -> Steps:
    """Whole episodes, each cut at `limit` steps."""
    rng, moves = np.random.default_rng(seed), task.transitions
    choices, outcomes = task.table(policy).cumsum(1), np.append(0, moves.data.cumsum())
    episode = np.arange(number("episodes", episodes, int, 1))
    state, taken = rng.choice(task.states, episodes, p=task.start), []
    for time in range(number("limit", limit, int, 1)):
        action = (rng.random((len(state), 1)) * choices[state, -1:] < choices[state]).argmax(1)
        first, after = (moves.indptr[state * task.actions + action + end] for end in (0, 1))
        entry = outcomes.searchsorted(outcomes[first] + rng.random(len(state)), "right") - 1
        entry = entry.clip(first, after - 1)
        then = moves.indices[entry].astype(int)
        over = task.terminal[then]
        taken.append((episode, state, action, task.rewards[entry], then, over, 0 * state + time))
        episode, state = episode[~over], then[~over]
        if not len(state):
            break
    episode, *fields = map(np.concatenate, zip(*taken, strict=True))
    return Steps(*fields).take(np.argsort(episode, kind="stable"))
