"""Finding the numbers that a logger wrote in place of a reading, such as -9999.

Distance alone proves nothing, since crash penalties, contact forces and heavy tails are far out
too. So a value must lie beyond a gap that parts it from the rest of its column, and must also be a
usual error code, a value at which a noisy reading sticks, or a lone and enormous spike.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

Role = Literal["observations", "actions", "rewards"]

_NINES = [999, 999.9, 999.99, 999.25, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_FULL_SCALE = [2**15 - 1, 2**15, 2**16 - 1, 3276.7, 3276.8, 6553.5, 2**31 - 1, 2**32 - 1]
CODES = np.array(_NINES + _FULL_SCALE, np.float32)
"""With either sign. They are compared in single precision, as a file may hold them."""
SHORT_CODES = np.array([-99, -99.9, 255], np.float32)
"""Real values too, so they count only in a column that is never negative or has few states."""
HUGE = 1e20
"""From here up, any value counts as a code."""

# Distances from the median, as multiples of the furthest among the rest of the column.
CODE_GAP, STUCK_GAP, SPIKE_GAP = 2, 20, 200
ZERO_GAP = {"observations": 5, "actions": 50, "rewards": np.inf}
LEAST_SPIKE = {"observations": 1e4, "actions": 1e3, "rewards": 1e9}
"""Smaller values may be impacts, rare actions or penalties. A reading far from 0 has no least."""
FEWEST_ROWS, FEWEST_FOR_NOISE, SAMPLE = 8, 50, 1000
WIDEST = 256
"""An array with several axes and more entries than this is an image or a map."""


class Outliers(NamedTuple):
    """The rows of one column that hold no reading, and the range of the other rows."""

    column: int
    rows: np.ndarray
    low: float
    high: float
    coded: bool
    """Whether all of them are usual error codes."""


def find_outliers(array: np.ndarray, role: Role) -> Iterator[Outliers]:
    """NaN and infinity are ignored."""
    if array.dtype.itemsize == 1 or len(array) < FEWEST_ROWS:
        return
    if array.ndim > 2 and array[0].size > WIDEST:
        return
    table = array.reshape(len(array), -1)
    for column in _suspects(table):
        if found := _in_column(int(column), table[:, column].astype(float), role):
            yield found


def far_rows(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Those of the `allowed` rows whose values lie far beyond those of all the other rows."""
    others = values[~allowed & np.isfinite(values)].astype(float)
    if not len(others):
        return np.zeros_like(allowed)
    low, high = others.min(), others.max()
    return allowed & (abs(values - (low + high) / 2) > 3 * (high - low)) & (high > low)


def is_code(values: np.ndarray) -> np.ndarray:
    sizes = abs(values.astype(float))
    return (sizes >= HUGE) | np.isin(np.minimum(sizes, HUGE).astype(np.float32), CODES)


def _suspects(table: np.ndarray) -> np.ndarray:
    """The columns whose extremes deserve a closer look. Most have none, and need no sorting."""
    extremes = np.array([np.fmin.reduce(table), np.fmax.reduce(table)], float)
    sample = np.sort(table[:: len(table) // SAMPLE + 1].astype(float), axis=0)
    low, middle, high = sample[[len(sample) // 4, len(sample) // 2, len(sample) * 3 // 4]]
    with np.errstate(invalid="ignore", over="ignore"):
        distance, spread = abs(extremes - middle), high - low
        near = distance <= np.where(extremes == 0, min(ZERO_GAP.values()), STUCK_GAP) * spread
        short = np.isin(extremes.astype("f4"), SHORT_CODES)
    return np.flatnonzero((is_code(extremes) | short | ~near).any(0))


def _in_column(column: int, values: np.ndarray, role: Role) -> Outliers | None:
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    coded = is_code(distinct)
    if role != "rewards":
        coded |= _are_short_codes(distinct, counts, coded)
    if counts[~coded].sum() < FEWEST_ROWS:
        return None
    below = np.where(coded, 0, counts).cumsum()
    median = distinct[np.searchsorted(below, below[-1] / 2)]
    order = np.argsort(abs(distinct - median), kind="stable")
    distinct, counts, coded = distinct[order], counts[order], coded[order]
    distance, within = abs(distinct - median), counts.cumsum()
    gaps = np.flatnonzero(distance[1:] / CODE_GAP > distance[:-1]) + 1
    for first in gaps[within[gaps - 1] >= 0.7 * below[-1]]:
        rest, far = distinct[:first], distinct[first:]
        if coded[first:].all():
            wrong = _are_codes(rest, far, role)
        else:
            uncoded = ~coded[first:]
            wrong = _are_faults(values, rest, far[uncoded], counts[first:][uncoded], role)
        if wrong:
            rows = np.flatnonzero(np.isin(values, far))
            return Outliers(column, rows, rest.min(), rest.max(), bool(coded[first:].all()))
    return None


def _are_short_codes(distinct: np.ndarray, counts: np.ndarray, coded: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        short = np.isin(distinct.astype("f4"), SHORT_CODES) & (counts <= counts.sum() / 50)
    rest = distinct[~(short | coded)]
    few_states = len(rest) > 1 and np.isin(rest, range(16)).all()
    return short & np.where(distinct < 0, (rest >= 0).all(), few_states)


def _are_codes(rest: np.ndarray, far: np.ndarray, role: Role) -> bool:
    """Both are in order of distance from the median."""
    if abs(far[0]) >= HUGE:  # unless the whole column is astronomical
        return bool(abs(far[0]) / SPIKE_GAP > abs(rest).max())
    # Beside one other value, 999 may be a bonus and 65535 full power.
    return len(rest) > 1 or role == "observations" or bool((far < 0).all())


def _are_faults(
    values: np.ndarray, rest: np.ndarray, far: np.ndarray, counts: np.ndarray, role: Role
) -> bool:
    """For values that are no usual code. `rest` is in order of distance from its median."""
    few = counts.sum() <= max(3, len(values) / 1000)
    if len(rest) < 5 or not (few or len(far) <= 3):
        return False
    ordinary = values[(values >= rest.min()) & (values <= rest.max())]
    # Flags, set points and sparse signals hold their value, and may jump to any other.
    if len(ordinary) < FEWEST_FOR_NOISE or np.mean(np.diff(ordinary) != 0) < 0.1:
        return False
    distance, reach = abs(far - rest[0]), abs(rest[-1] - rest[0])
    has_level = role == "observations" and not rest.min() <= 0 <= rest.max()
    wrong = few & (distance > SPIKE_GAP * reach) & (has_level | (abs(far) >= LEAST_SPIKE[role]))
    if len(far) <= 3 and np.mean(ordinary == rest[0]) < 0.5:
        wrong |= (far == 0) & (distance > ZERO_GAP[role] * reach)
        if role == "observations":
            exact = (counts > 1) | ((far % 1 == 0) & (rest % 1 != 0).any())
            wrong |= exact & (distance > STUCK_GAP * reach) & (has_level | (abs(far) > 1000))
    return bool(wrong.all())
