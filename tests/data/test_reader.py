from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn import InputError
from sojourn.core.spaces import DiscreteActions
from sojourn.data.demonstrations import Demonstrations, settle_spaces
from sojourn.data.reader import read_recording
from tests.toys import plain_spaces


def episodes(*lengths, flag="terminals"):
    """Observations are (step, episode)."""
    obs = np.array([(t, i) for i, length in enumerate(lengths) for t in range(length)], float)
    ends = np.zeros(len(obs))
    ends[np.cumsum(lengths) - 1] = 1
    return {
        "observations": obs,
        "next_observations": obs + np.array([1, 0]),
        "actions": np.linspace(-1, 1, len(obs))[:, None],
        "rewards": np.ones((len(obs), 1)),
        flag: ends,
    }


def without(data, *keys):
    return {key: value for key, value in data.items() if key not in keys}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.sampled_from(["next", "N+1", "N"]))
def test_successors_are_right_or_unknown_in_every_layout(lengths, layout):
    data = episodes(*lengths)
    if layout != "next":
        del data["next_observations"]
    if layout == "N+1":
        data["observations"] = episodes(*np.add(lengths, 1))["observations"]
    recording = read_recording(data)
    assert recording.lengths.tolist() == lengths
    assert recording.mean_return == pytest.approx(np.mean(lengths))
    known = Demonstrations.fit(recording, plain_spaces()).transitions()
    np.testing.assert_array_equal(known.next_obs, known.obs + np.float32([1, 0]))
    kept = np.subtract(lengths, layout == "N")
    assert len(known.obs) == kept.sum()
    assert known.terminated.sum() == np.count_nonzero(kept)


def test_an_end_at_the_time_limit_is_a_timeout_and_is_reported():
    recording = read_recording(episodes(5, 3, 5, flag="dones"), time_limit=5, ends_matter=True)
    assert np.flatnonzero(recording.terminated).tolist() == [7]
    assert np.flatnonzero(recording.truncated).tolist() == [4, 12]
    assert "2 episodes are flagged in `dones` at the time limit" in recording.notes[0]
    assert "--ends timeout" in recording.notes[1]


def test_explicit_flags_are_believed_and_termination_wins():
    data = episodes(5, 5) | {"timeouts": episodes(10)["terminals"]}
    recording = read_recording(data, time_limit=5)
    assert (recording.terminated.sum(), recording.truncated.sum()) == (2, 0)


def test_an_ambiguous_done_column_is_asked_about():
    data = episodes(4, 4, 4, flag="dones")
    with pytest.raises(InputError, match="--ends terminal or --ends timeout"):
        read_recording(data, time_limit=100, ends_matter=True)
    for ends, terminated in [("terminal", 3), ("timeout", 0)]:
        assert read_recording(data, ends=ends, ends_matter=True).terminated.sum() == terminated


def test_an_unfinished_tail_and_a_gap_are_cuts():
    data = {key: np.delete(value, [2, 3, 9], axis=0) for key, value in episodes(10).items()}
    recording = read_recording(data)
    assert recording.lengths.tolist() == [2, 5]
    assert not recording.terminated.any()
    assert len(recording.notes) == 2


def test_shuffled_rows_keep_their_own_successors():
    order = np.random.default_rng(0).permutation(40)
    recording = read_recording({key: value[order] for key, value in episodes(20, 20).items()})
    assert recording.thinned
    assert recording.mean_return is None
    np.testing.assert_array_equal(recording.next_obs[""] - recording.obs[""], [[1, 0]] * 40)


def spoiled(key, row, value):
    data = episodes(4, 6)
    data[key][row, -1] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            spoiled("observations", 6, np.nan),
            "`observations` holds NaN at episode 1, step 2, column 1",
        ),
        (spoiled("actions", 3, np.inf), "`actions` holds infinity at episode 0, step 3, column 0"),
        (episodes(3) | {"observations": [[1, 2], [1], [1, 2]]}, "ragged: row 1"),
        (episodes(3) | {"actions": np.zeros(2)}, "`actions` has 2 rows"),
        (episodes(3, 3) | {"observations": np.zeros((4, 2))}, "stops in episode 1"),
        (episodes(3) | {"next_observations": np.zeros((3, 5))}, "must be the same"),
        (episodes(3) | {"terminals": [0, 0, 2]}, "0 or 1"),
        (episodes(3) | {"actions": ["a", "b", "c"]}, "array of numbers"),
        (without(episodes(3), "terminals"), "nothing marks where episodes end"),
        ({"obs": np.zeros((3, 2))}, "no `observations` array. It has: obs"),
        ({key: value[:0] for key, value in episodes(3).items()}, "is empty"),
        ([1, 2], "path or a dict"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(InputError, match=message):
        read_recording(data)


def test_states_only_does_not_look_at_actions():
    assert read_recording(spoiled("actions", 3, np.nan), states_only=True).actions is None


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_pickles_are_never_opened():
    np.savez("extra.npz", **episodes(3), infos=np.array([Trap()] * 3))
    assert len(read_recording("extra.npz")) == 3
    np.savez("inside.npz", **episodes(3) | {"actions": np.array([Trap()] * 3)})
    with pytest.raises(InputError, match=r"inside\.npz.*pickled"):
        read_recording("inside.npz")
    assert not Path("sprung").exists()


def test_a_truncated_file_is_named():
    np.savez("cut.npz", **episodes(30))
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:500])
    with pytest.raises(InputError, match=r"cut\.npz cannot be read"):
        read_recording("cut.npz")


def test_actions_beyond_the_bounds_are_counted():
    data = episodes(4) | {"actions": np.array([-1, 1, 1.5, 0])}
    demos = Demonstrations.fit(read_recording(data), plain_spaces())
    assert demos.steps.action.ravel().tolist() == [-1, 1, 1, 0]
    assert demos.notes[-1].startswith("1 action values (25%) lie beyond")


def test_spaces_are_inferred_or_declared():
    choices = read_recording(episodes(3) | {"actions": np.array([0, 2, 2])})
    assert settle_spaces(choices, None, None, False).actions == DiscreteActions(3)
    assert settle_spaces(choices, None, None, 5).actions == DiscreteActions(5)
    assert settle_spaces(choices, None, (-4, 4), False).actions.high == (4,)
    amounts = read_recording(episodes(3) | {"actions": np.array([[1.5, 0], [2, 9], [3, 4]])})
    inferred = settle_spaces(amounts, None, None, False).actions
    assert (inferred.low, inferred.high) == ((1.5, 0), (3, 9))
    with pytest.raises(InputError, match="leaves no action"):
        settle_spaces(amounts, None, (2, 1), False)


@pytest.mark.parametrize(
    ("name", "mean_return"),
    [("hopper", 3717.5), ("walker2d", 5383.3), ("halfcheetah", 4034.8), ("ant", 4681.9)],
)
def test_real_files(shared, name, mean_return):
    recording = read_recording(shared / "mujoco" / f"{name}_v4_expert.npz", time_limit=1000)
    assert recording.lengths.tolist() == [1000, 1000]
    assert recording.mean_return == pytest.approx(mean_return, abs=0.05)
    assert not recording.terminated.any()
