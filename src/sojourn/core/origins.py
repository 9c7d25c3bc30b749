"""Origins for values whose offset is so large that float32 would round their variation away."""

import numpy as np

MOST_OFFSET = 2**13
"""In ranges. Up to here, float32 rounds by less than a thousandth of the range."""
MOST_OFFSET_IN_CHANGES = 2**20
"""In typical changes from one row to the next, of which float32 then keeps four bits."""
LEAST_RANGE = 2**-44
"""As a share of the offset. Less than this is the rounding of float64 itself."""
SAMPLED_ROWS = 1024


def exceeds_float32(dtype: np.dtype | str) -> bool:
    return not np.can_cast(dtype, np.float32)


def is_offset(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether values between these limits need more digits than float32 has."""
    offset, span = abs(low + high) / 2, high - low
    return (offset > MOST_OFFSET * span) & (span > LEAST_RANGE * offset)


def origin_of(rows: np.ndarray) -> np.ndarray:
    """For each entry of consecutive rows: a round number near its values, or 0 if it needs none."""
    if len(rows) < 2 or not exceeds_float32(rows.dtype):
        return np.zeros(rows.shape[1:])
    low, high = rows.min(0).astype(float), rows.max(0).astype(float)
    centre, span = (low + high) / 2, high - low
    sampled = np.arange(0, len(rows) - 1, len(rows) // SAMPLED_ROWS + 1)
    change = np.median(abs(rows[sampled + 1].astype(float) - rows[sampled]), axis=0)
    # A counter or a position may range widely, and still move by too little in one step.
    creeps = (change > LEAST_RANGE * abs(centre)) & (abs(centre) > MOST_OFFSET_IN_CHANGES * change)
    needed = is_offset(low, high) | (creeps & (abs(centre) > 100 * span))
    # Rounded, so that another sample of the same values most likely has the same origin.
    unit = 10 ** np.ceil(np.log10(np.where(needed, span, 1)))
    return np.where(needed, np.round(centre / unit) * unit, 0)
