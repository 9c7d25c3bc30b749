"""Working out where episodes end, and whether each end is the task's doing or the recorder's."""

from collections.abc import Mapping

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.recording import episode_lengths

END_KEYS = ("terminals", "dones", "timeouts")
MEANINGS = ("terminal", "timeout")


def classify_ends(
    flags: Mapping[str, np.ndarray],
    gaps: np.ndarray,
    *,
    thinned: bool,
    time_limit: int | None,
    declared: str | None,
    matters: bool,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return `terminated`, `truncated` and a note for each assumption.

    `gaps` marks rows that the following row does not continue. `declared` is the user's word on
    what the end flag means. Where that cannot be told and `matters`, it is asked for.
    """
    notes = []
    key = "terminals" if "terminals" in flags else "dones"
    ended = np.any(list(flags.values()), axis=0)
    terminated = flags.get(key, np.zeros_like(ended)).copy()
    if unflagged := int((gaps & ~ended).sum()):
        notes.append(
            f"{unflagged} rows are not continued by the row after them, so episodes are cut there."
        )
    ended |= gaps
    if not ended[-1]:
        notes.append("The data stops in mid-episode, so its last episode counts as cut short.")
    ended[-1] = True

    if declared == "timeout":
        terminated[:] = False
    elif key == "dones" and "timeouts" in flags:
        terminated &= ~flags["timeouts"]
    elif declared is None and "timeouts" not in flags:
        rows = np.flatnonzero(terminated)
        lengths = episode_lengths(ended)[terminated[ended]]
        at_limit = lengths >= (time_limit or np.inf)
        early = lengths[~at_limit]
        alike = len(early) > 1 and len(set(lengths)) == 1
        if matters and key == "dones" and (alike or (thinned and len(early))):
            why = "rows are missing" if thinned else f"every episode has {early[0]} steps"
            raise InputError(
                f"cannot tell whether `dones` marks the task's own end or a time limit, "
                f"since {why}. Say which with --ends terminal or --ends timeout."
            )
        terminated[rows[at_limit]] = False
        if at_limit.any():
            notes.append(
                f"{at_limit.sum()} episodes are flagged in `{key}` at the time limit of "
                f"{time_limit} steps, so they count as timed out."
            )
        if len(early) and matters:
            notes.append(
                f"{len(early)} episodes flagged in `{key}` count as ended by the task. "
                "If the recorder cut them, pass --ends timeout."
            )
    return terminated, ended & ~terminated, notes
