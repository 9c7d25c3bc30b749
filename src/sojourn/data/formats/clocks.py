"""Choosing and reading the columns that put a table's rows in order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError
from sojourn.data.formats.sheet import Cells
from sojourn.data.formats.times import Times, read_times
from sojourn.data.names import loose, may_hold_times, usual
from sojourn.data.ordering import MOSTLY, find_episodes
from sojourn.data.reading import Reading
from sojourn.data.recording import About

SAMPLE = 50


class Clock(NamedTuple):
    names: list[str]
    values: dict[str, np.ndarray]
    """For each order of day, month and year that the cells allow. Numbers have one entry."""
    counts_steps: bool = False
    dates: int = 0
    """How many different dates there are."""

    @property
    def first(self) -> np.ndarray:
        return next(iter(self.values.values()))


def holds_times(column: pa.ChunkedArray) -> bool:
    """Whether a column holds dates or times of day, judging by some of its cells."""
    if not pa.types.is_string(column.type):
        return pa.types.is_temporal(column.type)
    cells = column.take(np.linspace(0, len(column) - 1, SAMPLE).astype(int))
    cells = cells.filter(pc.match_substring_regex(cells, r"\d"))
    spelled = pc.match_substring_regex(
        cells, r"\d[:T]\d|\w[-/. ]+\w+[-/., ]+\d|\d day|\d年|\d ?(m?s|sec|min|hr?)$"
    )
    return bool(pc.any(spelled).as_py()) and bool(read_times(cells).readable.mean() > 0.5)


def find_clock(
    cells: Cells, named: list[str], times: list[str], reading: Reading, about: About
) -> Clock | None:
    """A step counter, or else a time column by its name, or else one by what it holds.

    `named` are the columns that the user gave, or else those with no other role. `times` are the
    ones among them that hold times.
    """
    if reading.time:
        if len(named) > 2:
            raise InputError("--time takes one column, or a date and a time column.")
        if not named:
            return None
        if (given := _read(cells, named, reading)) is None:
            raise _unreadable(cells, named[-1], 0)
        return given
    coarse = None
    for clock in _candidates(cells, named, times, reading, about):
        if np.count_nonzero(np.diff(clock.first)) >= (len(clock.first) - 1) / 2:
            return clock
        if coarse is None or coarse.counts_steps:
            coarse = clock
    return coarse


def _candidates(
    cells: Cells, free: list[str], times: list[str], reading: Reading, about: About
) -> Iterator[Clock]:
    step, time, date = (usual(role, free) for role in ("step", "time", "date"))
    for names in filter(None, (step, date + time)):
        if clock := _read(cells, names, reading):
            may_be_temperature = loose(names[-1]) == "t" and "T" in names[-1]
            if not may_be_temperature or _ticks(clock):
                yield clock
        else:
            about.problems.append(
                f"Column {names[-1]} holds no steps or times, so it does not order the rows. "
                "Name the column that does with --time."
            )
    others = [name for name in times if name not in (*step, *time, *date)]
    dated = [name for name in others if read_times(cells.column(name)[:SAMPLE]).dated]
    undated = [name for name in others if name not in dated]
    groups = [[name] for name in dated]
    if undated and date + dated:
        groups.append([(date + dated)[0], undated[0]])
    if cells.leftmost in undated:  # elsewhere, a duration is as likely to be a measurement
        groups.append([cells.leftmost])
    for names in groups:
        # A time that stands still, such as a batch's start, says nothing of the rows' order.
        if (clock := _read(cells, names, reading)) and _advances(clock):
            yield clock
    for name in free:
        if name not in (*step, *time, *times) and _is_numeric_time(cells, name):
            yield Clock([name], {"": _filled(_numbers(cells, name))})


def _is_numeric_time(cells: Cells, name: str) -> bool:
    """A time stamp or a time elapsed, under a name of the logger's own, that moves one way."""
    column = cells.column(name)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    values = column.drop_null().to_numpy()
    if len(values) < 3 or not may_hold_times(name):
        return False
    one_way = max(np.mean(values[1:] > values[:-1]), np.mean(values[1:] < values[:-1])) > MOSTLY
    since_1970 = np.median(values) > 1e9
    return bool(one_way and (since_1970 or re.search("stamp|elapsed|^ts$", loose(name))))


def _ticks(clock: Clock) -> bool:
    """Whether it moves in even strides, which tells a time called T from a temperature."""
    waits = np.diff(clock.first)
    stride = np.median(waits) if len(waits) else 0
    return bool(stride and np.mean(abs(waits / stride - 1) < 0.1) > 2 / 3)


def _advances(clock: Clock) -> bool:
    """Whether it has a new value at least every few rows."""
    return len(np.unique(clock.first)) > max(2, len(clock.first) / 7)


