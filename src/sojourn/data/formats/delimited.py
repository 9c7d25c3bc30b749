"""CSV and its kin, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from sojourn.core.errors import InputError
from sojourn.data.formats.cells import decimal_mark, is_numeric
from sojourn.data.formats.tables import Sheet
from sojourn.data.names import is_usual
from sojourn.data.reading import Reading
from sojourn.data.recording import About

DELIMITERS = "\t;|, "
"""In order of preference: a comma or a space may also lie inside a number."""
HEAD_BYTES, HEAD_ROWS = 2**20, 200
TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt")
STATISTICS = ("mean", "average", "avg", "count", "min", "max")
"""A row that starts with one of these and leaves some cells empty is no step either."""


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    """One for each cell of a row. An unnamed column goes by its place, from zero."""
    first_line: int
    """Where the data starts, from one."""
    sample: list[list[str]]


def open_delimited(path: Path, reading: Reading) -> Sheet:
    reading.claim(path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)
    head = head[: len(head) // 2 * 2] if len(head) > HEAD_BYTES else head  # whole UTF-16 units
    text = from_bytes(head, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError("it is in no format that Sojourn reads. Save it as CSV, npz or HDF5.")
    about, encoding = About("CSV"), text.encoding
    layout = _layout(str(text))
    if layout.names[:3] == ["r", "l", "t"]:
        raise InputError(
            "it is a Stable-Baselines monitor file, which sums up episodes and holds no steps. "
            "Record the observations and actions themselves."
        )
    mark = reading.decimal or decimal_mark(cell for row in layout.sample for cell in row)
    if mark == ",":
        about.notes.append("Numbers are read with a decimal comma.")

    def read(names: Sequence[str]) -> pa.Table:
        for name in names:
            if layout.names.count(name) > 1:
                raise InputError(f"two columns are named {name}. Rename or remove one.")
        try:
            return _read_regular(path, encoding, layout, names, mark)
        except pa.ArrowInvalid:
            with path.open(encoding=encoding, errors="replace", newline="") as file:
                batches = _read_irregular(file, layout, names, about)
                return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(names, pa.string())))

    names = list(dict.fromkeys(layout.names))
    return Sheet(about, names, read, lambda row: f"line {row + layout.first_line}", mark)


def _layout(text: str) -> Layout:
    """Of the delimiters that split rows into several numbers, the first with a header to match."""
    found = [layout for delimiter in DELIMITERS if (layout := _split_by(text, delimiter))]
    if not found:
        raise InputError(
            "it holds no rows of numbers, and is in no binary format that Sojourn reads. "
            "A CSV needs a header, and then a row for each step."
        )
    headed = (layout for layout in found if not all(map(str.isdecimal, layout.names)))
    return next(headed, found[0])


def _split_by(text: str, delimiter: str) -> Layout | None:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows, lines = [], [0]
    for row in islice(reader, HEAD_ROWS):
        rows.append(row)
        lines.append(reader.line_num)
    numbers = [sum(map(is_numeric, row)) for row in rows]
    usual = [
        sum(map(is_usual, row)) if count < len(row) else 0
        for row, count in zip(rows[:50], numbers, strict=False)
    ]
    most = max(numbers, default=0)
    if not most or max(map(len, rows)) < 2:
        return None
    # Titles and notes above the header may hold a number or two, and a header may number columns.
    header = usual.index(max(usual)) if max(usual) > 1 else -1
    first = next((at for at in range(header + 1, len(rows)) if numbers[at] > most / 2), None)
    if first is None:
        return None
    width = Counter(len(row) for row in rows[first:] if any(row)).most_common(1)[0][0]
    if width < 2:
        return None
    if header < 0:
        filled = [sum(map(bool, row)) for row in rows[:first]]
        header = filled.index(max(filled)) if max(filled, default=0) > max(most / 2, 1) else -1
    cells = [cell.strip('# \t\xa0\ufeff\u200b"') for cell in rows[header]] if header >= 0 else []
    cells = cells[1:] if header >= 0 and rows[header][0] == "#" and len(cells) > width else cells
    while len(cells) > width and not cells[-1]:
        cells.pop()
    cells += [""] * (width - len(cells))
    names = [" ".join(cell.split()) or str(place) for place, cell in enumerate(cells)]
    return Layout(delimiter, names, lines[first] + 1, rows[first:])


def _read_regular(
    path: Path, encoding: str, layout: Layout, names: Sequence[str], mark: str | None
) -> pa.Table:
    """The fast way, for rows of equal length. Raises `ArrowInvalid` at anything unusual."""
    first = layout.names[0]
    types = {
        name: pa.float64() if _holds_numbers(layout, name) else pa.string()
        for name in (first, *names)
    }
    table = pyarrow.csv.read_csv(
        pa.OSFile(str(path)),
        pyarrow.csv.ReadOptions(
            column_names=layout.names,
            skip_rows=layout.first_line - 1,
            encoding="utf8" if encoding == "utf_8" else encoding,
            block_size=4 * 2**20,
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            include_columns=list(types), column_types=types, decimal_point=mark or "."
        ),
    )
    if types[first] == pa.string():
        labels = pc.unique(table[first].filter(pc.less(pc.binary_length(table[first]), 16)))
        if any(_is_remark([label, ""]) for label in labels.to_pylist()):
            raise pa.ArrowInvalid("some rows may be remarks")
    return table.select(names)


def _holds_numbers(layout: Layout, name: str) -> bool:
    place = layout.names.index(name)
    cells = [row[place] for row in layout.sample if len(row) > place and row[place].strip()]
    plain = sum(bool(re.fullmatch(r"\s*[-+.,\deE]+\s*", cell)) for cell in cells)
    return plain > len(layout.sample) / 2


def _read_irregular(
    file: io.TextIOBase, layout: Layout, names: Sequence[str], about: About
) -> Iterator[pa.RecordBatch]:
    """Text, with a blank row in place of each line that is no step, so that line numbers hold."""
    width, places = len(layout.names), [layout.names.index(name) for name in names]
    # Some writers drop the empty cells that end a row. A needed cell is missed later on.
    numeric = [name for name in layout.names if _holds_numbers(layout, name)]
    lines = islice(file, layout.first_line - 1, None)
    rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    skipped: list[int] = []

    def cells_of(row: list[str]) -> list[str]:
        line = layout.first_line + rows.line_num - 1
        if not any(map(is_numeric, row[1:])) or _is_remark(row):
            skipped.extend([line] * any(map(str.strip, row)))
            return [""] * len(places)
        if len(row) != width:
            lacks = set(layout.names[len(row) :])
            if any(map(str.strip, row[width:])) or (
                lacks & set(numeric) and not lacks & set(names)
            ):
                raise InputError(
                    f"line {line} is ragged: it has {len(row)} cells, and the header has {width}. "
                    "Repair or remove it."
                )
            row += [""] * len(lacks)
        return [row[place] for place in places]

    while batch := [cells_of(row) for row in islice(rows, 20_000)]:
        yield pa.record_batch([pa.array(cells) for cells in zip(*batch, strict=True)], names=names)
    if skipped:
        about.notes.append(
            f"{len(skipped):,} lines of text or totals are skipped, first line {skipped[0]}."
        )


def _is_remark(row: list[str]) -> bool:
    first = next(filter(None, row), "").strip().casefold()
    word = first.removesuffix(":")
    return first.startswith("# ") or word in TOTALS or (word in STATISTICS and not all(row))
