"""CSV and its kin, as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from sojourn.core.errors import InputError
from sojourn.data.formats.cells import BLANKS, ambiguous, decimal_mark, is_numeric
from sojourn.data.formats.sheet import Sheet
from sojourn.data.names import is_usual
from sojourn.data.reading import Reading
from sojourn.data.recording import About

DELIMITERS = "\t;|, "
"""In order of preference: a comma or a space may also lie inside a number."""
HEAD_BYTES, HEAD_ROWS = 2**20, 200
_PLAIN = re.compile(r"\s*[-+]?(\d{1,15}|\d+[.,]\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
"""A number that a float can hold, which a longer integer is not."""
_NULLS = [word for word in pyarrow.csv.ConvertOptions().null_values if "nan" not in word.lower()]
"""A row of NaN is a step whose readings are lost, and not an empty row."""
_MOMENT = re.compile(r"\s*\d[-\w./, ]*:\d\d.*")
"""A cell that starts with a date or a time of day."""
TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt")
STATISTICS = ("mean", "average", "avg", "count", "min", "max")
"""A row that starts with one of these and leaves some cells empty is no step either."""


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    """One for each cell of a row. With no header, columns go by their places, from zero."""
    first_line: int
    """Where the data starts, from one."""
    sample: list[list[str]]
    heading: list[list[str]]
    """The rows above the data."""


def decoded(content: bytes) -> str:
    """All of it, strictly, in the first of UTF-8, UTF-16 and Windows-1252 that holds every byte."""
    # So small a sample turns off the library's statistics, which take some UTF-8 for Windows-1252.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    text = str(match)
    # A byte-order mark that is read as letters belongs to a damaged file in another encoding.
    if match is None or "\0" in text[:100] or text.startswith(("ï»¿", "ÿþ", "þÿ")):
        raise InputError(
            "it is in no format that Sojourn reads: its bytes are not all text in UTF-8, "
            "Windows-1252, or UTF-16 with a byte-order mark. Save it as CSV in UTF-8, npz or HDF5."
        )
    return text


def open_delimited(path: Path, reading: Reading) -> Sheet:
    reading.claim(path.stat().st_size)
    content = decoded(path.read_bytes()).encode()
    about, layout = About("CSV"), _layout(_head(content))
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
    counts = Counter(layout.names)

    def read(names: Sequence[str], labels: Collection[str] = ()) -> pa.Table:
        for name in names:
            if counts[name] > 1:
                raise InputError(f"two columns are named {name}. Rename or remove one.")
        numeric = _numeric_columns(layout)
        try:
            return _read_regular(content, layout, names, numeric.difference(labels), mark)
        except pa.ArrowInvalid:
            batches = _read_irregular(_lines(content), layout, names, numeric, about)
            return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(names, pa.string())))

    return Sheet(
        about, list(counts), read, lambda row: f"line {row + layout.first_line}", mark, read
    )


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _head(content: bytes) -> str:
    """Whole lines, and enough of them to find the header among, however wide they are."""
    lines, size = [], 0
    for line in islice(_lines(content), 10 * HEAD_ROWS):
        lines.append(line)
        size += len(line)
        if size > HEAD_BYTES and len(lines) >= 5:
            break
    return "".join(lines)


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
    with suppress(csv.Error):  # the wrong delimiter makes one overlong cell of a wide row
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
    cells += [""] * (width - len(cells))
    names = [cell or f"Unnamed: {place}" for place, cell in enumerate(cells)]  # as in pandas
    if not header:
        names = list(map(str, range(width)))
    elif len(header) == width - 1 and _numbers_its_rows(rows[start:]):
        names = ["Unnamed: 0", *names[:-1]]
    return (
        Layout(delimiter, names, lines[start] + 1, rows[start:], rows[:start])
        if width > 1
        else None
    )


def _numbers_its_rows(rows: list[list[str]]) -> bool:
    """R's `write.table` starts each row with its number, and gives that column no header cell."""
    rows = [row for row in rows if row]
    counted = all(row[0] == str(number) for number, row in enumerate(rows, 1))
    return counted and all(row[-1].strip() for row in rows)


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

    def is_step(at: int) -> bool:
        mostly_numbers = numbers[at] > 0 and (at in full or 2 * numbers[at] >= filled[at])
        return mostly_numbers or (
            filled[at] > most / 2 and any(map(_MOMENT.fullmatch, rows[at][:2]))
        )

    start = next(filter(is_step, range(header + 1, len(rows))), None)
    return None if start is None else (rows[header], start)


