"""Deciding whether each end was the task's doing or the recorder's."""

from dataclasses import replace

import numpy as np

from sojourn.data.final_rewards import pays_at_the_end
from sojourn.data.recording import End, Recording, episode_of_each

SAMPLE = 1000
SHORTEST_LIMIT = 20
ROUND = 50
"""Beside an environment's own limit, only a multiple of this is believed to be another."""
LONG = 100
"""Episodes that all have this many steps, or more, are plainly cut by a time limit."""


def settle_ends(recording: Recording, time_limit: float | None, declared: str | None) -> Recording:
    """Replace the ends that say too little, with a note for each assumption.

    `time_limit` is the environment's: infinite if it has none, and None without an environment.
    `declared` is the user's word on what an end means.
    """
    ends, about = recording.ends.copy(), recording.about
    vague = ends >= End.FLAGGED
    if declared is not None:
        ends[vague | (ends == End.TERMINAL)] = End[declared.upper()]
    elif vague.any() and _never_resets(recording):
        ends[vague] = End.TIMEOUT
        about.notes.append(
            f"The state carries on across the {vague.sum():,} flags without a reset, so they count "
            "as cuts in one walk. If the task did end there, pass --ends terminal."
        )
    elif vague.any():
        terminal = _ended_by_the_task(recording, time_limit or about.declared.time_limit)
        ends[vague] = np.where(terminal, End.TERMINAL, End.TIMEOUT)

    if cuts := (ends == End.CUT).sum():
        about.notes.append(
            f"{cuts:,} rows are not continued by the row after them, so episodes are cut there."
        )
    if ends[-1] == End.UNFINISHED:
        about.notes.append("The data stops in mid-episode, so its last episode is a fragment.")
    whole = recording.whole.copy()
    if _starts_in_mid_episode(recording):
        whole[0] = False
        about.notes.append(
            "The first episode is the shortest and starts far from the others, so it is a fragment."
        )
    return replace(recording, ends=ends, whole=whole)


def _ended_by_the_task(recording: Recording, limit: float | None) -> np.ndarray:
    """For each vague end, whether it is terminal."""
    about, vague = recording.about, recording.ends >= End.FLAGGED
    episode = episode_of_each(recording.ends)
    kinds, lengths = recording.ends[vague], np.bincount(episode, recording.lengths)[episode][vague]
    alike = len(lengths) > 1 and np.ptp(lengths) == 0
    why, stated = "the time limit", limit is not None
    guessing = kinds != End.CLAIMED
    longest = np.flatnonzero(vague)[lengths == lengths.max()]
    if not stated and pays_at_the_end(recording, longest):
        about.notes.append(
            "The last row's reward stands out from those before it, so episodes count as ended by "
            "the task. If a time limit cut them, pass --ends timeout."
        )
        return np.ones(len(lengths), bool)
    if (
        guessing.all()
        and (evident := _evident_limit(lengths))
        and (limit is None or (evident < limit and evident % ROUND == 0 and not alike))
    ):
        limit, why = evident, "what is evidently a time limit"
    # An episode that lacks some rows was longer than it looks.
    at_limit = lengths >= (limit or np.inf) * np.where(recording.whole[vague], 1, 0.9)
    if at_limit.any():
        override = "" if stated else " If the task ended them, pass --ends terminal."
        about.notes.append(
            f"Episodes that end at {why} of {limit} steps count as timed out "
            f"({at_limit.sum():,} of {recording.episodes:,}).{override}"
        )

    # With no flag, only a length that stands out suggests that the task ended an episode.
    stands_out = limit is not None and not alike and (~at_limit[:-1]).any()
    terminal = ~at_limit & ((kinds != End.UNMARKED) | stands_out)
    if (terminal & guessing).any():
        about.notes.append(
            f"{'The others' if at_limit.any() else 'Episodes'} count as ended by the task "
            f"({terminal.sum():,} of {recording.episodes:,}). "
            "If the recorder cut them, pass --ends timeout."
        )
    if unexplained := (~at_limit & ~terminal).sum():
        about.notes.append(
            f"Episodes that end with no reason given count as cut by the recorder "
            f"({unexplained:,} of {recording.episodes:,}). "
            "If the task ended them, pass --ends terminal."
        )
    in_doubt = (terminal if stated else np.ones_like(terminal)) & (kinds == End.DONE)
    plain_limit = not stated and (lengths[0] >= LONG or lengths[0] % ROUND == 0)
    if in_doubt.any() and ((alike and not plain_limit) or recording.thinned):
        since = "rows are missing" if recording.thinned else f"each has {lengths[0]:.0f} steps"
        about.doubt = (
            f"The data cannot tell whether the task or a time limit ended its episodes, since "
            f"{since}. Say which with --ends terminal or --ends timeout."
        )
    return terminal


def _evident_limit(lengths: np.ndarray) -> int | None:
    """The longest length, if episodes pile up at it."""
    values, counts = np.unique(lengths, return_counts=True)
    piles_up = counts[-1] > max(counts[:-1], default=1) and values[-1] >= SHORTEST_LIMIT
    return int(values[-1]) if piles_up else None


def _never_resets(recording: Recording) -> bool:
    """Whether the state moves smoothly, and no more across the flags than in any other step."""
    flagged = recording.last_rows[:-1][np.isin(recording.ends[:-1], (End.FLAGGED, End.DONE))]
    if len(flagged) < 5:
        return False
    rows = np.linspace(0, len(recording) - 2, SAMPLE).astype(int)
    scale = _states(recording, rows).std(0) + 1e-30

    def moves(rows: np.ndarray) -> np.ndarray:
        return (abs(_states(recording, rows + 1) - _states(recording, rows)) / scale).mean(1)

    ordinary = np.median(moves(rows))
    return bool(ordinary < 0.3 and np.quantile(moves(flagged[:SAMPLE]), 0.9) < 2 * ordinary)


def _starts_in_mid_episode(recording: Recording) -> bool:
    if len(recording.lengths) < 10 or recording.lengths[0] >= recording.lengths[1:].min():
        return False
    starts = _states(recording, recording.first_rows[:SAMPLE])
    distance = abs(starts[0] - starts[1:].mean(0))
    return bool((distance > 10 * starts[1:].std(0) + 1e-6).any())


def _states(recording: Recording, rows: np.ndarray) -> np.ndarray:
    """Some hundred features of each field, which is enough to tell one state from another."""
    flat = (array[rows].reshape(len(rows), -1) for array in recording.obs.values())
    return np.hstack([array[:, :: array.shape[1] // 256 + 1] for array in flat], dtype=float)
