"""Recognising episodes whose last row is paid for the whole of them, such as a batch's yield."""

from dataclasses import replace

import numpy as np

from sojourn.data.recording import End, Recording

FEWEST_COMPARED, COMPARED_STEPS, STANDS_OUT = 40, 50, 4.0


def pays_at_the_end(recording: Recording, runs: np.ndarray) -> bool:
    """Whether the reward jumps on the last row of these runs, far more than on any before it."""
    rows, lengths = recording.last_rows[runs], recording.lengths[runs]
    if recording.rewards is None or len(rows) < 3:
        return False
    depth = min(int(np.median(lengths)), COMPARED_STEPS)
    rewards = recording.rewards[rows[lengths >= depth, None] - np.arange(depth)].astype(float)
    # Some loggers fill the last row's reward with 0.
    if rewards[:, 2:].size < FEWEST_COMPARED or not rewards[:, 0].any():
        return False
    last, *earlier = (np.diff(rewards) ** 2).mean(0)
    return bool(last > STANDS_OUT * max(earlier))


def with_final_rewards(recording: Recording) -> Recording:
    """For learning values, timeouts that carry a final reward become terminal.

    A timeout says that the task would have gone on, so its last step would be valued by a
    successor, or left out for want of one. A final reward shows that the task was over.
    """
    timeouts = recording.ends == End.TIMEOUT
    if not pays_at_the_end(recording, timeouts):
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
