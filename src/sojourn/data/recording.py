"""Recorded episodes, checked and laid end to end."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.spaces import Columns
from sojourn.data.columns import entries_of, find_columns
from sojourn.data.names import listing

Fields = dict[str, np.ndarray]
"""Observation arrays by field name. A plain array has the name ""."""


class End(IntEnum):
    """Why a run of consecutive steps stops. Converted data sets store these numbers."""

    TERMINAL = 1
    TIMEOUT = 2
    CUT = 3
    """No flag, but the following row does not continue it."""
    GAP = 4
    """Rows are missing, and then the same episode goes on."""
    UNFINISHED = 5
    # The rest say too little, and `settle_ends` replaces them.
    FLAGGED = 6
    """Called terminal by a file that never mentions time limits."""
    DONE = 7
    UNMARKED = 8
    """The layout starts a new episode, and gives no reason."""
    CLAIMED = 9
    """Called terminal by a file that has a flag for time limits, but never sets it."""


class Declared(NamedTuple):
    """What a data set says of its task. Nothing named here is ever imported or run."""

    observation_space: Any = None
    action_space: Any = None
    time_limit: int | None = None
    env: str | None = None
    env_spec: str | None = None


@dataclass
class About:
    """What is known of the data besides its numbers."""

    format: str
    notes: list[str] = field(default_factory=list)
    """Each assumption made while reading."""
    problems: list[str] = field(default_factory=list)
    columns: Columns = field(default_factory=Columns)
    declared: Declared = field(default_factory=Declared)
    doubt: str | None = None
    """A question about the ends that must be answered before they are learned from."""
    alignment_unknown: bool = False
    """Whether neither the layout nor the user says if a row's action came before its state."""


