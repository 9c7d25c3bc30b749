"""Relative features, thinning, and the distance to the demonstrations, on synthetic episodes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn.estimators.demonstration_distance import DemonstrationDistance
from sojourn.estimators.relative_features import (
    COPY_WEIGHT,
    relative_features,
    set_point_features,
    thin_rests,
)
from sojourn.maths.moments import RunningMeanStd
from sojourn.mdp import Step, join

LENGTH = 60
TIME = np.arange(LENGTH + 1)[:, None]


def episode(obs):
    last = np.arange(len(obs) - 1) == len(obs) - 2
    return Step(np.float32(obs[:-1]), None, None, np.float32(obs[1:]), np.zeros_like(last), last)


def carrying(rng, *, aim=None, holds=True, joints=0):
    """Columns: a hand, an object that it carries to a goal, that goal, and swinging joints."""
    start, goal = rng.uniform([-3, 1], [-1, 3])
    aim = goal if aim is None else aim
    hand = aim + (start - aim) * 0.8**TIME
    carried = hand + 0.3 if holds else start + 0.3 + 0 * TIME
    swings = np.sin(0.3 * TIME + np.arange(joints)) * 100
    return episode(np.hstack([hand, carried, goal + 0 * TIME, swings]))


def scaler_of(steps):
    return RunningMeanStd.of(steps.obs).scaler()


def pairs_of(steps):
    matrix = relative_features(steps, scaler_of(steps))
    columns = [] if matrix is None else matrix.T[len(matrix) :]
    return {tuple(np.flatnonzero(column).tolist()) for column in columns}


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e4]))
def test_what_is_held_together_is_found_in_any_unit(seed, unit):
    rng = np.random.default_rng(seed)
    steps = join([carrying(rng) for _ in range(10)]).map_obs(lambda obs: unit * (obs + 5))
    assert pairs_of(steps) == {(0, 1), (0, 2), (1, 2)}


@given(st.integers(0, 1000))
def test_unrelated_columns_give_none(seed):
    rng = np.random.default_rng(seed)
    assert not pairs_of(join([episode(rng.normal(size=(LENGTH, 6))) for _ in range(10)]))


def test_a_grasp_is_found_though_the_difference_varies_least_in_a_final_rest():
    rng = np.random.default_rng(0)

    def slipping():
        hand = rng.uniform(-1, 0) + np.minimum(TIME, 30) / 10
        hand[30:] = 3
        offset = np.where(TIME < 30, rng.normal(0, 0.01, TIME.shape), 0.2)
        return episode(np.hstack([hand, hand + offset]))

    assert pairs_of(join([slipping() for _ in range(10)])) == {(0, 1)}


def test_sensors_that_saturate_together_are_no_pair():
    rng = np.random.default_rng(0)
    drive = rng.normal(0, 4, (1000, 1))
    assert not pairs_of(episode((drive + rng.normal(0, 1, (1000, 2))).clip(-1, 1)))


def test_a_difference_is_standardised_and_a_past_frame_is_weighted_down():
    rng = np.random.default_rng(0)
    steps = join([carrying(rng) for _ in range(10)])
    stacked = steps._replace(
        obs=np.hstack([steps.obs, np.roll(steps.obs[:, :1], 1, axis=0)]),
        next_obs=np.hstack([steps.next_obs, steps.obs[:, :1]]),
    )
    scaler = scaler_of(stacked)
    matrix = relative_features(stacked, scaler)
    assert matrix[3, 3] == pytest.approx(COPY_WEIGHT)
    assert not matrix[3, 4:].any()
    error = (scaler(stacked.obs) @ matrix)[:, -1]
    assert np.corrcoef(error, steps.obs[:, 1] - steps.obs[:, 2])[0, 1] == pytest.approx(1)
    assert 0.5 < error.std() < 1.5


def test_thinning_keeps_the_motion_and_some_of_the_rest():
    steps = episode(np.minimum(np.arange(1001.0), 50)[:, None])
    kept = thin_rests(steps, scaler_of(steps))
    assert set(range(50)) <= set(kept.obs.ravel())
    assert 20 < (kept.obs == 50).sum() < 80
    assert kept.ended[-1]


def distance_to(demonstrations):
    target, rng = join(demonstrations), np.random.default_rng(1)
    scaler = scaler_of(target)
    if (matrix := relative_features(target, scaler)) is None:
        matrix = np.eye(target.obs.shape[1])
    mean, std = target.obs.mean(0), target.obs.std(0)
    noise = join([episode(rng.normal(mean, 3 * std, (LENGTH, len(mean)))) for _ in range(4)])
    return DemonstrationDistance(target, noise, lambda obs: scaler(obs) @ matrix, LENGTH)


@pytest.mark.parametrize("joints", [0, 20])
def test_the_distance_sees_the_goal_and_one_object_among_many_joints(joints):
    rng = np.random.default_rng(0)

    def play(**options):
        return [carrying(rng, joints=joints, **options) for _ in range(10)]

    distance = distance_to(play())
    good = distance(play())
    assert good < 1.3 * distance.floor
    assert distance(play(holds=False)) > 1.3 * good
    wrong_goals = [carrying(rng, aim=rng.uniform(1, 3), joints=joints) for _ in range(10)]
    assert distance(wrong_goals) > 1.1 * good


def test_the_distance_sees_order_and_direction():
    def circle(phase, speed):
        return episode(np.hstack([np.cos(phase + speed * TIME), np.sin(phase + speed * TIME)]))

    phases = np.linspace(0, 6, 10)
    distance = distance_to([circle(phase, 0.3) for phase in phases])
    same, reverse = (distance([circle(p + 0.2, speed) for p in phases]) for speed in (0.3, -0.3))
    assert reverse > 1.5 * same

    visits = np.where(TIME < LENGTH / 2, -1.0, 1.0)
    distance = distance_to([episode(visits)] * 2)
    assert distance([episode(-visits)]) > distance([episode(visits)]) + 0.2


def test_only_a_difference_from_a_still_column_is_an_error_from_a_set_point():
    obs = np.random.default_rng(0).normal(size=(50, 3))
    steps = Step(obs, None, None, obs + np.array([0.1, 0.1, 0]), None, None)
    along_a_path, from_the_set_point = [[1], [-1], [0]], [[1], [0], [-1]]
    both = np.hstack([np.eye(3), along_a_path, from_the_set_point])
    np.testing.assert_array_equal(set_point_features(both, steps), both[:, [0, 1, 2, 4]])
    assert set_point_features(both[:, :4], steps) is None
