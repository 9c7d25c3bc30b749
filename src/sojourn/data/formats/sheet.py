"""A table's columns as arrays."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError
from sojourn.data.formats.arrow import is_list, to_array
from sojourn.data.formats.cells import to_numbers
from sojourn.data.recording import About

BATCH_ROWS = 2**14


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
    def of_frame(cls, frame: Any) -> "Sheet":
        return cls.of("data frame", pa.table(frame))

    def of_agent(self, agent: str) -> "Sheet":
        """One agent's rows, without the columns that it leaves blank."""
        table = self.read(self.names)
        rows = np.flatnonzero(_agent_of_each(self, table) == agent)
        table = table.take(rows).drop_columns(_agent_column(self))
        names = [name for name in table.column_names if not _blank(table[name]).all()]
        return self._replace(
            names=names, read=table.select, where=lambda row: self.where(rows[row])
        )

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


def agents_on(sheet: Sheet) -> list[str]:
    if not (names := _agent_column(sheet)):
        return []
    return [name for name in dict.fromkeys(_agent_of_each(sheet, sheet.read(names))) if name]


def _agent_column(sheet: Sheet) -> list[str]:
    return [
        name for name in sheet.names if re.fullmatch(r"agent([ _]?(id|name))?", name.strip(), re.I)
    ]


def _agent_of_each(sheet: Sheet, table: pa.Table) -> np.ndarray:
    labels = table[_agent_column(sheet)[0]].cast(pa.string())
    return pc.utf8_trim_whitespace(labels).fill_null("").to_numpy()


def _blank(column: Any) -> np.ndarray:
    text = pa.types.is_string(column.type)
    empty = pc.equal(pc.utf8_trim_whitespace(column), "") if text else column.is_null()
    return empty.fill_null(True).to_numpy()


class Cells:
    """A sheet's columns, without its blank rows."""

    def __init__(self, sheet: Sheet, names: list[str]) -> None:
        table, self._sheet = sheet.read(names), sheet
        blank = np.ones(len(table), bool)
        for column in table.columns:
            if blank.any():
                blank &= _blank(column)
        self.rows = np.flatnonzero(~blank)
        if not len(self.rows):
            raise InputError("it has a header but no rows. Record at least one episode.")
        table = table.filter(~blank) if blank.any() else table
        self._columns = dict(zip(names, table.columns, strict=True))
        self.words: dict[str, np.ndarray] = {}
        """For a column of text labels, the label behind each number."""

    def where(self, row: int) -> str:
        return self._sheet.where(self.rows[row])

    def numbers(self, name: str) -> Any:
        column = self._columns[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string()):
            return to_numbers(column, name, self._sheet.decimal, self.where)
        usable = pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64())
        if usable or is_list(column.type):
            return column
        if not (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)):
            raise InputError(f"column {name} holds {column.type}, not numbers. Leave it out.")
        return pa.array(to_array(column, name).astype(float))

    def values(self, name: str) -> np.ndarray:
        return to_array(self.numbers(name), name).reshape(len(self.rows), -1)[:, 0]

    def matrices(self, *groups: list[str]) -> list[tuple[Any, tuple[str, ...]]]:
        """Each group's columns side by side, with a name for each number. It uses the sheet up.

        Rows are freed as they are copied, which keeps memory near one copy of the data.
        """
        table = pa.table({name: self.numbers(name) for group in groups for name in group})
        self._columns.clear()
        found: list[Any] = [_unpacked(table, group) for group in groups]
        plain = [
            (group, matrix)
            for group, (matrix, names) in zip(groups, found, strict=True)
            if group and names == tuple(group)
        ]
        batches, start = table.to_batches(BATCH_ROWS)[::-1], 0
        del table
        while batches:
            batch = batches.pop()
            for group, matrix in plain:
                block = batch.select(group).to_tensor(null_to_nan=True).to_numpy()
                matrix[start : start + len(batch)] = block
            start += len(batch)
            if len(batches) % 16 == 0:
                pa.default_memory_pool().release_unused()
        return found

    def flag(self, name: str) -> np.ndarray:
        values = np.nan_to_num(self.values(name))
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
            if pa.types.is_nested((column := self._columns[name]).type):
                raise
            text = pc.utf8_trim_whitespace(column.cast(pa.string())).combine_chunks()
            coded = pc.if_else(pc.equal(text, ""), None, text).dictionary_encode()
            column, self.words[name] = coded.indices, coded.dictionary.to_numpy(False)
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
            clock = self.values(name).astype(float, copy=False)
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


def _unpacked(table: pa.Table, names: list[str]) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Columns that hold lists, side by side. Plain columns get a matrix that is still to fill."""
    kinds = [table[name].type for name in names]
    if not names:
        return None, ()
    if not any(map(is_list, kinds)):
        single = all(kind == pa.float32() for kind in kinds)
        return np.empty((len(table), len(names)), "f4" if single else "f8"), tuple(names)
    arrays = [to_array(table[name], name) for name in names]
    if len(arrays) == 1 and arrays[0].ndim > 2:
        return arrays[0], ()
    labels = (
        f"{name}[{place}]" if is_list(kind) else name
        for name, kind, array in zip(names, kinds, arrays, strict=True)
        for place in range(array[0].size)
    )
    return np.hstack([array.reshape(len(table), -1) for array in arrays]), tuple(labels)
