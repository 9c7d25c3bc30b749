"""The replay buffer, and the samplers that draw batches from it."""

from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn.data.best_episodes import BestEpisodes
from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.samplers import LatestRollout, ReplaySampler, SequenceSampler, WithExpertSamples
from sojourn.data.traces import with_traces
from sojourn.mdp.step import join
from tests.toys import numbered_steps


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 5), st.integers(1, 12))
def test_windows_are_recent_consecutive_steps_of_one_environment(capacity, envs, horizon, rounds):
    buffer = ReplayBuffer(capacity)
    for done in range(rounds):
        buffer.add(numbered_steps(horizon, envs, first=done * horizon))
    window = buffer.sample_windows(np.random.default_rng(0), 1, 3, 2000).map(lambda field: field[0])
    now, kept = rounds * horizon, min(rounds * horizon, max(capacity // envs, horizon))
    assert set(window.obs[0, :, 0]) == set(range(now - kept, now))
    running = np.ones(2000, bool)
    for t in range(2):
        running &= ~window.ended[t]
        np.testing.assert_array_equal(window.obs[t + 1, running], window.next_obs[t, running])
    np.testing.assert_array_equal(window.truncated[0], window.obs[0, :, 0] == now - 1)


@pytest.mark.parametrize("end_weight", [0, 10])
def test_visitation_samples_give_terminal_steps_extra_weight(end_weight):
    steps = numbered_steps(10)
    steps.terminated[4], steps.truncated[9] = True, True
    buffer = ReplayBuffer(100)
    buffer.add(steps)
    times = (
        buffer.sample_visitation(np.random.default_rng(0), (40_000,), end_weight)
        .obs[:, 0]
        .astype(int)
    )
    expected = 1 + end_weight * (np.arange(10) == 4)
    np.testing.assert_allclose(np.bincount(times) / 40_000, expected / expected.sum(), atol=0.01)


def test_an_imitation_sampler_never_stores_the_reward():
    target = numbered_steps(5, first=100).map(lambda field: field[:, 0])._replace(reward=None)
    sampler = WithExpertSamples(
        ReplaySampler(ReplayBuffer(50), updates=2, batch_size=3), target, (1, 4), end_weight=0
    )
    sampler.add(numbered_steps(5))
    batch = sampler.sample(np.random.default_rng(0), 2)
    assert [steps.reward for steps in batch[:3]] == [None] * 3
    assert batch.visited.obs.max() < 100 <= batch.target.obs[..., 0].min()


@given(st.integers(4, 40), st.integers(1, 3), st.integers(1, 30), st.integers(1, 7))
def test_streams_run_through_whole_episodes_across_batches(capacity, envs, times, length):
    steps, rng = numbered_steps(times, envs), np.random.default_rng(0)
    steps.terminated[length - 1 :: length] = True
    sampler = SequenceSampler(ReplayBuffer(capacity), updates=1, streams=3, span=4)
    for time in range(times):
        sampler.add(steps.map(itemgetter(np.s_[time : time + 1])))
    run = join([sampler.sample(rng, 1).steps.map(itemgetter(0)) for _ in range(6)])
    goes_on, oldest = ~run.ended[:-1], sampler.buffer.oldest // envs
    np.testing.assert_array_equal(run.obs[1:][goes_on], run.next_obs[:-1][goes_on])
    starts = run.obs[1:][~goes_on][:, 0]
    assert ((starts % length == 0) | (starts == oldest)).all()


@given(st.integers(1, 20), st.integers(1, 3), st.integers(1, 12))
def test_a_restored_buffer_samples_and_fills_as_the_original(capacity, envs, times):
    original, restored = ReplayBuffer(capacity), ReplayBuffer(capacity)
    for time in range(times):
        original.add(numbered_steps(1, envs, first=time))
    restored.restore(original.snapshot())
    for buffer in (original, restored):
        buffer.add(numbered_steps(1, envs, first=times))
    samples = (
        buffer.sample_windows(np.random.default_rng(0), 1, 2, 50) for buffer in (original, restored)
    )
    np.testing.assert_equal(*samples)


def test_traces_decay_and_restart_with_each_episode():
    steps = numbered_steps(5).map(lambda field: field[:, 0])
    steps.terminated[2] = True
    assert with_traces(steps, (2.0,)).traces[:, 0, 0].tolist() == [0, 0.5, 1.25, 3, 3.5]


@given(st.integers(1, 4), st.integers(1, 7), st.lists(st.integers(1, 6), min_size=1, max_size=6))
def test_the_best_episodes_are_kept_whole_across_rounds(capacity, horizon, lengths):
    steps = numbered_steps(horizon * sum(lengths))
    steps.terminated[np.cumsum(lengths) - 1] = True
    sampler = BestEpisodes(
        LatestRollout(), steps.map(itemgetter((slice(None), 0))), capacity, (1, 1)
    )
    for start in range(0, len(steps.obs), horizon):
        sampler.add(steps.map(itemgetter(np.s_[start : start + horizon])))
    assert [len(episode.obs) for episode in sampler.best] == sorted(lengths)[-capacity:]
    for episode in sampler.best:
        assert episode.reward is None
        np.testing.assert_array_equal(episode.obs[1:], episode.next_obs[:-1])


@given(st.integers(1, 12), st.integers(0, 8), st.booleans())
def test_the_steps_before_a_fall_are_never_a_target(length, trim, falls):
    steps = numbered_steps(length)
    (steps.terminated if falls else steps.truncated)[-1] = True
    own = steps.map(itemgetter((slice(None), 0)))
    sampler = BestEpisodes(LatestRollout(), own, 1, (1, 400), trim)
    sampler.add(steps)
    kept = length - falls * min(trim, length // 2)
    target = sampler.sample(np.random.default_rng(0), 1).target
    assert set(target.obs.ravel()) == set(own.obs[:kept].ravel())
