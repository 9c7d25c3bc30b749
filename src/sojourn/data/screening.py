"""The steps of a log that hold an outlier, and what to tell the user about them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.columns import entries_of
from sojourn.data.outliers import HUGE, Outliers, Role, far_rows, find_outliers, is_code
from sojourn.data.recording import Fields, locate

if TYPE_CHECKING:
    from sojourn.data.log import Log

MOST = 0.25
"""The largest share of the rows that is left out without the user's word."""
MOST_NAMED = 5


class _Part(NamedTuple):
    role: Role
    field: str
    array: np.ndarray
    names: tuple[str, ...]

    def label(self, column: int) -> str:
        if self.names:
            return f"Column {self.names[column]}"
        key = f"{self.role}/{self.field}".rstrip("/")
        return f"`{key}`" if self.array[0].size == 1 else f"Column {column} of `{key}`"


def outlying_steps(log: "Log", known: np.ndarray, finals: Fields, *, drop: bool) -> np.ndarray:
    """A mask of the steps to leave out. Each column that causes some is reported as a problem.

    `finals` are the successors of the steps in `known`. With `drop`, any number may be left out.
    """
    outlying, causes = np.zeros(len(log.ends), bool), []
    for part in _parts(log):
        for found, values in _outliers_in(part, log, known, finals):
            outlying[found.rows] = True
            row = int(found.rows[0])
            causes.append(
                f"{part.label(found.column)} holds {values[0]:.10g} at {log.where(row)} "
                f"({locate(row, log.ends)}; {len(found.rows):,} in all), far from its other "
                f"values, {found.low:.4g} to {found.high:.4g}."
            )
    if not causes:
        return outlying
    if outlying.mean() > MOST and not drop:
        raise InputError(
            f"{outlying.mean():.0%} of the rows hold what looks like an error code. {causes[0]} "
            "Pass --drop-invalid to leave those rows out, or --keep-outliers if they are genuine."
        )
    if log.rewards is not None:  # a reward may have been computed from the faulty reading
        outlying |= far_rows(log.rewards.reshape(-1), _with_neighbours(outlying))
    if len(causes) > MOST_NAMED:
        causes[MOST_NAMED:] = [f"So do {len(causes) - MOST_NAMED} more columns."]
    log.about.problems.append(
        f"{' '.join(causes)} Such rows are left out ({outlying.sum():,}), and no transition spans "
        "them. If the values are genuine, pass --keep-outliers."
    )
    return outlying


def _parts(log: "Log") -> Iterator[_Part]:
    columns = log.about.columns
    for field, array in log.obs.items():
        yield _Part("observations", field, array, entries_of(field, columns.obs))
    if log.actions is not None:
        yield _Part("actions", "", log.actions, columns.actions)
    if log.rewards is not None:
        yield _Part("rewards", "", log.rewards, ())


def _outliers_in(
    part: _Part, log: "Log", known: np.ndarray, finals: Fields
) -> Iterator[tuple[Outliers, np.ndarray]]:
    """Each with its values."""
    table = part.array.reshape(len(part.array), -1)
    for found in find_outliers(part.array, part.role):
        values = table[found.rows, found.column]
        if not _is_genuine(found, values, part, log):
            yield found, values
    if part.role != "observations" or not len(known):
        return
    # A final observation may be far out because the episode ended there, so only codes count.
    last = finals[part.field].reshape(len(known), -1)
    if last.dtype.itemsize == 1 or part.array.ndim > 2:
        return
    for column in np.flatnonzero(is_code(last).any(0)):
        both = np.concatenate([table[:, column], last[:, column]])
        for found in find_outliers(both, part.role):
            rows = found.rows[(found.rows >= len(table)) & is_code(both[found.rows])]
            if len(rows):
                steps = known[rows - len(table)]
                yield found._replace(column=int(column), rows=steps), both[rows]


def _is_genuine(found: Outliers, values: np.ndarray, part: _Part, log: "Log") -> bool:
    """Whether the rest of the log accounts for the values."""
    ends = log.ends[found.rows]
    if part.role == "rewards":  # a penalty or a bonus for how an episode ended
        return bool(ends.all() and (abs(values.astype(float)) < HUGE).all())
    if found.coded:
        return False
    resets = log.ends[found.rows - 1].all() and len(ends) > np.count_nonzero(log.ends) / 2
    if len(ends) > 1 and (ends.all() or resets):
        return True  # the state in which some episodes end, or most start
    return part.role == "observations" and _has_a_cause(found.rows, log)


def _has_a_cause(rows: np.ndarray, log: "Log") -> bool:
    """Whether an unusual action comes before each run of these rows, or a flag marks them.

    A flow is exactly 0 once its pump is switched off.
    """
    marked = np.zeros(len(log.ends), bool)
    marked[rows] = True
    ordinary = ~_with_neighbours(marked)
    onsets = np.flatnonzero(marked[1:] & ~marked[:-1]) + 1
    if not (len(onsets) and ordinary.any()):
        return False

    def unusual(array: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column: whether it leaves its range on all those rows, and if it is constant."""
        table = array.reshape(len(array), -1)
        low, high = np.fmin.reduce(table[ordinary]), np.fmax.reduce(table[ordinary])
        return ((table[at] < low) | (table[at] > high)).all(0), low == high

    if log.actions is not None and unusual(log.actions, onsets - 1)[0].any():
        return True
    signals = [array for array in (*log.obs.values(), log.actions) if array is not None]
    return any(np.all(unusual(array, onsets), 0).any() for array in signals if array.ndim <= 2)


def _with_neighbours(marked: np.ndarray) -> np.ndarray:
    return marked | np.roll(marked, 1) | np.roll(marked, -1)
