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
from charset_normalizer import CharsetMatch, from_bytes

from sojourn.core.errors import InputError
from sojourn.data.formats.cells import BLANKS, ambiguous, decimal_mark, is_numeric
from sojourn.data.formats.sheet import Sheet
from sojourn.data.names import is_usual
from sojourn.data.reading import Reading
from sojourn.data.recording import About

DELIMITERS = "\t;|, "
"""In order of preference: a comma or a space may also lie inside a number."""
HEAD_BYTES, HEAD_ROWS = 2**20, 200
_PLAIN = re.compile(r"\s*[-+.,\deE]+\s*")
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


def decoded(content: bytes) -> CharsetMatch:
    text = from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError("it is in no format that Sojourn reads. Save it as CSV, npz or HDF5.")
    return text


def open_delimited(path: Path, reading: Reading) -> Sheet:
    reading.claim(path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)
    head = head[: len(head) // 2 * 2] if len(head) > HEAD_BYTES else head  # whole UTF-16 units
    text = decoded(head)
    about, encoding = About("CSV"), text.encoding
    layout = _layout(str(text))
    if layout.names[:3] == ["r", "l", "t"]:
        raise InputError(
            "it is a Stable-Baselines monitor file, which sums up episodes and holds no steps. "
            "Record the observations and actions themselves."
        )
    mark = reading.decimal or decimal_mark(cell for row in layout.sample for cell in row)
    if mark is None and layout.delimiter == ";":  # a sign of a place where 1.234 is a thousand
        dotted = (
            cell for row in layout.sample for cell in row if re.fullmatch(r"-?\d+\.\d{3}", cell)
        )
        if cell := next(dotted, None):
            raise ambiguous(cell, "in the first rows")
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
    found = [layout for each in DELIMITERS if each in text and (layout := _split_by(text, each))]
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
    if (found := _header_and_start(rows)) is None:
        return None
    header, start = found
    width = Counter(len(row) for row in rows[start:] if any(row)).most_common(1)[0][0]
    header = header[1:] if header[:1] == ["#"] and len(header) > width else header
    cells = [" ".join(cell.strip('#\ufeff\u200b"').split()) for cell in header]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    names = [cell or str(place) for place, cell in enumerate(cells + [""] * (width - len(cells)))]
    return Layout(delimiter, names, lines[start] + 1, rows[start:]) if width > 1 else None


def _header_and_start(rows: list[list[str]]) -> tuple[list[str], int] | None:
    """Titles above the header may hold a number or two, and so may a row of units below it."""
    numbers = [sum(map(is_numeric, row)) for row in rows]
    filled = [sum(cell.strip().casefold() not in BLANKS for cell in row) for row in rows]
    if not (most := max(numbers, default=0)):
        return None
    full = [at for at, count in enumerate(numbers) if count > most / 2]
    known = [sum(is_usual(cell.strip("# ")) for cell in row) for row in rows[: full[0] + 1]]
    if max(known) > 1:  # it may look like data, if it numbers most of its columns
        header = known.index(max(known))
    elif max(filled[: full[0]], default=0) > max(most / 2, 1):
        header = filled.index(max(filled[: full[0]]))
    else:
        return [], full[0]
    steps = (at for at in range(header + 1, len(rows)) if numbers[at])
    start = next((at for at in steps if at in full or 2 * numbers[at] >= filled[at]), None)
    return None if start is None else (rows[header], start)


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
        if any(is_remark([label, ""]) for label in labels.to_pylist()):
            raise pa.ArrowInvalid("some rows may be remarks")
    return table.select(names)


def _holds_numbers(layout: Layout, name: str) -> bool:
    place = layout.names.index(name)
    rows = layout.sample[:: len(layout.sample) // 20 + 1]
    return (
        sum(len(row) > place and bool(_PLAIN.fullmatch(row[place])) for row in rows) > len(rows) / 2
    )


def _read_irregular(
    file: io.TextIOBase, layout: Layout, names: Sequence[str], about: About
) -> Iterator[pa.RecordBatch]:
    """Text, with a blank row in place of each line that is no step, so that line numbers hold."""
    width, places = len(layout.names), [layout.names.index(name) for name in names]
    numeric = {name for name in layout.names if _holds_numbers(layout, name)}
    rows = csv.reader(
        islice(file, layout.first_line - 1, None), delimiter=layout.delimiter, skipinitialspace=True
    )
    skipped: list[int] = []

    def cells_of(row: list[str]) -> list[str]:
        line = layout.first_line + rows.line_num - 1
        if not any(map(is_numeric, row)) or is_remark(row):
            skipped.extend([line] * any(map(str.strip, row)))
            return [""] * len(places)
        # Some writers drop the empty cells that end a row, but a number that is lost could be any.
        if len(row) != width and (
            any(map(str.strip, row[width:])) or numeric & set(layout.names[len(row) :])
        ):
            raise InputError(
                f"line {line} is ragged or truncated: it has {len(row)} cells, and the header has "
                f"{width}. Repair or remove it."
            )
        row += [""] * (width - len(row))
        return [row[place] for place in places]

    while batch := [cells_of(row) for row in islice(rows, 20_000)]:
        yield pa.record_batch([pa.array(cells) for cells in zip(*batch, strict=True)], names=names)
    if skipped:
        about.notes.append(
            f"{len(skipped):,} lines of text or totals are skipped, first line {skipped[0]}."
        )


def is_remark(row: list[str]) -> bool:
    first = next(filter(None, row), "").strip().casefold()
    word = first.removesuffix(":")
    return first.startswith("# ") or word in TOTALS or (word in STATISTICS and not all(row))
