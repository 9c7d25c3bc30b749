"""I2L's priority buffer: the learner's own best episodes, used in place of the expert's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.samplers import EpisodeSplitter, Sampler, SamplerWrapper
from sojourn.mdp import Batch, Step, join


class BestEpisodes(SamplerWrapper):
    """Keeps the `capacity` episodes of highest priority (Gangwani and Peng 2020).

    Each batch has samples of the learner's visitation, of the kept episodes as its `target`, and
    of the demonstrations as its `reference`. The task's reward is dropped before steps are stored.
    """

    def __init__(
        self, inner: Sampler, expert: Step, capacity: int, shape: tuple[int, int], trim: int = 0
    ) -> None:
        """`shape` is as in `WithExpertSamples`.

        The last `trim` steps of an episode that terminates, and at most half, are never a target.
        """
        super().__init__(inner, 3 * shape[0] * shape[1])
        self.priority: Callable[[Step], float] = lambda episode: len(episode.obs)
        """Scores an episode. Kept episodes are scored again, since the critic keeps learning."""
        self.best: list[Step] = []
        self._expert = ReplayBuffer.from_steps(expert)
        self._capacity, self._shape, self._trim = capacity, shape, trim
        self._splitter = EpisodeSplitter()

    def add(self, steps: Step) -> None:
        steps = steps._replace(reward=None)
        super().add(steps)
        if finished := self._splitter.split(steps):
            self.best = sorted(self.best + finished, key=self.priority)[-self._capacity :]

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        kept = [self._trimmed(episode) for episode in self.best]
        best = ReplayBuffer.from_steps(join(kept)) if kept else self.buffer
        learner, target, expert = (
            buffer.sample_visitation(rng, (count, *self._shape))
            for buffer in (self.buffer, best, self._expert)
        )
        return Batch(super().sample(rng, count).steps, learner, target, reference=expert)

    def _trimmed(self, episode: Step) -> Step:
        if not episode.terminated[-1]:
            return episode
        length = len(episode.obs) - min(self._trim, len(episode.obs) // 2)
        return episode.map(lambda field: field[:length])

    def cut(self) -> None:
        self._splitter = EpisodeSplitter()

    def snapshot(self) -> Any:
        episodes = {"best": self.best, "under_way": self._splitter.unfinished}
        return episodes | {"sampler": super().snapshot()}

    def restore(self, saved: Any) -> None:
        super().restore(saved["sampler"])
        self.best = [Step(*episode) for episode in saved["best"]]
        self._splitter = EpisodeSplitter(saved["under_way"])
