"""Rows as a format holds them, and the checks that make them a recording."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.columns import entries_of
from sojourn.data.reading import Reading
from sojourn.data.recording import (
    About,
    End,
    Fields,
    Recording,
    closes_episode,
    episode_lengths,
    episode_of_each,
    locate,
    named,
    shapes,
    take,
)
from sojourn.data.screening import outlying_steps

BLOCK = 2**20
"""Numbers that are checked at a time, so that no check doubles the memory."""


@dataclass
class Log:
    """Episodes end to end, with a row for each step."""

    about: About
    obs: Fields
    """It may also have rows for final observations: one for each episode, or as `is_final` says."""
    actions: np.ndarray | None
    rewards: np.ndarray | None
    ends: np.ndarray
    """An `End` on each episode's last step, and zero elsewhere."""
    next_obs: Fields = field(default_factory=dict)
    is_final: np.ndarray | None = None
    where: Callable[[int], str] = "row {}".format
    """Where a step lies in the file."""
    ids: np.ndarray | None = None
    """The file's own label for the episode at each of `last_steps`."""

    @property
    def last_steps(self) -> np.ndarray:
        """Those with an end, and the very last."""
        return np.append(np.flatnonzero(self.ends[:-1]), len(self.ends) - 1)[: len(self.ends)]


def mark_ends(flags: Mapping[str, np.ndarray], boundaries: np.ndarray) -> np.ndarray:
    """`End` codes from the layout's boundaries and its flags.

    `terminated` is Gymnasium's flag, and is believed. Many writers also set `terminals` and `dones`
    at a time limit, so those are believed only where another flag tells the two apart.
    """
    ends = boundaries * np.int8(End.TIMEOUT if flags else End.UNMARKED)
    for flag in flags.values():
        ends[flag] = End.TIMEOUT
    timeouts = flags.get("timeouts", np.zeros_like(boundaries))
    terminal = End.TERMINAL if timeouts.any() else End.CLAIMED if "timeouts" in flags else None
    if "terminated" in flags:
        ends[flags["terminated"]] = End.TERMINAL
    elif "terminals" in flags:
        if "dones" in flags and (flags["dones"] & ~flags["terminals"]).any():
            terminal = End.TERMINAL
        ends[flags["terminals"]] = terminal or End.FLAGGED
    elif "dones" in flags:
        ends[flags["dones"] & ~timeouts] = terminal or End.DONE
    return ends


def boundaries_after(lengths: np.ndarray) -> np.ndarray:
    """True on the last row of each episode of these lengths."""
    if not len(lengths) or lengths.min() < 1:
        which = f"episode {lengths.argmin()} has no steps" if len(lengths) else "it has no episodes"
        raise InputError(f"{which}. Record at least one step in each episode.")
    boundaries = np.zeros(lengths.sum(), bool)
    boundaries[lengths.cumsum() - 1] = True
    return boundaries


def agreed_lengths(lengths: Mapping[str, np.ndarray]) -> np.ndarray:
    """The steps in each episode, on which all the arrays must agree."""
    (first, agreed), *others = lengths.items()
    for key, counts in others:
        if (differs := counts != agreed).any():
            episode = differs.argmax()
            raise InputError(
                f"in episode {episode}, `{key}` implies {counts[episode]} steps but `{first}` "
                f"implies {agreed[episode]}. Repair or remove that episode."
            )
    return agreed


def as_flag(key: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array) or not ((array == 0) | (array == 1)).all():
        raise InputError(f"`{key}` must hold one 0 or 1 for each step.")
    return array.reshape(-1).astype(bool, copy=False)


def assemble(log: Log, reading: Reading) -> Recording:
    """Check a log, and find each episode's last successor. The log is used up."""
    _check_counts(log)
    if not log.ends[-1]:
        log.ends[-1] = End.UNFINISHED
    marked = log.last_steps
    ids = episode_of_each(log.ends[marked]) if log.ids is None else log.ids
    known, finals = _last_successors(log)
    invalid = _invalid_rows(log, known, finals, drop=reading.drop_invalid)
    if not reading.keep_outliers:
        invalid |= outlying_steps(log, known, finals, drop=reading.drop_invalid)
    if invalid.any():
        known, finals = _drop(log, invalid, known, finals)
    last = np.flatnonzero(log.ends)
    ids = ids[np.searchsorted(marked, np.flatnonzero(~invalid)[last] if invalid.any() else last)]
    has_final, ends = np.isin(last, known), log.ends[last]
    all_finals = take(log.obs, last)
    for name, array in finals.items():
        all_finals[name][has_final] = array
    gapped = ends == End.GAP
    whole = ~(gapped | np.roll(gapped, 1) | (ends == End.UNFINISHED))
    lengths, rewards = episode_lengths(log.ends), log.rewards
    rewards = None if rewards is None else rewards.reshape(-1)
    return Recording(
        log.obs, log.actions, rewards, lengths, ends, all_finals, has_final, whole, ids, log.about
    )


def _check_counts(log: Log) -> None:
    if not (len(log.ends) and all(array.size for array in log.obs.values())):
        raise InputError("`observations` is empty. Record at least one episode.")
    per_step = {"actions": log.actions, "rewards": log.rewards}
    for key, array in [*per_step.items(), *named("next_observations", log.next_obs)]:
        if array is not None and len(array) != len(log.ends):
            raise InputError(
                f"`{key}` has {len(array)} rows for {len(log.ends)} steps. Give it one for each."
            )
    if log.rewards is not None and log.rewards.size != len(log.rewards):
        raise InputError(f"`rewards` has shape {log.rewards.shape}. Give one number for each step.")
    if log.next_obs and shapes(log.next_obs) != shapes(log.obs):
        raise InputError(
            f"`next_observations` has shape {shapes(log.next_obs)} but `observations` has "
            f"{shapes(log.obs)}. They must be the same."
        )


