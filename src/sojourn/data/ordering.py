"""Finding the episodes in a table's rows, from their labels and their clock."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.data.recording import About, End

GAP = 1.75
"""A wait of this many usual strides means that a row is missing. Less is jitter."""
MOSTLY, SAMPLE = 0.8, 100_000


def find_episodes(
    rows: int, labels: Sequence[np.ndarray], clock: np.ndarray | None, about: About
) -> tuple[Any, np.ndarray]:
    """An index that puts the rows in order, and an `End` on each last row in that order.

    `labels` name the episode together. `clock` counts steps or time, and may restart.
    """
    label = _combined(rows, labels)
    clock = None if clock is None else clock.astype(float, copy=False)
    order = _order(label, clock, about)
    label = label[order]
    same = label[1:] == label[:-1]
    ends = np.append(~same, True) * np.int8(End.UNMARKED)
    if clock is None or not same.any():
        return order, ends
    waits = np.diff(clock[order])
    usual = waits[:SAMPLE][same[:SAMPLE] & (waits[:SAMPLE] >= 0)]
    stride = _typical(usual)
    if not stride > 0:
        about.notes.append("The clock is too coarse to order rows by, so they stay as they are.")
        return order, ends
    ends[:-1][same & (waits < 0)] = End.UNMARKED
    longest = GAP * stride
    if np.mean(abs(usual / stride - np.round(usual / stride)) > 0.2) > 1 - MOSTLY:
        longest = 10 * np.quantile(usual, 0.9)
        about.notes.append(f"The clock is irregular, so only a wait over {longest:.3g} is a gap.")
    repeats, gaps = same & (waits == 0), same & (waits > longest)
    ends[:-1][repeats] = End.GAP
    ends[:-1][gaps] = End.GAP if labels else End.CUT
    for found, what in ((repeats, "repeats"), (gaps, f"skips more than its usual {stride:g}")):
        if found.any() and (labels or found is repeats):
            about.problems.append(
                f"The clock {what} in {found.sum():,} places, first after "
                f"{clock[order][found.argmax()]:.12g}. No transition spans them."
            )
    return order, ends


def _combined(rows: int, labels: Sequence[np.ndarray]) -> np.ndarray:
    if len(labels) > 1:
        return np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].reshape(-1)
    return labels[0].reshape(-1) if labels else np.zeros(rows, bool)


def _order(label: np.ndarray, clock: np.ndarray | None, about: About) -> Any:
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
    if disordered:
        about.problems.append("The rows were out of order, and are sorted by episode and step.")
        return order
    if scattered:
        about.notes.append("Some episode labels come back later, and count as new episodes then.")
    return ...


def _typical(waits: np.ndarray) -> float:
    return float(np.median(waits[:SAMPLE])) if len(waits) else np.nan
