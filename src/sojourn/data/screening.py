"""The steps of a log that hold an outlier, and what to tell the user about them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.columns import entries_of
from sojourn.data.outliers import HUGE, Outliers, Role, far_rows, find_outliers, is_code
from sojourn.data.recording import End, Fields, Recording, locate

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
    beside = _with_neighbours(outlying)
    for derived in (log.actions, log.rewards):  # they may have been computed from a faulty reading
        for column in () if derived is None else derived.reshape(len(derived), -1).T:
            outlying |= far_rows(column, beside)
    if len(causes) > MOST_NAMED:
        causes[MOST_NAMED:] = [f"So do {len(causes) - MOST_NAMED} more columns."]
    log.about.problems.append(
        f"{' '.join(causes)} Such rows are left out ({outlying.sum():,}), and no transition spans "
        "them. If the values are genuine, pass --keep-outliers."
    )
    return outlying


def check_together(files: Sequence[Recording], joined: Recording) -> None:
    """A sensor that is dead throughout one file shows only beside the others."""
    ends = np.cumsum([len(file) for file in files])
    for part in _parts(joined):
        for found in () if part.role == "rewards" else find_outliers(part.array, part.role):
            if found.coded:
                row = found.rows[0]
                raise InputError(
                    f"{part.label(found.column)} holds "
                    f"{part.array[row].flat[found.column]:.10g} in "
                    f"{files[np.searchsorted(ends, row, side='right')].name}, far from its "
                    f"values in the other files, {found.low:.4g} to {found.high:.4g}. Leave that "
                    "file or column out, or pass --keep-outliers if the value is genuine."
                )


def _parts(log: "Log | Recording") -> Iterator[_Part]:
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
        if (wrong := ~_are_genuine(found, values, part.role, log)).any():
            yield found._replace(rows=found.rows[wrong]), values[wrong]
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


def _are_genuine(found: Outliers, values: np.ndarray, role: Role, log: "Log") -> np.ndarray:
    """For each of the values, whether the rest of the log accounts for it."""
    ends = log.ends[found.rows]
    if role == "rewards":  # a penalty or a bonus for how an episode ended
        by_chance = len(ends) == 1 and (ends[0] == End.TIMEOUT or not log.ends[:-1].any())
        if by_chance or log.ends.all():
            return np.zeros(len(values), bool)
        return ~np.isin(values, values[ends == 0]) & (abs(values.astype(float)) < HUGE)
    # The state in which some episodes end, or most start, may be like no other.
    resets = log.ends[found.rows - 1].all() and len(ends) > np.count_nonzero(log.ends) / 2
    at_ends = len(ends) > 1 and (ends.all() or resets)
    genuine = not found.coded and (at_ends or _shows_elsewhere(found.rows, role, log))
    return np.full(len(values), genuine)


def _shows_elsewhere(rows: np.ndarray, role: Role, log: "Log") -> bool:
    """Whether each run of these rows has a cause, an effect or a flag in another column.

    A pump is switched off, and then its flow is exactly 0.
    """
    marked = np.zeros(len(log.ends), bool)
    marked[rows] = True
    ordinary = ~_with_neighbours(marked)
    onsets = np.flatnonzero(marked[1:-1] & ~marked[:-2]) + 1
    if not (len(onsets) and ordinary.any()):
        return False

    def unusual(arrays: list[np.ndarray], at: np.ndarray, *, flags_only: bool = False) -> bool:
        for array in arrays:
            table = array.reshape(len(array), -1)
            low, high = np.fmin.reduce(table[ordinary]), np.fmax.reduce(table[ordinary])
            leaves_its_range = ((table[at] < low) | (table[at] > high)).all(0)
            if (leaves_its_range & ((low == high) | (not flags_only))).any():
                return True
        return False

    observed = [array for array in log.obs.values() if array.ndim <= 2]
    acted = [] if log.actions is None else [log.actions]
    related = (
        unusual(acted, onsets - 1) if role == "observations" else unusual(observed, onsets + 1)
    )
    return related or unusual(observed + acted, onsets, flags_only=True)


def _with_neighbours(marked: np.ndarray) -> np.ndarray:
    return marked | np.roll(marked, 1) | np.roll(marked, -1)
