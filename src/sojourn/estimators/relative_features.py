"""Relative features: differences between observations that a demonstrator keeps together.

A controller acts on the error from its set point, and a hand on its offset from an object. A few
episodes fit a function of absolute values just as well, but only the difference carries over to a
new goal. So such differences are found in the demonstrations, and added as inputs.
"""

from itertools import combinations

import numpy as np

from sojourn.maths.moments import Scaler
from sojourn.mdp import Step

SAMPLE_ROWS = 1000
MAX_COLUMNS = 128
"""With more, the pairs are too many to test, and some would pass by chance."""
HELD_SHARE = 0.2
"""The share of the steps in which a difference must be held."""
MAX_ERROR, MIN_TRAVEL = 0.1, 0.3
"""In those steps, the difference varies by under the first times as much as the two columns, and
they vary by over the second times as much as they do in all steps."""
FEW_PAIRS = 15
MIN_SCALE_RATIO = 0.15
"""Columns whose deviations differ by more are taken to have different units."""
ABSOLUTE_WEIGHT, COPY_WEIGHT = 0.5, 0.1
"""The weights of a column that is in a difference, and of a copy of another or of its last value.
The past shows the last action, which a clone would learn to repeat (the copycat problem)."""
MIN_MOTION = 0.05
SET_POINT_CHANGES = 0.1
"""A set point changes in under this share of the steps."""


def motion(obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    """How far each step moves, in standardised units: 1 from the mean up, and at least 0.05."""
    distance = np.linalg.norm(next_obs - obs, axis=1)
    return np.clip(distance / (distance.mean() + 1e-12), MIN_MOTION, 1)


def thin_rests(steps: Step, scaler: Scaler) -> Step:
    """Without most of the steps in which little moves, since those would fill a clone's batches."""
    obs, weights = scaler(steps.obs), np.ones(len(steps.obs))
    if len(rows := np.flatnonzero(~steps.ended[:-1])):
        weights[rows] = motion(obs[rows], obs[rows + 1])
    kept = np.diff(np.floor(weights.cumsum()), prepend=0) > 0
    return steps.map(lambda field: field[kept])


def relative_features(steps: Step, scaler: Scaler) -> np.ndarray | None:
    """A matrix `[column, feature]` from standardised observations to features; None if unneeded.

    The features are the columns themselves, weighted, and then the standardised differences.
    `steps` are demonstrated transitions, not standardised.
    """
    if len(scaler.gain) > MAX_COLUMNS or len(steps.obs) < 1 / HELD_SHARE**2:
        return None
    # A long rest at the goal would otherwise hide what is held on the way there.
    total = np.sqrt(motion(scaler(steps.obs), scaler(steps.next_obs))).cumsum()
    rows = np.searchsorted(total, np.linspace(0, total[-1], SAMPLE_ROWS, endpoint=False))
    obs, next_obs = steps.obs[rows].astype(float), steps.next_obs[rows].astype(float)
    varies = (scaler.gain > 0) & (obs.std(0) > 0)
    is_copy = varies & _is_copy(obs, next_obs)
    pairs = _held_pairs(obs, np.flatnonzero(varies & ~is_copy))
    if not (pairs or is_copy.any()):
        return None
    weights = np.where(is_copy, COPY_WEIGHT, 1)
    differences = np.zeros((len(weights), len(pairs)))
    for feature, pair in enumerate(map(list, pairs)):
        weights[pair] = ABSOLUTE_WEIGHT
        units = 1 / scaler.gain[pair]
        scale = max(np.diff(obs[:, pair]).std(), MAX_ERROR * units.min())
        differences[pair, feature] = units * [1, -1] / scale
    return np.hstack([np.diag(weights), differences]).astype(np.float32)


def set_point_features(matrix: np.ndarray | None, steps: Step) -> np.ndarray | None:
    """`relative_features`, with only the differences from a column that seldom changes in `steps`.

    Two moving columns may keep together along one path, which a reward should not demand.
    """
    if matrix is None:
        return None
    is_set_point = (steps.next_obs != steps.obs).mean(0) < SET_POINT_CHANGES
    is_difference = np.count_nonzero(matrix, axis=0) > 1
    is_error = is_difference & matrix[is_set_point].any(0)
    return matrix[:, is_error | ~is_difference] if is_error.any() else None


def _is_copy(obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    """Whether each column repeats an earlier one, or any other's value of a step before."""
    is_copy, tolerance = np.zeros(obs.shape[1], bool), 1e-4 * obs.std(0)
    for column, limit in enumerate(tolerance):
        repeats = abs(obs - obs[:, [column]]).max(0) <= limit
        lags = abs(obs - next_obs[:, [column]]).max(0) <= limit
        is_copy[column] = repeats[:column].any() or (lags.any() and not lags[column])
    return is_copy


def _held_pairs(obs: np.ndarray, columns: np.ndarray) -> list[tuple[int, int]]:
    """Among many pairs some are held by chance, so the bound on the error falls with the count."""
    pairs = list(combinations(columns.tolist(), 2))
    limit = MAX_ERROR * (FEW_PAIRS / max(len(pairs), FEW_PAIRS)) ** 0.5
    return [pair for pair in pairs if _holding_error(obs[:, pair]) < limit]


def _holding_error(pair: np.ndarray) -> float:
    """The least ratio of the difference's deviation to the columns', over windows of its values."""
    smaller, larger = np.sort(pair.std(0))
    count = round(HELD_SHARE * len(pair))
    # Two sensors that are both at their limits agree by accident.
    pair = pair[((pair > pair.min(0)) & (pair < pair.max(0))).any(1)]
    if smaller < MIN_SCALE_RATIO * larger or len(pair) <= count:
        return np.inf
    difference = pair[:, 0] - pair[:, 1]
    values = np.column_stack([difference, pair])[np.argsort(difference)]
    values -= values.mean(0)
    sums = np.stack([values, values**2]).cumsum(1)
    mean, square = (sums[:, count:] - sums[:, :-count]) / count
    deviations = np.sqrt((square - mean**2).clip(0))
    travel = deviations[:, 1:].min(1)
    moves = travel > MIN_TRAVEL * smaller
    return float((deviations[moves, 0] / travel[moves]).min(initial=np.inf))