def _last_successors(log: Log) -> tuple[np.ndarray, Fields]:
    """The last steps whose successor is known, and those successors. `obs` keeps only steps."""
    steps, last = len(log.ends), np.flatnonzero(log.ends)
    counts, is_final = {len(array) for array in log.obs.values()}, log.is_final
    if is_final is None and counts == {steps + len(last)} and not log.next_obs:
        is_final = boundaries_after(episode_lengths(log.ends) + 1)
    if is_final is not None:
        rows = np.flatnonzero(is_final)
        finals = take(log.obs, rows)
        log.obs = {name: _closed_up(array, is_final) for name, array in log.obs.items()}
        return rows - np.arange(len(rows)) - 1, finals
    if counts != {steps}:
        count = next(count for count in counts if count != steps)
        where = f", so it stops in {locate(count, log.ends)}" if count < steps else ""
        raise InputError(
            f"`observations` has {count} rows for {steps} steps in {len(last)} episodes{where}. "
            "Give one for each step, or, without `next_observations`, one more for each episode."
        )
    if not log.next_obs:
        return last[:0], take(log.obs, last[:0])
    log.ends[_not_continued(log) & (log.ends == 0)] = End.CUT
    last, next_obs, log.next_obs = np.flatnonzero(log.ends), log.next_obs, {}
    return last, take(next_obs, last)


def _closed_up(array: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """Without some rows. An array that may be written to is the reader's own, and is reused."""
    if not array.flags.writeable:
        return array[~dropped]
    size, kept = BLOCK // array[0].size + 1, 0
    for start in range(0, len(array), size):
        block = array[start : start + size][~dropped[start : start + size]]
        array[kept : kept + len(block)] = block
        kept += len(block)
    return array[:kept]


def _not_continued(log: Log) -> np.ndarray:
    """Rows whose stated successor is not the following row."""

    def differ(following: np.ndarray, stated: np.ndarray) -> np.ndarray:
        # Rounded alike, in case only one of the two was saved in single precision.
        unequal = following.astype("f4", copy=False) != stated.astype("f4", copy=False)
        if following.dtype == stated.dtype == np.float64:  # a large offset hides changes from that
            with np.errstate(invalid="ignore", over="ignore"):
                least = 1e-3 * following.std(0) + 1e-10 * abs(following)
                unequal |= abs(following - stated) > least
        return unequal & np.isfinite(following)

    found = np.zeros(len(log.ends), bool)
    for name, array in log.obs.items():
        found[:-1] |= _rows_where(differ, array[1:], log.next_obs[name][:-1])
    return found


def _rows_where(test: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    found = np.zeros(len(arrays[0]), bool)
    size = BLOCK // max(arrays[0][:1].size, 1) + 1
    for start in range(0, len(found), size):
        hits = test(*(array[start : start + size] for array in arrays))
        found[start + np.flatnonzero(hits) // hits[0].size] = True
    return found


def _invalid_rows(log: Log, known: np.ndarray, finals: Fields, *, drop: bool) -> np.ndarray:
    """Steps with NaN or infinity in them, which are an error unless they may be dropped."""
    invalid, columns = np.zeros(len(log.ends), bool), log.about.columns

    def observed(key: str, fields: Fields, steps: np.ndarray | None) -> Iterator[tuple[Any, ...]]:
        for field_name, (label, array) in zip(fields, named(key, fields), strict=True):
            yield label, array, steps, entries_of(field_name, columns.obs)

    arrays = [
        *observed("observations", log.obs, None),
        ("actions", log.actions, None, columns.actions),
        ("rewards", log.rewards, None, ()),
        *observed("next_observations", finals, known),
    ]
    for key, array, steps, names in arrays:
        if array is None or array.dtype.kind != "f":
            continue
        rows = np.flatnonzero(_rows_where(lambda block: ~np.isfinite(block), array))
        bad = rows if steps is None else steps[rows]
        invalid[bad] = True
        if len(rows) and not drop:
            values = array[rows[0]].ravel()
            column = int(np.isfinite(values).argmin())
            raise InputError(
                f"`{key}` holds {'NaN' if np.isnan(values[column]) else 'infinity'} at "
                f"{locate(bad[0], log.ends)}, column {names[column] if names else column} "
                f"({log.where(bad[0])}; {len(bad)} in all). Fill in or repair those cells, or pass "
                "--drop-invalid to leave them out."
            )
    if invalid.any():
        log.about.problems.append(
            f"{invalid.sum():,} rows with NaN, a blank or another invalid value were dropped, the "
            f"first at {log.where(int(invalid.argmax()))}. No transition spans them."
        )
    return invalid


def _drop(
    log: Log, invalid: np.ndarray, known: np.ndarray, finals: Fields
) -> tuple[np.ndarray, Fields]:
    if invalid.all():
        raise InputError("every row holds NaN, a blank or an invalid value. Leave that column out.")
    kept, closes = np.flatnonzero(~invalid), closes_episode(log.ends)
    episode = episode_of_each(log.ends)[kept]
    goes_on = np.append(episode[1:] == episode[:-1], False)
    broken = np.append(invalid[1:], False)[kept] & ~closes[kept]
    log.ends = np.where(broken, np.where(goes_on, End.GAP, End.UNFINISHED), log.ends[kept])
    log.obs = take(log.obs, kept)
    log.actions, log.rewards = (
        None if array is None else array[kept] for array in (log.actions, log.rewards)
    )
    return np.searchsorted(kept, known[~invalid[known]]), take(finals, ~invalid[known])
