"""Recognising episodes whose last row is paid for the whole of them, such as a batch's yield."""

from dataclasses import replace

import numpy as np

from sojourn.data.recording import End, Recording

FEWEST_ENDS, COMPARED_STEPS, STANDS_OUT = 5, 50, 4.0


def with_final_rewards(recording: Recording) -> Recording:
    """Timeouts become terminal if their rewards stand out from those of every step before.

    A timeout says that the task would have gone on, so its last step would be valued by a
    successor, or left out for want of one. A final reward shows that the task was over.
    """
    assert recording.rewards is not None
    timeouts = recording.ends == End.TIMEOUT
    rows, lengths = recording.last_rows[timeouts], recording.lengths[timeouts]
    if len(rows) < FEWEST_ENDS or (depth := min(int(np.median(lengths)), COMPARED_STEPS)) < 3:
        return recording
    rewards = recording.rewards[rows[lengths >= depth, None] - np.arange(depth)].astype(float)
    last, *earlier = (np.diff(rewards) ** 2).mean(0)
    if last <= STANDS_OUT * max(earlier):
        return recording
    note = (
        f"The last row of each episode carries a final reward, so {timeouts.sum():,} timeouts "
        "count as the end of the task."
    )
    return replace(
        recording,
        ends=np.where(timeouts, End.TERMINAL, recording.ends),
        about=replace(recording.about, notes=[*recording.about.notes, note]),
    )