@dataclass(frozen=True)
class Recording:
    """In the task's own units. What was not recorded is None.

    `obs`, `actions` and `rewards` have a row for each step. The other arrays have one for each
    run of consecutive steps, which is an episode unless it ends at a gap. Within a run the
    successor is the following row, so only the last is stored.
    """

    obs: Fields
    actions: np.ndarray | None
    rewards: np.ndarray | None
    lengths: np.ndarray
    ends: np.ndarray
    finals: Fields
    has_final: np.ndarray
    """False where the last successor is unknown; `finals` then repeats the last observation."""
    whole: np.ndarray
    """False for a fragment, whose return and length are not an episode's."""
    ids: np.ndarray
    """What the data calls the episode, or else its place from zero."""
    about: About
    name: str = "the data"

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @property
    def last_rows(self) -> np.ndarray:
        return self.lengths.cumsum() - 1

    @property
    def first_rows(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def begins(self) -> np.ndarray:
        """For each run, whether it opens an episode."""
        return np.roll(closes_episode(self.ends), 1)

    @property
    def episodes(self) -> int:
        return int((self.ends != End.GAP).sum())

    @property
    def thinned(self) -> bool:
        """Whether rows are mostly not consecutive, so that their count is no episode's length."""
        return bool(np.isin(self.ends, (End.CUT, End.GAP)).sum() > len(self) / 2)

    @property
    def terminated(self) -> np.ndarray:
        return self.on_last_rows(self.ends == End.TERMINAL)

    @property
    def truncated(self) -> np.ndarray:
        return self.on_last_rows(self.ends != End.TERMINAL)

    def on_last_rows(self, values: np.ndarray) -> np.ndarray:
        """A row for each step: `values` where the runs end, and zero elsewhere."""
        spread = np.zeros(len(self), values.dtype)
        spread[self.last_rows] = values
        return spread

    def totals(self, per_run: np.ndarray) -> np.ndarray:
        """Summed within each whole episode, or within each episode if none is whole."""
        episode = episode_of_each(self.ends)
        broken = np.bincount(episode, ~self.whole) > 0
        return np.bincount(episode, per_run)[~broken | broken.all()]

    @property
    def returns(self) -> np.ndarray | None:
        if self.rewards is None or self.thinned:
            return None
        return self.totals(np.add.reduceat(self.rewards, self.first_rows, dtype=float))

    @property
    def mean_return(self) -> float | None:
        return None if (returns := self.returns) is None else float(returns.mean())


def closes_episode(ends: np.ndarray) -> np.ndarray:
    """For `End` codes, with zero where there is no end."""
    return (ends != 0) & (ends != End.GAP)


def episode_of_each(ends: np.ndarray) -> np.ndarray:
    """The episode that each run, or each row, belongs to."""
    closes = closes_episode(ends)
    return closes.cumsum() - closes


def episode_lengths(ended: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(ended), prepend=-1)


def successors(obs: np.ndarray, finals: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    following = np.roll(obs, -1, axis=0)
    following[last_rows] = finals
    return following


def locate(row: int, ended: np.ndarray) -> str:
    """Where a row lies, counting episodes and steps from zero."""
    earlier = np.flatnonzero(ended[:row])
    return f"episode {len(earlier)}, step {row - (earlier[-1] + 1 if len(earlier) else 0)}"


def named(key: str, fields: Fields) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays under the names that they have in a file: `key` or `key/field`."""
    for name, array in fields.items():
        yield f"{key}/{name}" if name else key, array


def take(fields: Fields, rows: Any) -> Fields:
    return {name: array[rows] for name, array in fields.items()}


def shapes(fields: Fields) -> str:
    return ", ".join(f"{name} {array.shape[1:]}".strip() for name, array in sorted(fields.items()))


def concatenate(parts: Sequence[Recording]) -> Recording:
    """Several files as one recording. They must hold the same things."""
    first, *others = parts
    if not others:
        return first
    parts = [
        replace(part, ids=np.strings.add(f"{Path(part.name).stem}/", part.ids.astype(str)))
        for part in (first, *(_arranged_like(first, part) for part in others))
    ]

    def joined(attribute: str) -> Any:
        arrays = [getattr(part, attribute) for part in parts]
        if isinstance(arrays[0], dict):
            return {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
        return None if arrays[0] is None else np.concatenate(arrays)

    about = replace(
        first.about,
        notes=_pooled((part.name, part.about.notes) for part in parts),
        problems=_pooled((part.name, part.about.problems) for part in parts),
        alignment_unknown=all(part.about.alignment_unknown for part in parts),
    )
    arrays = {name: joined(name) for name in vars(first) if name not in ("about", "name")}
    return Recording(**arrays, about=about)


def _arranged_like(first: Recording, part: Recording) -> Recording:
    """Columns are matched by name, in whatever order a file has them."""
    with suppress(InputError):  # the error below shows both files' columns
        part = arranged(part, first.about.columns)
    if _contents(part) != _contents(first):
        raise InputError(
            f"{part.name} holds {_contents(part)}, but {first.name} holds {_contents(first)}. "
            "Name only files that belong together, as in 'logs/run_*.csv'."
        )
    return part


def places_of(wanted: Sequence[str], names: Sequence[str]) -> Any:
    """The index that puts a log's `names` in the order of `wanted`."""
    try:
        places = find_columns(wanted, names)
    except InputError as error:
        raise InputError(f"The log and the policy have different columns: {error}") from None
    return slice(None) if places is None or places == list(range(len(names))) else places


def arranged(recording: Recording, wanted: Columns) -> Recording:
    """With its columns in the order of `wanted`, and under those names."""
    columns, notes = recording.about.columns, list(recording.about.notes)

    def matched(theirs: tuple[str, ...], ours: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
        try:
            places = find_columns(theirs, ours)
        except InputError as error:
            raise InputError(
                f"{recording.name} should have the columns {listing(theirs)}, but {error}"
            ) from None
        if places is not None:
            return (slice(None) if places == sorted(places) else places), theirs
        if len(ours) == len(theirs) > 0:
            notes.append(f"Columns {listing(ours)} are taken for {listing(theirs)}, in that order.")
        return slice(None), ours

    obs, finals = {}, {}
    obs_names: list[str] = []
    for name, array in recording.obs.items():
        order, names = matched(entries_of(name, wanted.obs), entries_of(name, columns.obs))
        obs[name], finals[name] = array[..., order], recording.finals[name][..., order]
        obs_names.extend(names)
    order, action_names = matched(wanted.actions, columns.actions)
    actions = None if recording.actions is None else recording.actions[..., order]
    about = replace(recording.about, columns=Columns(tuple(obs_names), action_names), notes=notes)
    return replace(recording, obs=obs, finals=finals, actions=actions, about=about)


def _contents(part: Recording) -> str:
    columns, plain = part.about.columns, "" in part.obs
    held = [f"observations {', '.join(columns.obs) or shapes(part.obs)}"]
    if columns.obs and not plain:  # images have no columns
        held.append(f"fields {shapes(part.obs)}")
    if part.actions is not None:
        held.append(f"actions {', '.join(columns.actions) or part.actions.shape[1:]}")
    if part.rewards is not None:
        held.append("rewards")
    return "; ".join(held)


def _pooled(remarks: Iterable[tuple[str, list[str]]], most: int = 12) -> list[str]:
    """Each remark once, under its file's name if only one file gave rise to it."""
    files: dict[str, list[str]] = {}
    for name, texts in remarks:
        for text in texts:
            files.setdefault(text, []).append(name)
    pooled = [text if len(names) > 1 else f"{names[0]}: {text}" for text, names in files.items()]
    return pooled[:most] + [f"And {len(pooled) - most} more of these."] * (len(pooled) > most)
