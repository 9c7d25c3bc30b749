"""A table with a row for each step, from CSV, Parquet, a data frame or a bare array."""

import operator
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError
from sojourn.core.spaces import Columns
from sojourn.data.formats.arrow import is_list, to_array
from sojourn.data.formats.cells import to_numbers
from sojourn.data.log import Log, mark_ends
from sojourn.data.names import Roles, assign_roles, listing, matching
from sojourn.data.ordering import find_episodes
from sojourn.data.reading import Reading
from sojourn.data.recording import About, End

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}


class Sheet(NamedTuple):
    about: About
    names: list[str]
    read: Callable[[Sequence[str]], pa.Table]
    where: Callable[[int], str] = "row {}".format
    decimal: str | None = "."

    @classmethod
    def of(cls, format: str, table: pa.Table) -> "Sheet":
        return cls(About(format), table.column_names, table.select)

    @classmethod
    def of_array(cls, array: np.ndarray) -> "Sheet":
        """Steps by columns, or episodes by steps by columns. Columns go by their places."""
        if array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
            raise InputError(
                f"it is an array of {array.dtype} with shape {array.shape}. A bare array must hold "
                "numbers, as steps by columns or episodes by steps by columns."
            )
        flat = array.reshape(-1, array.shape[-1])
        columns = {str(place): column for place, column in enumerate(flat.T)}
        if array.ndim == 3:
            columns["episode"] = np.repeat(np.arange(len(array)), array.shape[1])
        return cls.of("array", pa.table(columns))


def read_table(sheet: Sheet, reading: Reading) -> Log:
    about, roles = sheet.about, assign_roles(sheet.names, reading)
    condition = reading.condition
    watched = matching([condition[0]], sheet.names, "--until")[:1] if condition else []
    unmarked = not (roles.episode or roles.flags or roles.starts or reading.several_files)
    spare = [name for name in sheet.names if name not in roles.used]
    suspects = spare if unmarked and not reading.episode else []
    cells = _Cells(sheet, list(dict.fromkeys(roles.used + watched + suspects)))
    _note_roles(about, roles, spare)

    labels = [cells.labels(name) for name in roles.episode]
    clock = cells.clock(roles.clock[0]) if roles.clock else None
    order, ends = find_episodes(len(cells.rows), labels, clock, about)
    if unmarked and np.count_nonzero(ends) == 1:
        _ask_for_episodes(cells, suspects, about)
    for name in roles.starts:
        ends[np.roll(cells.flag(name)[order], -1)] = End.UNMARKED
    flags = {flag: cells.flag(name)[order] for flag, name in roles.flags.items()}
    if condition:
        met = _COMPARISONS[condition[1]](cells.matrix(watched, keep=True)[0][:, 0], condition[2])
    obs, obs_names = cells.matrix(roles.obs)
    actions, action_names = cells.matrix(roles.action)
    about.columns = Columns(obs_names if obs.ndim == 2 else (), action_names)
    rows = _Rows(
        cells.rows[order],
        _with_flags(ends, flags, labelled=bool(labels)),
        obs[order],
        actions[order] if roles.action else None,
        cells.matrix(roles.reward)[0][order] if roles.reward else None,
        cells.matrix(roles.next_obs)[0][order] if roles.next_obs else None,
    )
    if condition:
        rows = _until(rows, met[order], about, str(reading.until))
    return _aligned(rows, sheet, reading.alignment)


