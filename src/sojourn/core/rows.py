"""Rows with labelled columns, such as a dict, a pandas or Polars frame or a structured array."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sojourn.core.errors import InputError


def by_name(row: Any, columns: Sequence[str], what: str = "observation") -> Any:
    """The values of `columns`, along a last axis. What has no labels is left as it is."""
    if not columns:
        return row
    if isinstance(row, list | tuple) and row and _labels(row[0]):
        return np.array([by_name(each, columns, what) for each in row])
    if not (labels := _labels(row)):
        return row
    if isinstance(row, tuple):
        row = dict(zip(labels, row, strict=True))
    values = [row[_label_for(name, labels, columns, what)] for name in columns]
    try:
        return np.stack([np.asarray(each, float) for each in values], axis=-1)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must have one number in each column: {error}.") from None


def _labels(row: Any) -> list[str]:
    """A frame or Series that is only numbered has none."""
    labels: Iterable[Any] = ()
    if isinstance(row, np.ndarray | np.void):
        labels = row.dtype.names or ()
    elif isinstance(row, tuple):
        labels = getattr(row, "_fields", ())
    elif isinstance(row, Mapping) or hasattr(row, "keys"):  # pandas
        labels = row.keys()
    elif hasattr(row, "schema"):  # Arrow and Polars
        labels = getattr(row, "column_names", row.columns)
    return [label for label in labels if isinstance(label, str)]


def _label_for(name: str, labels: list[str], columns: Sequence[str], what: str) -> str:
    if name in labels:
        return name
    alike = [each for each in labels if each not in columns and _loose(each) == _loose(name)]
    if len(alike) != 1:
        raise InputError(
            f"The {what} has no column {name!r}. Give {', '.join(columns)} by name, or an array "
            "of them in that order."
        )
    return alike[0]


def _loose(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
