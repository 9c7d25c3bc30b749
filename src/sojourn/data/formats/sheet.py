"""A table's columns as arrays."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError
from sojourn.data.formats.arrow import is_list, plain, to_array
from sojourn.data.formats.cells import BLANKS, to_numbers
from sojourn.data.formats.frames import open_frame
from sojourn.data.reading import Reading
from sojourn.data.recording import About

BATCH_ROWS = 2**14


class Sheet(NamedTuple):
    about: About
    names: list[str]
    read: Callable[[Sequence[str]], pa.Table]
    where: Callable[[int], str] = "row {}".format
    decimal: str | None = "."
    read_text: Callable[[Sequence[str], Collection[str]], pa.Table] | None = None
    """For a file of text: `read`, with some of the columns left as they are written."""

    def table(self, names: Sequence[str], labels: Collection[str] = ()) -> pa.Table:
        table = self.read_text(names, labels) if self.read_text else self.read(names)
        return pa.table([plain(column) for column in table.columns], names=list(names))

    @classmethod
    def of(cls, format: str, table: pa.Table) -> "Sheet":
        return cls(About(format), table.column_names, table.select)

    @classmethod
    def of_frame(cls, frame: Any) -> "Sheet":
        return cls(About("data frame"), *open_frame(frame))

    def of_agent(self, agent: str, labels: Collection[str]) -> "Sheet":
        """One agent's rows, without the columns that it leaves blank."""
        table = self.table(self.names, {*labels, *_agent_column(self)})
        rows = np.flatnonzero(_agent_of_each(self, table) == agent)
        table = table.take(rows).drop_columns(_agent_column(self))
        names = [name for name in table.column_names if not _blank(table[name]).all()]
        return self._replace(
            names=names, read=table.select, read_text=None, where=lambda row: self.where(rows[row])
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
    agents = _agent_of_each(sheet, sheet.table(names, names))
    return [name for name in dict.fromkeys(agents) if name]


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

    def __init__(
        self, sheet: Sheet, names: list[str], labels: Collection[str], reading: Reading
    ) -> None:
        table, self._sheet = sheet.table(names, labels), sheet
        blank = np.ones(len(table), bool)
        for column in table.columns:
            if blank.any():
                blank &= _blank(column)
        self.rows = np.flatnonzero(~blank)
        if not len(self.rows):
            raise InputError("it has a header but no rows. Record at least one episode.")
        table = table.filter(~blank) if blank.any() else table
        self._columns = dict(zip(names, table.columns, strict=True))
        self.leftmost = sheet.names[0]
        self.decimal, self.drops_invalid = reading.decimal or sheet.decimal, reading.drop_invalid
        self.invalid = np.zeros(len(self.rows), bool)
        """With `--drop-invalid`, the rows in which a cell was found that cannot be read."""

    def where(self, row: int) -> str:
        return self._sheet.where(self.rows[row])

    def column(self, name: str) -> pa.ChunkedArray:
        return self._columns[name]

    def blank(self, name: str) -> np.ndarray:
        column = self._columns[name]
        if pa.types.is_string(column.type):
            words = pc.utf8_lower(pc.utf8_trim_whitespace(column.fill_null("")))
            return pc.is_in(words, pa.array(BLANKS)).to_numpy()
        return column.is_null(nan_is_null=True).to_numpy()

    def text(self, name: str, row: int) -> str:
        cell = self._columns[name].slice(row, 1)
        if pa.types.is_nested(cell.type):
            return str(cell[0].as_py())
        return (cell.cast(pa.string())[0].as_py() or "").strip()

    def integers(self, name: str) -> pa.ChunkedArray | None:
        """The column's exact values, if they are written as integers."""
        column = self._columns[name]
        if pa.types.is_string(column.type):
            text = pc.if_else(self.blank(name), None, pc.utf8_trim_whitespace(column))
            for kind in (pa.int64(), pa.uint64()):
                with suppress(pa.ArrowInvalid):
                    return text.cast(kind)
        return column if pa.types.is_integer(column.type) else None

    def numbers(self, name: str) -> Any:
        column = self._columns[name]
        if pa.types.is_string(column.type):
            return self._parsed(column, name)
        usable = pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64())
        if usable or is_list(column.type):
            return column
        if not pa.types.is_primitive(column.type):
            raise InputError(f"column {name} holds {column.type}, not numbers. Leave it out.")
        return pa.array(to_array(column, name).astype(float))

    def _parsed(self, text: pa.ChunkedArray, name: str) -> pa.Array:
        numbers = to_numbers(text, name, self.decimal, self.where, lenient=self.drops_invalid)
        if self.drops_invalid and not is_list(numbers.type):
            invalid = pc.is_inf(numbers).fill_null(False).to_numpy(False)
            if invalid.any() and not pc.any(pc.is_finite(numbers)).as_py():
                raise InputError(
                    f"column {name} holds no numbers, only cells such as "
                    f"{self.text(name, invalid.argmax())!r}. Leave that column out."
                )
            self.invalid |= invalid
        return numbers

    def values(self, name: str) -> np.ndarray:
        return to_array(self.numbers(name), name).reshape(len(self.rows), -1)[:, 0]

    def matrices(
        self, *groups: list[str], keep: Collection[str]
    ) -> list[tuple[Any, tuple[str, ...]]]:
        """Each group's columns side by side, with a name for each number. It uses them up.

        Rows are freed as they are copied, which keeps memory near one copy of the data.
        """
        table = pa.table({name: self.numbers(name) for group in groups for name in group})
        self._columns = {name: self._columns[name] for name in keep}
        found: list[Any] = [_unpacked(table, group) for group in groups]
        flat = [
            (group, matrix)
            for group, (matrix, names) in zip(groups, found, strict=True)
            if group and names == tuple(group)
        ]
        batches, start = table.to_batches(BATCH_ROWS)[::-1], 0
        del table
        while batches:
            batch = batches.pop()
            for group, matrix in flat:
                block = batch.select(group).to_tensor(null_to_nan=True).to_numpy()
                matrix[start : start + len(batch)] = block
            start += len(batch)
            if len(batches) % 16 == 0:
                pa.default_memory_pool().release_unused()
        return found

    def flag(self, name: str) -> np.ndarray:
        values = np.nan_to_num(self.values(name), posinf=0 if self.drops_invalid else np.inf)
        if (odd := (values != 0) & (values != 1)).any():
            raise InputError(
                f"{self.where(int(odd.argmax()))}, column {name}, holds {values[odd.argmax()]:g}, "
                "but a flag must be 0 or 1, or true or false."
            )
        return values == 1


def _unpacked(table: pa.Table, names: list[str]) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Columns that hold lists, side by side. Plain columns get a matrix that is still to fill."""
    kinds = table.select(names).schema.types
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
