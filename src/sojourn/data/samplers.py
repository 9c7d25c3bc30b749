"""Samplers: they store collected steps and draw the batches for a round of updates.

`LatestRollout` serves on-policy learners, and `ReplaySampler` and `SequenceSampler` off-policy
ones. The wrappers change rewards or add samples to each batch. The last group is for teams.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.traces import ObservationTraces
from sojourn.mdp import Batch, MultiAgentSpec, Step, join


class Sampler(ABC):
    """The training loop calls `add` with each rollout, and then `sample` for the updates."""

    def __init__(self, buffer: ReplayBuffer, updates: int, rows: int) -> None:
        """A round has `updates` batches, each of about `rows` steps in all its parts."""
        self.buffer, self.updates, self.rows = buffer, updates, rows

    def add(self, steps: Step) -> None:
        """Store a rollout of shape `[time, env]`."""
        self.buffer.add(steps)

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        """One batch for each of `count` updates, stacked along a leading axis."""

    def cut(self) -> None:
        """Truncate the episodes in progress, because the environments are about to be reset."""
        self.buffer.cut()

    def snapshot(self) -> Any:
        """The state to put in a checkpoint, for `restore`."""
        return self.buffer.snapshot()

    def restore(self, saved: Any) -> None:
        self.buffer.restore(saved)


class LatestRollout(Sampler):
    """On-policy data: the latest rollout, whole, as a single batch."""

    def __init__(self, capacity: int = 0) -> None:
        """The buffer keeps the last `capacity` steps, or one rollout, for a discriminator."""
        super().__init__(ReplayBuffer(capacity), updates=1, rows=1)

    def add(self, steps: Step) -> None:
        self._latest = steps
        super().add(steps)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        return Batch(self._latest.map(lambda field: field[None]))


class ReplaySampler(Sampler):
    """Uniform experience replay, in batches of shape `[lead + window, batch_size]`.

    `window` is the n of n-step returns. `lead` earlier steps supply a policy's observation history.
    """

    def __init__(
        self, buffer: ReplayBuffer, updates: int, batch_size: int, window: int = 1, lead: int = 0
    ) -> None:
        super().__init__(buffer, updates, (lead + window) * batch_size)
        self._shape = (window, batch_size, lead)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        return Batch(self.buffer.sample_windows(rng, count, *self._shape))


class SequenceSampler(Sampler):
    """Batches of shape `[span, streams]` for truncated backpropagation through time.

    Each stream plays whole episodes, drawn uniformly, and continues where the previous batch
    stopped. A recurrent policy that carries its hidden state between updates therefore reaches each
    step with the state that it would have when acting, however long the episode.
    """

    def __init__(self, buffer: ReplayBuffer, updates: int, streams: int, span: int) -> None:
        super().__init__(buffer, updates, streams * span)
        self._span = span
        self._cursors = np.zeros((streams, 2), int)
        """`[streams, 2]`: each stream's next serial, and the steps left in its episode."""

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        parts = [self._advance(rng, cursor, count * self._span) for cursor in self._cursors]
        shape = count, self._span, -1
        serials, last = (np.stack(part, -1).reshape(shape) for part in zip(*parts, strict=True))
        steps = self.buffer.at(serials)
        return Batch(steps._replace(truncated=steps.truncated | (last & ~steps.terminated)))

    def _advance(
        self, rng: np.random.Generator, cursor: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """One stream's next `steps` serials, and a mask of episode ends. Updates `cursor`."""
        all_firsts, all_lengths = self.buffer.episodes()
        firsts, lengths = cursor[:1].copy(), cursor[1:].copy()
        while lengths.sum() <= steps:
            drawn = rng.integers(len(all_firsts), size=int(steps / all_lengths.mean()) + 1)
            firsts = np.append(firsts, all_firsts[drawn])
            lengths = np.append(lengths, all_lengths[drawn])
        times, ends = np.arange(steps + 1), lengths.cumsum()
        episode = np.searchsorted(ends, times, side="right")
        left = ends[episode] - times
        serials = firsts[episode] + self.buffer.envs * (lengths[episode] - left)
        cursor[:] = serials[-1], left[-1]
        return serials[:-1], left[:-1] == 1

    def snapshot(self) -> Any:
        return {"buffer": super().snapshot(), "places": self._cursors}

    def restore(self, saved: Any) -> None:
        super().restore(saved["buffer"])
        self._cursors[:] = saved["places"]


class SamplerWrapper(Sampler):
    """Shares another sampler's buffer, and forwards every call that a subclass leaves alone."""

    def __init__(self, inner: Sampler, extra_rows: int = 0) -> None:
        super().__init__(inner.buffer, inner.updates, inner.rows + extra_rows)
        self.inner = inner

    def add(self, steps: Step) -> None:
        self.inner.add(steps)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        return self.inner.sample(rng, count)

    def cut(self) -> None:
        self.inner.cut()

    def snapshot(self) -> Any:
        return self.inner.snapshot()

    def restore(self, saved: Any) -> None:
        self.inner.restore(saved)


class RewardRelabeller(SamplerWrapper):
    """Replaces the task's reward by a fixed reward function, as steps are stored."""

    def __init__(self, inner: Sampler, reward: Callable[[Step], np.ndarray]) -> None:
        super().__init__(inner)
        self._reward = reward

    def add(self, steps: Step) -> None:
        super().add(steps._replace(reward=self._reward(steps).astype(np.float32)))


class WithTargetSamples(SamplerWrapper):
    """Adds `size` uniform samples of these `rows` of the fixed steps `target` to each batch."""

    def __init__(self, inner: Sampler, target: Step, rows: np.ndarray, size: int) -> None:
        super().__init__(inner, size)
        self._target, self._target_rows, self._size = target, rows, size

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        rows = rng.choice(self._target_rows, (count, self._size))
        target = self._target.map(lambda field: field.take(rows, axis=0))
        return super().sample(rng, count)._replace(target=target)


class WithExpertSamples(SamplerWrapper):
    """Adds samples of the learner's visitation and the expert's to each batch, for imitation.

    The task's reward is dropped before steps are stored, so it cannot reach training.
    """

    def __init__(
        self,
        inner: Sampler,
        expert: Step,
        shape: tuple[int, int],
        end_weight: int,
        sequences: Sampler | None = None,
        scales: tuple[float, ...] = (),
    ) -> None:
        """`shape` is (discriminator updates, batch size). A terminal step is drawn as often as
        1 + `end_weight` other steps.

        For a policy with memory, `sequences` draws expert steps with their history, for the
        cloning loss, and `scales` are the time constants of the expert's observation traces.
        """
        super().__init__(inner, 2 * shape[0] * shape[1] + (sequences.rows if sequences else 0))
        self._expert, self._sequences = ReplayBuffer.from_steps(expert), sequences
        self._shape, self._end_weight = shape, end_weight
        self._traces = ObservationTraces(scales)

    def add(self, steps: Step) -> None:
        super().add(self._traces.update(steps._replace(reward=None)))

    def cut(self) -> None:
        super().cut()
        self._traces = ObservationTraces(self._traces.scales)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        visited = self.buffer.sample_visitation(rng, (count, *self._shape), self._end_weight)
        target = self._expert.sample_visitation(rng, (count, *self._shape), self._end_weight)
        sequences = self._sequences.sample(rng, count).steps if self._sequences else None
        steps = super().sample(rng, count).steps
        return Batch(steps, visited=visited, target=target, cloning_steps=sequences)

    def snapshot(self) -> Any:
        sequences = self._sequences.snapshot() if self._sequences else None
        return [super().snapshot(), sequences, self._traces.latest]

    def restore(self, saved: Any) -> None:
        inner, sequences, self._traces.latest = saved
        super().restore(inner)
        if self._sequences:
            self._sequences.restore(sequences)


class EpisodeSplitter:
    """Assembles whole episodes from successive `[time, env]` rollouts."""

    def __init__(self, unfinished: Sequence[Sequence[Step]] = ()) -> None:
        self.unfinished = [[Step(*piece) for piece in pieces] for pieces in unfinished]
        """For each environment, the pieces of its episode in progress."""

    def split(self, steps: Step) -> list[Step]:
        """The episodes that end in this rollout, from their first steps."""
        ended = steps.ended
        self.unfinished = self.unfinished or [[] for _ in ended.T]
        finished = []
        for env, pieces in enumerate(self.unfinished):
            start = 0
            for end in (np.flatnonzero(ended[:, env]) + 1).tolist():
                finished.append(join([*pieces, steps.map(itemgetter(np.s_[start:end, env]))]))
                pieces.clear()
                start = end
            pieces.append(steps.map(itemgetter(np.s_[start:, env])))
        return finished


class LatestTeamRollout(LatestRollout):
    """Bypasses the buffer, so that a team's large rollout is neither copied nor checkpointed."""

    def add(self, steps: Step) -> None:
        self._latest = steps


class WithAgentDemonstrations(LatestTeamRollout):
    """Adds samples of each agent's own observations and of its demonstrated ones to each batch.

    Both are laid out as joint observations, but each agent's columns are drawn independently. An
    agent with no demonstrations gets its own samples as its target.
    """

    def __init__(
        self, team_spec: MultiAgentSpec, shape: tuple[int, int], expert_obs: Sequence[np.ndarray]
    ) -> None:
        super().__init__()
        self._team_spec, self._shape, self._expert_obs = team_spec, shape, list(expert_obs)

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        shape = (count, *self._shape)
        joint = self._latest.obs.reshape(self._latest.ended.size, -1)
        learner, target = np.zeros((2, *shape, joint.shape[-1]), np.float32)
        for member, expert_obs in zip(self._team_spec.members, self._expert_obs, strict=True):
            if len(rows := np.flatnonzero(member.is_active(joint))):
                learner[..., member.obs] = joint[rng.choice(rows, shape), member.obs]
            if len(expert_obs):
                target[..., member.obs] = expert_obs[rng.integers(len(expert_obs), size=shape)]
            else:
                target[..., member.obs] = learner[..., member.obs]
        no_end = np.zeros(shape, bool)
        samples = (Step(obs, None, None, None, no_end, no_end) for obs in (learner, target))
        return Batch(super().sample(rng, count).steps, *samples)


class WithBestEpisodes(WithAgentDemonstrations):
    """Self-imitation: each agent's target is its `kept` episodes of highest discounted return."""

    def __init__(
        self, team_spec: MultiAgentSpec, shape: tuple[int, int], kept: int, gamma: float
    ) -> None:
        super().__init__(team_spec, shape, [np.empty(0)] * len(team_spec.names))
        self._kept, self._gamma = kept, gamma
        self._splitter = EpisodeSplitter()
        self._best: list[list[tuple[float, np.ndarray]]] = [[] for _ in team_spec.names]
        """For each agent, (return, observations) of its best episodes, in ascending order."""

    def add(self, steps: Step) -> None:
        super().add(steps)
        for episode in self._splitter.split(steps._replace(next_obs=None, action=None)):
            returns = self._gamma ** np.arange(len(episode.obs)) @ episode.reward
            for best, member, own in zip(self._best, self._team_spec.members, returns, strict=True):
                best.append((float(own), episode.obs[member.is_active(episode.obs), member.obs]))
        self._best = [sorted(best, key=itemgetter(0))[-self._kept :] for best in self._best]
        self._expert_obs = [
            np.concatenate([obs for _, obs in best] or [np.empty(0)]) for best in self._best
        ]

    def cut(self) -> None:
        self._splitter = EpisodeSplitter()

    def snapshot(self) -> Any:
        # A tensor for each episode would make the checkpoint slow, so their lengths are saved.
        ranks = [[(score, len(obs)) for score, obs in best] for best in self._best]
        return {"ranks": ranks, "shown": self._expert_obs, "under_way": self._splitter.unfinished}

    def restore(self, saved: Any) -> None:
        self._splitter = EpisodeSplitter(saved["under_way"])
        for best, ranks, joined in zip(self._best, saved["ranks"], saved["shown"], strict=True):
            episodes = np.split(joined, np.cumsum([length for _, length in ranks], dtype=int))
            best[:] = [(score, obs) for (score, _), obs in zip(ranks, episodes, strict=False)]