def _read(cells: Cells, names: list[str], reading: Reading) -> Clock | None:
    """None for a column of words or blanks. Digits that cannot be read are an error."""
    blank = cells.blank(name := names[-1])
    if (times := _times(cells, name, reading)) is None:
        if blank.mean() > 0.5 or _holds_words(cells.column(name), name):
            return None
        numbers = _numbers(cells, name)
        return Clock([name], {"": _filled(numbers)}, bool(usual("step", [name])))
    if len(names) == 1:
        _check(cells, name, times.readable | blank)
    else:
        first = _times(cells, names[0], reading)
        if first and times.dated and not first.dated:  # the user named the time first
            return _read(cells, names[::-1], reading)
        if times.dated:
            return _read(cells, [name], reading)
        if first is None or not first.dated:
            raise _unreadable(cells, names[0], 0)
        _check(cells, name, times.readable | blank)
        _check(cells, names[0], first.readable | cells.blank(names[0]))
        # A date may be written only where it changes.
        above = np.maximum.accumulate(np.where(first.readable, np.arange(len(blank)), 0))
        days = {order: each[above] for order, each in first.days.items()}
        times = Times(days, np.where(times.readable, times.seconds, np.nan), True, times.zoned)
    values = {order: _filled(times.elapsed(order)) for order in times.days}
    dates = len(np.unique(next(iter(times.days.values()))))
    return Clock(names, values, dates=dates)


def _times(cells: Cells, name: str, reading: Reading) -> Times | None:
    column = cells.column(name)
    if holds_times(column):
        return read_times(column, reading.dates)
    if usual("step", [name]):
        return None
    # 20260314100000 is a date, and no count.
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        head = column[:SAMPLE].cast(pa.int64()).cast(pa.string())
        if pc.all(pc.match_substring_regex(head, r"^(19|20)\d{6}(\d{4}|\d{6})?$")).as_py():
            times = read_times(column.cast(pa.int64()).cast(pa.string()))
            return times if times.readable.mean() > MOSTLY else None
    return None


def _holds_words(column: pa.ChunkedArray, name: str) -> bool:
    """A `step` may name a recipe's phases, and a `frame` its images. A time has some digit."""
    if not pa.types.is_string(column.type):
        return False
    digits = r"^\W*\d[\d\WeE]*$" if usual("step", [name]) else r"\d"
    return not pc.any(pc.match_substring_regex(column[:1000], digits)).as_py()


def _numbers(cells: Cells, name: str) -> np.ndarray:
    """Integers are counted from the least, before a blank among them can make them floats."""
    if (whole := cells.integers(name)) is not None:
        return pc.subtract(whole, pc.min(whole)).to_numpy()
    try:
        numbers = cells.values(name).astype(float)
    except InputError as error:
        raise InputError(
            f"{error} If it holds times, write them like 2026-03-14 10:00:00, or pass --time none "
            "to keep the rows in their order."
        ) from None
    cells.invalid |= np.isinf(numbers)
    return np.where(np.isinf(numbers), np.nan, numbers)


def _check(cells: Cells, name: str, readable: np.ndarray) -> None:
    if cells.drops_invalid and readable.mean() > MOSTLY:
        cells.invalid |= ~readable
    elif not readable.all():
        raise _unreadable(cells, name, int(readable.argmin()))


def _unreadable(cells: Cells, name: str, row: int) -> InputError:
    return InputError(
        f"{cells.where(row)}, column {name}, holds {cells.text(name, row)!r}, which cannot be read "
        "as a time like the others. Write times like 2026-03-14 10:00:00, leave out a few such "
        "rows with --drop-invalid, or pass --time none to keep the rows in their order."
    )


def _filled(clock: np.ndarray) -> np.ndarray:
    """A blank, as beside a final observation, is one stride on from the row above."""
    if not (blank := np.isnan(clock)).any():
        return clock
    rows = np.arange(len(clock))
    known = rows[~blank]
    stride = np.median(np.diff(clock[known]) / np.diff(known)) if len(known) > 1 else 1
    above = np.maximum.accumulate(np.where(blank, known[0], rows))
    return clock[above] + stride * (rows - above)


def episodes_by(
    clock: Clock | None, cells: Cells, labels: Sequence[np.ndarray], about: About
) -> tuple[Any, np.ndarray]:
    """`find_episodes`, with the dates read in the way that makes the log most nearly unbroken."""
    rows = len(cells.rows)
    if clock is None:
        return find_episodes(rows, labels, None, about)

    def written(row: int) -> str:
        return " ".join(cells.text(name, row) for name in clock.names)

    def found_by(order: str, about: About) -> tuple[Any, np.ndarray]:
        values, steps = clock.values[order], clock.counts_steps
        return find_episodes(rows, labels, values, about, counts_steps=steps, written=written)

    chosen, *others = clock.values
    if all(np.array_equal(clock.values[chosen], clock.values[other]) for other in others):
        return found_by(chosen, about)
    outcomes, faults = {}, {}
    for order, values in clock.values.items():
        index, ends = found_by(order, About(""))
        outcomes[order] = np.stack([np.arange(rows)[index], ends])
        waits = np.diff(values)
        # Two dates are in order as often as not, so they are no evidence.
        turns = min((waits < 0).sum(), (waits > 0).sum()) if clock.dates > 2 else 0
        faults[order] = (np.count_nonzero(ends), turns)
    chosen = min(faults, key=faults.__getitem__)
    rivals = [order for order in outcomes if (outcomes[order] != outcomes[chosen]).any()]
    if "month-first" in rivals and faults["month-first"] == faults[chosen]:
        raise InputError(
            f"cannot tell the day from the month in {written(0)!r} ({cells.where(0)}, column "
            f"{clock.names[0]}), and the order of the rows or the gaps between them "
            "depend on it. Pass --dates day-first or --dates month-first."
        )
    if set(rivals) - {"year-first"}:
        about.notes.append(
            f"Dates such as {written(0)!r} are read {chosen}, since the rows then follow one "
            "another best. See --dates."
        )
    return found_by(chosen, about)
