"""Whether a grounding closed the gap between the simulator and the log."""

from sojourn.core.check import Check

NO_GAP = 0.1
"""An error this small, in typical changes of state, leaves nothing to ground."""
MOST_LEFT, UNCHANGED = 0.6, 0.95
"""Shares that may remain: of the gap, and of the whole error."""
NAME = "the held-out episodes"


def check_grounding(before: float, after: float, least: float, *, shows_gap: bool) -> Check:
    """No grounding can get below `least`: the sensors' noise, or the error of a stand-in model."""
    errors = f"{before:.3g} before and {after:.3g} after"
    if after <= NO_GAP and before <= NO_GAP:
        return Check(NAME, True, f"The simulator already matches the log: the error is {errors}.")
    if UNCHANGED * after > before:
        return Check(NAME, False, f"The grounding does harm: the held-out error is {errors}.")
    if not shows_gap:
        return Check(
            NAME,
            False,
            "Nothing was grounded, and it cannot tell whether there is a gap. The error is "
            f"{errors}, but the model that stands in for the simulator has an error of "
            f"{least:.3g} itself. Observe the whole state, velocities too, or raise --steps.",
        )
    unchanged = after > UNCHANGED * before
    if unchanged or (after > NO_GAP and after - least > MOST_LEFT * (before - least)):
        return Check(
            NAME,
            False,
            f"{'Nothing' if unchanged else 'Little'} was grounded: the error on held-out episodes "
            f"is {errors}. At least {min(least, after):.2g} of that is noise, and any more may be "
            "a gap that this method cannot close.",
        )
    return Check(NAME, True, f"The error on held-out episodes is {errors}.")
