"""Whether a grounding closed the gap between the simulator and the log."""

from sojourn.core.check import Check

NO_GAP = 0.1
"""An error this small, in typical changes of state, leaves nothing to ground."""
MOST_LEFT = 0.7
"""The share of the gap that may remain."""
NAME = "the held-out episodes"


def check_grounding(before: float, after: float, least: float, *, shows_gap: bool) -> Check:
    """`least` is the error of the model that stands in for a simulator, or else zero."""
    errors = f"{before:.3g} before and {after:.3g} after"
    if after <= NO_GAP and before <= NO_GAP:
        return Check(NAME, True, f"The simulator already matches the log: the error is {errors}.")
    if not shows_gap:
        return Check(
            NAME,
            False,
            "Nothing was grounded, and it cannot tell whether there is a gap. The error is "
            f"{errors}, but the model that stands in for the simulator has an error of "
            f"{least:.3g} itself. Observe the whole state, velocities too, or raise --steps.",
        )
    left = (after - least) / (before - least)
    if left > MOST_LEFT and after > NO_GAP:
        how = "Nothing" if left > 0.95 else "Little"
        return Check(
            NAME,
            False,
            f"{how} was grounded: the error on held-out episodes is {errors}. What remains is "
            "sensor noise, or a gap that this method cannot close.",
        )
    return Check(NAME, True, f"The error on held-out episodes is {errors}.")