class _Cells:
    """A sheet's columns, without its blank rows. Each is let go once it has been converted."""

    def __init__(self, sheet: Sheet, names: list[str]) -> None:
        table, self._sheet = sheet.read(names), sheet
        blank = np.ones(len(table), bool)
        for column in table.columns:
            if blank.any():
                text = pa.types.is_string(column.type)
                empty = pc.equal(pc.utf8_trim_whitespace(column), "") if text else column.is_null()
                blank &= empty.fill_null(True).to_numpy()
        self.rows = np.flatnonzero(~blank)
        if not len(self.rows):
            raise InputError("it has a header but no rows. Record at least one episode.")
        table = table.filter(~blank) if blank.any() else table
        self._columns = dict(zip(names, table.columns, strict=True))

    def where(self, row: int) -> str:
        return self._sheet.where(self.rows[row])

    def numbers(self, name: str) -> Any:
        column = self._columns[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string()):
            return to_numbers(column, name, self._sheet.decimal, self.where)
        return column

    def matrix(self, names: list[str], *, keep: bool = False) -> tuple[np.ndarray, tuple[str, ...]]:
        """The columns side by side, and a name for each of their numbers."""
        columns = {name: self.numbers(name) for name in names}
        for name in () if keep else names:
            del self._columns[name]
        if len(names) > 1 and all(pa.types.is_floating(each.type) for each in columns.values()):
            batches = pa.table(columns).to_batches(2**14)[::-1]
            columns.clear()
            return _transposed(batches, len(self.rows)), tuple(names)
        arrays = {name: to_array(column, name) for name, column in columns.items()}
        labels = [
            f"{name}[{place}]" if is_list(columns[name].type) else name
            for name, array in arrays.items()
            for place in range(array[0].size)
        ]
        parts = list(arrays.values())
        if len(parts) == 1 and parts[0].ndim > 2:
            return parts[0], ()
        flat = [part.reshape(len(part), -1) for part in parts]
        return np.hstack(flat) if flat else np.empty((len(self.rows), 0)), tuple(labels)

    def flag(self, name: str) -> np.ndarray:
        values = np.nan_to_num(to_array(self.numbers(name), name)).reshape(-1)
        if (odd := (values != 0) & (values != 1)).any():
            raise InputError(
                f"{self.where(int(odd.argmax()))}, column {name}, holds {values[odd.argmax()]:g}, "
                "but a flag must be 0 or 1, or true or false."
            )
        return values == 1

    def labels(self, name: str, *, strict: bool = True) -> np.ndarray:
        """A number for each label. Where most are blank, as in merged cells, they fill down."""
        try:
            column = self.numbers(name)
        except InputError:
            text = pc.utf8_trim_whitespace(self._columns[name]).combine_chunks()
            column = pc.if_else(pc.equal(text, ""), None, text).dictionary_encode().indices
        labels = to_array(column, name).reshape(len(self.rows), -1)[:, 0]
        if not (blank := np.isnan(labels)).any():
            return labels
        if strict and blank.mean() < 0.5:
            raise InputError(
                f"{self.where(int(blank.argmax()))}, column {name}, is blank, so that row is in no "
                "episode. Fill it in, or remove the row if it is no step."
            )
        above = np.maximum.accumulate(np.where(blank, 0, np.arange(len(labels))))
        return np.nan_to_num(labels[above], nan=-np.inf)

    def clock(self, name: str) -> np.ndarray | None:
        """Steps or times. A blank, as beside a final observation, is one stride on."""
        try:
            clock = to_array(self.numbers(name), name).reshape(-1).astype(float, copy=False)
        except InputError:
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    moments = self._columns[name].cast(pa.timestamp("ns", zone))
                    return to_array(moments, name) / 1e9
            self._sheet.about.notes.append(
                f"Column {name} holds neither numbers nor ISO times, so rows stay in their order "
                "and gaps are not looked for."
            )
            return None
        if (blank := np.isnan(clock)).mean() > 0.5:
            return None
        if blank.any():
            clock = np.where(blank, np.roll(clock, 1) + np.nanmedian(np.diff(clock)), clock)
        return clock


def _transposed(batches: list[pa.RecordBatch], rows: int) -> np.ndarray:
    """Popping each batch as it is copied keeps memory near one copy of the data."""
    single = all(kind == pa.float32() for kind in batches[0].schema.types)
    matrix, start = np.empty((rows, batches[0].num_columns), "f4" if single else "f8"), 0
    while batches:
        block = batches.pop().to_tensor(null_to_nan=True).to_numpy()
        matrix[start : start + len(block)] = block
        start += len(block)
        if len(batches) % 64 == 63:
            pa.default_memory_pool().release_unused()
    return matrix


def _note_roles(about: About, roles: Roles, spare: list[str]) -> None:
    parts = {"observations": roles.obs, "actions": roles.action, "reward": roles.reward}
    parts |= {"episodes from": [*roles.episode, *roles.starts, *roles.flags.values()]}
    parts |= {"order from": roles.clock, "not used:": spare}
    told = (f"{what} {listing(names, 8)}" for what, names in parts.items() if names)
    about.notes.append(f"Columns: {'; '.join(told)}.")


