"""Cells of text as numbers, however a person or a spreadsheet wrote them."""

import re
from collections.abc import Callable, Iterable
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError

PREVIEW = 20
BLANKS = ("", "nan", "na", "n/a", "#n/a", "null", "none")
TRUE = ("true", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero", "waar", "ja")
FALSE = ("false", "no", "n", "f", "off", "falsch", "faux", "falso", "onwaar", "nein")

_EXPONENT = r"(e[-+]?\d+)?"
_NUMBER = {
    mark: rf"[-+]?(\d+{dot}?\d*|{dot}\d+|[1-9]\d{{0,2}}({group}\d{{3}})+({dot}\d*)?){_EXPONENT}"
    for mark, dot, group in ((".", r"\.", "[, ']"), (",", ",", "[. ']"))
}
"""A number with each decimal mark, and perhaps with its thousands set apart."""
_READS_AS = {mark: re.compile(pattern, re.IGNORECASE) for mark, pattern in _NUMBER.items()}
_TIDYING = (
    (r"[\x{2212}\x{2013}]", "-"),
    (r"\x{2019}", "'"),
    (r"""^[\s"'=\x{200b}\x{feff}]+|[\s"\x{200b}]+$""", ""),
)
_NUMERIC = re.compile(r"""[\s"'=\[(]*[-+.,]*\d[-+.,;\d\seE\[\]')%"]*""")
_LIST = r"^(array\(|tensor\()?[\[(]"


def is_numeric(cell: str) -> bool:
    """Whether a cell holds a number or a list of them."""
    plain = cell if cell.isascii() else normalize("NFKC", cell).replace("\u2212", "-")
    return bool(_NUMERIC.fullmatch(plain))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells use, or None if nothing tells: 1,234 could be read either way."""
    votes = dict.fromkeys(_READS_AS, 0)
    for cell in cells:
        cell = normalize("NFKC", cell).strip(" ()%-\u2212")
        marks = [mark for mark, pattern in _READS_AS.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            votes[marks[0]] += 1
            if votes[marks[0]] > PREVIEW:
                break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def ambiguous(cell: str, place: str) -> InputError:
    return InputError(
        f"cannot tell whether the mark in {cell!r} ({place}) sets off decimals or thousands. "
        "Name the decimal mark with --decimal , or --decimal ."
    )


def to_numbers(
    text: pa.ChunkedArray, name: str, mark: str | None, where: Callable[[int], str]
) -> pa.Array:
    """Numbers, or lists of them, with null for a blank. Anything else is an error."""
    # A column of words or dates fails on its first few cells, and flags are parsed once each.
    if mark is not None:
        _parsed(text[:PREVIEW].combine_chunks(), name, mark, where)
    coded = text.dictionary_encode().combine_chunks()

    def first_use(entry: int) -> str:
        return where(pc.index(coded.indices, entry).as_py())

    return _parsed(coded.dictionary, name, mark, first_use).take(coded.indices)


def _parsed(text: pa.Array, name: str, mark: str | None, where: Callable[[int], str]) -> pa.Array:
    cells = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    for pattern, replacement in _TIDYING:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    cells = pc.if_else(pc.is_in(cells, pa.array(BLANKS)), None, cells)
    # Accountants write a negative number as (1.5) or 1.5-.
    negative = rf"^\(({_NUMBER[mark or '.']})\)$|^[^-].*-$"
    signed = pc.if_else(
        pc.match_substring_regex(cells, negative),
        pc.binary_join_element_wise("-", pc.utf8_trim(cells, "()-"), ""),
        cells,
    )
    if not pc.any(pc.match_substring_regex(signed, _LIST)).as_py():
        return _scalars(signed, name, mark, where)
    bare = pc.replace_substring_regex(cells, r"array|tensor|np\.\w+|,\s*dtype=[\w.]+|[\[\]()]", " ")
    lists = pc.split_pattern_regex(pc.utf8_trim(bare, " ,\n"), r"[,;\s]+")
    rows = pc.list_parent_indices(lists)
    items = _scalars(lists.flatten(), name, ".", lambda item: where(rows[item].as_py()))
    return pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())


def _scalars(cells: pa.Array, name: str, mark: str | None, where: Callable[[int], str]) -> pa.Array:
    for words, value in ((TRUE, "1"), (FALSE, "0")):
        cells = pc.if_else(pc.is_in(cells, pa.array(words)), value, cells)
    percent = pc.ends_with(cells, "%")
    cells = pc.utf8_rtrim(cells, " %")
    commas = pc.match_substring(cells, ",")
    if mark is None and (row := pc.index(commas, True).as_py()) >= 0:
        mark = decimal_mark(cell.as_py() for cell in cells.filter(commas))
        if mark is None:
            raise ambiguous(cells[row].as_py(), f"{where(row)}, column {name}")
    mark = mark or "."
    readable = pc.match_substring_regex(cells, f"^({_NUMBER[mark]}|[-+]?(inf|infinity|nan))$")
    if (row := pc.index(readable, False).as_py()) >= 0:
        raise InputError(
            f"{where(row)}, column {name}, holds {cells[row].as_py()!r}, which is not a number "
            f"with {mark!r} for its decimal mark. Repair it, or leave that column out."
        )
    plain = pc.replace_substring_regex(cells, "[., ']".replace(mark, ""), "")
    numbers = pc.replace_substring(plain, mark, ".").cast(pa.float64())
    return pc.if_else(percent, pc.divide(numbers, 100.0), numbers)
