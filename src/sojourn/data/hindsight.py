"""Hindsight relabelling (relabeling): the replay sampler of hindsight experience replay (HER).

A goal-conditioned policy with a sparse reward seldom reaches its goal at first, so nearly all its
transitions have the same reward. Relabelling replaces a transition's goal by one that the episode
achieved later, and recomputes the reward, so failed episodes also give examples of success. The
dynamics do not depend on the goal, so an off-policy learner can train on these.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.samplers import Sampler
from sojourn.mdp import Batch, Goals, Step
from sojourn.mdp.goals import SuccessTest

UNFINISHED = -1
"""In place of the serial of an episode's last step, while the episode is in progress."""
IDLE_FRACTION = 0.05
"""A step is *idle* if the distance from its achieved goal to the episode's final achieved goal is
at most this fraction of the distance from the latter to the desired goal.
"""


class HindsightSampler(Sampler):
    """HER with the `future` strategy (Andrychowicz et al. 2017).

    For a sampled step t of an episode whose last stored step is T, with probability `share`:

        g <- achieved(s_{k+1}),  k ~ Uniform{t, ..., T}

    and otherwise g stays the episode's desired goal. In both cases:

        r_t = 0 if reached(achieved(s_{t+1}), g) else -1

    Departures from the paper:

    - Goals are drawn when a step is sampled, and no relabelled copies are stored.
    - All steps of an n-step window get the goal that was drawn for its first.
    - Idle steps, such as those in which an arm never moves its object, are sampled less often.
    - Reaching g terminates with `terminal_goals`, or once the task has been seen to terminate on
      success. A termination away from the desired goal is a failure, and stays one whatever g is.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        shape: tuple[int, int, int],
        goals: Goals,
        reached: SuccessTest,
        share: float,
        idle_weight: float,
        extend: Callable[["HindsightSampler", Batch, np.random.Generator], Batch],
        *,
        terminal_goals: bool = False,
    ) -> None:
        """`shape` is (updates in a round, n-step window, batch size).

        A step is idle if its achieved goal is already near the episode's last one. Idle steps, and
        those of unfinished episodes, have sampling weight `idle_weight`, and others 1. `extend`
        lets a goal bonus add its own samples to each batch.
        """
        updates, self._window, self._batch_size = shape
        super().__init__(buffer, updates, self._window * self._batch_size)
        self.goals, self.share = goals, share
        self._reached, self._idle_weight, self._extend = reached, idle_weight, extend
        self._ends_on_success = terminal_goals
        self._last = np.zeros(0, int)
        """For each row of the buffer, the serial of its episode's last step."""

    def add(self, steps: Step) -> None:
        goals, buffer = self.goals, self.buffer
        success = self._reached(goals.achieved(steps.next_obs), goals.desired(steps.obs))
        self._ends_on_success |= bool((success & steps.terminated).any())
        # A success is stored as a truncation, since under another goal it would not terminate.
        failed = steps.terminated & ~success
        buffer.add(steps._replace(reward=None, terminated=failed, truncated=steps.ended & ~failed))
        if not len(self._last):
            self._reindex()
            return
        serials = np.arange(buffer.added - failed.size, buffer.added).reshape(failed.shape)
        rows = serials % buffer.capacity
        overwritten = self._is_active[rows].any()
        self._last[rows], self._is_active[rows] = UNFINISHED, False
        for last in serials[steps.ended]:
            self._index_episode(self._episode_starts[last % buffer.envs], last)
        if overwritten or steps.ended.any():
            self._active_rows = np.flatnonzero(self._is_active)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        buffer = self.buffer
        # A mixture: every step has mass `idle_weight`, and active ones have the rest of 1 as well.
        serials = rng.integers(buffer.oldest, buffer.added, (count, self._batch_size))
        extra = (1 - self._idle_weight) * len(self._active_rows)
        redrawn = rng.random(serials.shape) < extra / (extra + self._idle_weight * len(buffer))
        rows = rng.choice(self._active_rows, redrawn.sum())
        serials[redrawn] = buffer.oldest + (rows - buffer.oldest) % buffer.capacity
        steps = self._relabel(rng, serials, self.share, self._window)
        return self._extend(self, Batch(steps), rng)

    def sample_recent(
        self, rng: np.random.Generator, shape: tuple[int, int], span: int, share: float
    ) -> Step:
        """Single steps drawn uniformly from the newest `span`, relabelled with chance `share`."""
        added = self.buffer.added
        serials = rng.integers(max(self.buffer.oldest, added - span), added, shape)
        return self._relabel(rng, serials, share, 1).map(lambda field: field[:, 0])

    def _relabel(
        self, rng: np.random.Generator, serials: np.ndarray, share: float, window: int
    ) -> Step:
        """The windows that start at `serials`, relabelled, with shape `[count, window, size]`.

        Their `goal_distance` is k + 1 - t: the steps until the hindsight goal was achieved.
        """
        buffer, goals = self.buffer, self.goals
        last = self._last[serials % buffer.capacity]
        remaining = (np.where(last == UNFINISHED, buffer.added - 1, last) - serials) // buffer.envs
        ahead = np.asarray(rng.integers(remaining + 1))
        replaced = rng.random(serials.shape) < share
        steps = buffer.at(serials[:, None] + buffer.envs * np.arange(window)[:, None])
        future_goal = goals.achieved(buffer.successors(serials + buffer.envs * ahead))
        goal = goals.desired(steps.obs[:, :1]).copy()
        np.copyto(goal[:, 0], future_goal, where=replaced[..., None])
        goals.desired(steps.obs)[:] = goals.desired(steps.next_obs)[:] = goal
        reached = self._reached(goals.achieved(steps.next_obs), goal)
        return steps._replace(
            reward=reached - np.float32(1),
            terminated=steps.terminated | (reached & self._ends_on_success),
            goal_distance=np.broadcast_to((ahead + 1)[:, None], reached.shape).astype(np.float32),
        )

    def _index_episode(self, first: int, last: int) -> None:
        """Record a finished episode's last serial on its rows, and which of them are not idle."""
        buffer = self.buffer
        serials = np.arange(last, max(first, buffer.oldest) - 1, -buffer.envs)
        self._episode_starts[last % buffer.envs] = last + buffer.envs
        if len(serials):
            final_obs, obs = buffer.successors(serials[:1]), buffer.at(serials).obs
            points = np.vstack([self.goals.desired(final_obs), self.goals.achieved(obs)])
            distance = np.linalg.norm(points - self.goals.achieved(final_obs), axis=1)
            self._last[serials % buffer.capacity] = last
            self._is_active[serials % buffer.capacity] = distance[1:] > IDLE_FRACTION * distance[0]

    def _reindex(self) -> None:
        """Rebuild the index of episodes and idle steps from the buffer."""
        buffer = self.buffer
        self._last = np.full(buffer.capacity, UNFINISHED)
        self._is_active = np.zeros(buffer.capacity, bool)
        self._episode_starts = np.arange(buffer.envs)
        for first, length in zip(*buffer.episodes(), strict=True):
            if buffer.ends_at(last := first + buffer.envs * (length - 1)):
                self._index_episode(first, last)
        self._active_rows = np.flatnonzero(self._is_active)

    def cut(self) -> None:
        super().cut()
        if len(self.buffer):
            self._reindex()

    def snapshot(self) -> Any:
        return {"buffer": super().snapshot(), "ends_on_success": self._ends_on_success}

    def restore(self, saved: Any) -> None:
        super().restore(saved["buffer"])
        self._ends_on_success = saved["ends_on_success"]
        if len(self.buffer):
            self._reindex()