def _ask_for_episodes(cells: _Cells, suspects: list[str], about: About) -> None:
    for name in suspects:
        labels = cells.labels(name, strict=False)
        runs = np.count_nonzero(labels[1:] != labels[:-1]) + 1
        if 1 < runs <= len(labels) / 3 and runs == len(np.unique(labels)):
            raise InputError(
                f"cannot tell whether column {name} labels episodes. If it does, pass "
                f"--episode {shlex.quote(name)}. If it is all one episode, pass --episode none."
            )
    about.notes.append("Nothing marks episodes, so the log counts as one. See --episode.")


def _with_flags(ends: np.ndarray, flags: dict[str, np.ndarray], *, labelled: bool) -> np.ndarray:
    if not flags:
        return ends
    boundaries = ends == End.UNMARKED
    flagged = mark_ends(flags, boundaries)
    raised = np.any(list(flags.values()), axis=0)
    if labelled:  # a flag that stays on to the end of its episode ends it once
        flagged[:-1][raised[:-1] & raised[1:] & ~boundaries[:-1]] = 0
    if not raised[-1] and raised.any() and raised[:-1][boundaries[:-1]].all():
        flagged[-1] = End.UNFINISHED
    return np.where(flagged != 0, flagged, np.where(boundaries, np.int8(0), ends))


class _Rows(NamedTuple):
    places: np.ndarray
    ends: np.ndarray
    obs: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    next_obs: np.ndarray | None

    def __call__(self, kept: np.ndarray) -> "_Rows":
        return _Rows._make(None if array is None else array[kept] for array in self)


def _until(rows: _Rows, met: np.ndarray, about: About, condition: str) -> _Rows:
    closes = (rows.ends != 0) & (rows.ends != End.GAP)
    before = met.cumsum() - met
    at_start = before[np.flatnonzero(np.roll(closes, 1))][closes.cumsum() - closes]
    kept = before == at_start
    rows.ends[met] = End.TERMINAL
    about.notes.append(
        f"{(met & kept).sum():,} episodes end where {condition} is first met, and the "
        f"{(~kept).sum():,} rows after that are dropped."
    )
    return rows(kept)


def _aligned(rows: _Rows, sheet: Sheet, alignment: str | None) -> Log:
    """Put each action and reward on the row of the observation that it was taken in."""
    notes = sheet.about.notes
    last = rows.ends != 0
    first = np.roll(last, 1)
    starts = np.roll(last & (rows.ends != End.GAP), 1)
    late = [
        name
        for name in ("actions", "rewards")
        if (array := getattr(rows, name)) is not None
        and (alignment == "after" or (alignment is None and _blank(array[starts & ~last])))
    ]
    if late:
        moved = {name: np.roll(getattr(rows, name), -1, axis=0) for name in late}
        rows, final = rows._replace(**moved), last
        notes.append(
            f"The {' and '.join(late)} on a row led to its observation, so they are moved up "
            "one row, and each episode's last row is its final observation."
        )
    elif (acted := rows.actions if rows.actions is not None else rows.rewards) is not None:
        final = np.zeros_like(last)
        final[last] = np.isnan(acted[last]).reshape(last.sum(), -1).all(1)
        closing = f" {final.sum():,} rows without one are final observations." * bool(final.any())
        notes.append(
            "A row's action counts as taken in that row's observation; if it led to it, pass "
            f"--alignment after.{closing}"
        )
    else:
        final = np.zeros_like(last)
    if (lone := final & first).any():
        rows, final = rows(~lone), final[~lone]
    if not final.any():
        following = {} if rows.next_obs is None else {"": rows.next_obs}
        return _log(sheet, rows, rows.obs, next_obs=following)
    steps = rows._replace(ends=np.where(np.roll(final, -1), np.roll(rows.ends, -1), rows.ends))
    return _log(sheet, steps._replace(obs=rows.ends)(~final), rows.obs, is_final=final)


def _blank(array: np.ndarray) -> bool:
    return bool(array.size) and bool(np.isnan(array).all())


def _log(sheet: Sheet, rows: _Rows, obs: np.ndarray, **more: Any) -> Log:
    def where(step: int) -> str:
        return sheet.where(rows.places[step])

    return Log(sheet.about, {"": obs}, rows.actions, rows.rewards, rows.ends, where=where, **more)
