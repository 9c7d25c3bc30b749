"""Data frames of pandas, Polars and any other library that can hand its columns to Arrow."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from sojourn.core.errors import InputError


def open_frame(frame: Any) -> tuple[list[str], Callable[[Sequence[str]], pa.Table]]:
    """The columns' names, and a function that reads some of them."""
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _open_pandas(frame)
    try:
        table = pa.table(frame)
    except pa.ArrowException as error:
        raise InputError(
            f"this {type(frame).__name__} is no table that Arrow can read ({error}). Give a data "
            "frame with a column for each observation and action."
        ) from None
    return table.column_names, table.select


def _open_pandas(frame: Any) -> tuple[list[str], Callable[[Sequence[str]], pa.Table]]:
    """Column by column, since Arrow refuses a whole frame for one column of mixed objects."""
    headers = [_joined(header) for header in frame.columns]
    columns: dict[str, Any] = {}
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is None and index.dtype.kind in "iu":
            continue  # row numbers
        if name is None or str(name) not in headers:
            columns[f"__index_level_{level}__" if name is None else str(name)] = index
    twice = set()
    for name, (_, column) in zip(headers, frame.items(), strict=True):
        if name in columns:
            twice.add(name)
        columns[name] = column

    def read(names: Sequence[str]) -> pa.Table:
        if clashing := twice.intersection(names):
            raise InputError(f"two columns are named {min(clashing)}. Rename or remove one.")
        return pa.table({name: _to_arrow(columns[name]) for name in names})

    return list(columns), read


def _joined(header: Any) -> str:
    parts = header if isinstance(header, tuple) else (header,)
    return "/".join(filter(None, map(str, parts)))


def _to_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Such as numbers with a few words among them, which are then read as a CSV's would be.
        cells = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in column)
        return pa.array([str(cell) for cell in cells], pa.string(), mask=column.isna().__array__())
