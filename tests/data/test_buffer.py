import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn.data.buffer import Buffer
from sojourn.data.sources import Compared, Replay
from tests.toys import numbered_steps


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 5), st.integers(1, 12))
def test_windows_are_recent_consecutive_steps_of_one_environment(capacity, envs, horizon, rounds):
    buffer = Buffer(capacity)
    for done in range(rounds):
        buffer.add(numbered_steps(horizon, envs, first=done * horizon))
    window = buffer.windows(np.random.default_rng(0), 1, 3, 2000).map(lambda field: field[0])
    now, kept = rounds * horizon, min(rounds * horizon, max(capacity // envs, horizon))
    assert set(window.obs[0, :, 0]) == set(range(now - kept, now))
    running = np.ones(2000, bool)
    for t in range(2):
        running &= ~window.ended[t]
        np.testing.assert_array_equal(window.obs[t + 1, running], window.next_obs[t, running])
    np.testing.assert_array_equal(window.truncated[0], window.obs[0, :, 0] == now - 1)


@pytest.mark.parametrize("end_weight", [0, 10])
def test_visits_count_terminal_steps_extra(end_weight):
    steps = numbered_steps(10)
    steps.terminated[4], steps.truncated[9] = True, True
    buffer = Buffer(100)
    buffer.add(steps)
    times = buffer.visits(np.random.default_rng(0), (40_000,), end_weight).obs[:, 0].astype(int)
    expected = 1 + end_weight * (np.arange(10) == 4)
    np.testing.assert_allclose(np.bincount(times) / 40_000, expected / expected.sum(), atol=0.01)


def test_a_compared_source_never_holds_the_reward():
    target = numbered_steps(5, first=100).map(lambda field: field[:, 0])._replace(reward=None)
    source = Compared(Replay(Buffer(50), updates=2, batch_size=3), target, (1, 4), end_weight=0)
    source.add(numbered_steps(5))
    batch = source.sample(np.random.default_rng(0), 2)
    assert [steps.reward for steps in batch[:3]] == [None] * 3
    assert batch.ours.obs.max() < 100 <= batch.target.obs[..., 0].min()
