"""Finding the episodes in a table's rows, from their labels and their clock."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sojourn.data.recording import About, End

GAP = 1.75
"""On an even clock, a wait of this many usual strides means that a row is missing."""
OUTAGE = 2.5
"""On an uneven clock, a gap is this many times longer than the next shorter wait."""
MOSTLY, SAMPLE = 0.8, 100_000


def find_episodes(
    rows: int,
    labels: Sequence[np.ndarray],
    clock: np.ndarray | None,
    about: About,
    *,
    counts_steps: bool = True,
    written: Callable[[int], str] | None = None,
) -> tuple[Any, np.ndarray]:
    """An index that puts the rows in order, and an `End` on each last row in that order.

    `labels` name the episode together. `clock` counts steps or time, and may restart. `written`
    gives a row's time as the file has it.
    """
    label = _combined(rows, labels)
    if clock is not None:  # a float would round large integers, such as nanoseconds since 1970
        clock = clock.astype(np.int64 if clock.dtype.kind in "iu" else float, copy=False)
    order = _order(label, clock, about)
    label = label[order]
    same = label[1:] == label[:-1]
    ends = np.append(~same, True) * np.int8(End.UNMARKED)
    if clock is None or not same.any():
        return order, ends
    waits = np.diff(clock[order])
    usual = waits[:SAMPLE][same[:SAMPLE] & (waits[:SAMPLE] >= 0)]
    repeated = int(np.count_nonzero(usual == 0))
    coarse = not _typical(usual) > 0
    coarse |= not counts_steps and repeated >= max(5, (1 - MOSTLY) * len(usual))
    if coarse:
        about.notes.append("The clock is too coarse to order all rows by, so ties stay in order.")
    usual = usual[usual > 0]
    if not len(usual) or (coarse and counts_steps):
        return order, ends
    ends[:-1][same & (waits < 0)] = End.UNMARKED
    stride = _typical(usual)
    longest = GAP * stride
    if _is_uneven(usual / stride, counts_steps=counts_steps):
        longest = _longest_ordinary(usual)
        about.problems.append(
            f"The clock is uneven: rows are from {usual.min():.3g} to {longest:.3g} apart, with a "
            f"median of {stride:.3g}. Each counts as one step, and only a far longer wait is a gap."
        )
        longest *= OUTAGE
    repeats, gaps = same & (waits == 0) & (not coarse), same & (waits > longest)
    ends[:-1][repeats] = End.GAP
    ends[:-1][gaps] = End.GAP if labels else End.CUT
    for found, what in ((repeats, "repeats"), (gaps, f"skips more than its usual {stride:g}")):
        if found.any():
            row = int(np.arange(rows)[order][found.argmax()])
            # With no labels, a gap is how one episode is told from the next.
            (about.problems if labels or found is repeats else about.notes).append(
                f"The clock {what} in {found.sum():,} places, first after "
                f"{written(row) if written else f'{clock[row]:.12g}'}. No transition spans them."
            )
    return order, ends


def _is_uneven(strides: np.ndarray, *, counts_steps: bool) -> bool:
    """Whether waits, in units of the usual one, vary by more than jitter and a few lost rows."""
    if np.mean(abs(strides - np.round(strides).clip(1)) > 0.2) > 1 - MOSTLY:
        return True
    if counts_steps:  # a counter that skips has lost rows, however often it does
        return False
    if _slowest_rate(strides) > GAP:
        return True
    # The longer the waits, the more common they must be: pauses between batches are long too.
    return any(
        np.count_nonzero((strides > GAP) & (strides < most)) >= max(5, share * len(strides))
        for most, share in ((4.5, 0.07), (20.5, 0.2))
    )


def _slowest_rate(waits: np.ndarray) -> float:
    """The longest wait that is kept up for six rows, as after a logger's rate is changed."""
    alike = abs(np.diff(waits)) < 0.2 * waits[1:]
    steady = np.convolve(np.append(alike, False), np.ones(5))[: len(alike)] == 5
    return float(waits[1:][steady].max(initial=0))


def _longest_ordinary(waits: np.ndarray) -> float:
    """The longest wait that the common ones lead up to without a jump."""
    waits, stride, slowest = np.sort(waits), _typical(waits), _slowest_rate(waits)
    start = max(slowest, np.quantile(waits[waits < 20.5 * stride], 0.9, method="lower"))
    slow = waits[(waits > GAP * stride) & (waits < 4.5 * stride)]
    if len(slow) >= 5:
        start = max(start, np.quantile(slow, 0.5, method="lower"))
    tail = waits[(waits >= start) & (waits <= 4 * max(start, np.quantile(waits, 0.9)))]
    return float(tail[np.append(tail[1:] > OUTAGE * tail[:-1], True).argmax()])


def _combined(rows: int, labels: Sequence[np.ndarray]) -> np.ndarray:
    if len(labels) > 1:
        return np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].reshape(-1)
    return labels[0].reshape(-1) if labels else np.zeros(rows, bool)


def _order(label: np.ndarray, clock: np.ndarray | None, about: About) -> Any:
    if clock is None:
        return _sorted(label, clock, about)
    follows = label[1:] == label[:-1]
    forward, backward = (
        follows & ahead for ahead in (clock[1:] > clock[:-1], clock[1:] < clock[:-1])
    )
    # Sorting alone would leave equal times, and episodes with no label, the wrong way round.
    if backward.sum() < 2 or backward.sum() <= 3 * forward.sum():
        return _sorted(label, clock, about)
    about.problems.append("The rows were out of order, with the newest first, and are reversed.")
    return np.arange(len(label))[::-1][_sorted(label[::-1], clock[::-1], about)]


def _sorted(label: np.ndarray, clock: np.ndarray | None, about: About) -> Any:
    follows = label[1:] == label[:-1]
    heads = label[np.append(True, ~follows)]
    scattered = len(np.unique(heads)) < len(heads)
    backward = clock is not None and (follows & (clock[1:] < clock[:-1])).any()
    if not (scattered or backward):
        return ...
    order = np.lexsort((label,) if clock is None else (clock, label))
    if clock is None:
        disordered = follows.mean() < 0.5
    else:
        forward = follows & (clock[1:] >= clock[:-1])
        together = label[order][1:] == label[order][:-1]
        waits = np.diff(clock[order])[together]
        # Sorting would shuffle together two episodes that share a label and a clock.
        collides = ((waits == 0) & (np.diff(order)[together] != 1)).any()
        collides |= _typical(waits) < 0.75 * _typical(np.diff(clock)[forward])
        disordered = _typical(waits) > 0 and (forward.mean() < MOSTLY or not collides)
        disordered |= follows.mean() < 0.5 and not _typical(waits) > 0  # interleaved, and coarse
    if disordered:
        about.problems.append("The rows were out of order, and are sorted by episode and step.")
        return order
    if scattered:
        about.notes.append("Some episode labels come back later, and count as new episodes then.")
    return ...


def _typical(waits: np.ndarray) -> float:
    return float(np.median(waits[:SAMPLE])) if len(waits) else np.nan