def _read_regular(
    content: bytes, layout: Layout, names: Sequence[str], numeric: set[str], mark: str | None
) -> pa.Table:
    """The fast way, for rows of equal length. Raises `ArrowInvalid` at anything unusual."""
    first = layout.names[0]
    types = {name: pa.float64() if name in numeric else pa.string() for name in (first, *names)}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=layout.names,
            skip_rows=layout.first_line - 1,
            block_size=max(4 * 2**20, 2**11 * len(layout.names)),
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            decimal_point=mark or ".",
            null_values=_NULLS,
        ),
    )
    if types[first] == pa.string():
        labels = pc.unique(table[first])
        labels = labels.filter(pc.match_substring_regex(labels, r"^\s*[#\pL]")).to_pylist()
        if any(is_remark([label, ""]) or label == first for label in labels):
            raise pa.ArrowInvalid("some rows may be remarks")
    return table.select(names)


def _numeric_columns(layout: Layout) -> set[str]:
    rows = layout.sample[:: len(layout.sample) // 20 + 1]
    counts = Counter(
        name
        for row in rows
        for name, cell in zip(layout.names, row, strict=False)
        if _PLAIN.fullmatch(cell)
    )
    return {name for name, count in counts.items() if count > len(rows) / 2}


def _read_irregular(
    lines: Iterator[str], layout: Layout, names: Sequence[str], numeric: set[str], about: About
) -> Iterator[pa.RecordBatch]:
    """Text, with a blank row in place of each line that is no step, so that line numbers hold."""
    width, place_of = len(layout.names), {name: at for at, name in enumerate(layout.names)}
    places, measured = [place_of[name] for name in names], [place_of[name] for name in numeric]
    rows = csv.reader(
        islice(lines, layout.first_line - 1, None),
        delimiter=layout.delimiter,
        skipinitialspace=True,
    )
    heading = {_words(row) for row in layout.heading}
    skipped: list[int] = []
    # Among times or numbers, a word such as `Average` cannot be a step's label.
    has_labels = not all(re.search(r"\d", row[0]) for row in layout.sample[:3] if row)

    def is_step(row: list[str]) -> bool:
        if is_remark(row if has_labels else [*row, ""]):
            return False
        if any(map(is_numeric, row)):
            return True
        # A historian writes a word such as `Bad` for each reading that it has lost.
        if len(row) != width or _words(row) in heading:
            return False
        lost = len(_words(row)) > 1 and all(row[place].strip() for place in measured)
        return lost or any(map(_MOMENT.fullmatch, row))

    def cells_of(row: list[str]) -> list[str]:
        line = layout.first_line + rows.line_num - 1
        if not is_step(row):
            if any(map(str.strip, row)):
                skipped.append(line)
            return [""] * len(places)
        # Some writers drop the empty cells that end a row, but a number that is lost could be any.
        if len(row) != width and (
            any(map(str.strip, row[width:])) or not numeric.isdisjoint(layout.names[len(row) :])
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


def _words(row: list[str]) -> tuple[str, ...]:
    return tuple(filter(None, (cell.strip(" \ufeff") for cell in row)))


def is_remark(row: list[str]) -> bool:
    first = next(filter(None, row), "").strip().casefold()
    word = first.removesuffix(":")
    return first.startswith("# ") or word in TOTALS or (word in STATISTICS and not all(row))
