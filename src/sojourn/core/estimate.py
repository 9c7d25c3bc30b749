"""A verdict from a log."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """What a log says of a policy that was never tried."""

    policy: str
    estimate: float
    """The expected discounted return from the log's starts, over `horizon` steps."""
    low: float
    high: float
    """A 95% interval, with the estimator's own error as well as sampling.

    It is infinite where the estimator fails its validation, or the log does not cover the policy.
    """
    behaviour: float
    """The log's own return from those starts."""
    coverage: float
    """The share of the policy's discounted steps that the log has been near."""
    verdict: str
    """better, worse or cannot tell."""
    reason: str
    method: str
    gamma: float
    horizon: int
    episodes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        if math.isinf(self.low) and math.isinf(self.high):
            found = f"The return is unknown (the estimate of {self.estimate:.5g} is no guide)"
        else:
            interval = f"95% interval {self.low:.5g} to {self.high:.5g}"
            found = f"Estimated return {self.estimate:.5g} ({interval})"
        return (
            f"{self.policy}: {self.verdict}, since {self.reason}.\n"
            f"  {found}; the log's own is {self.behaviour:.5g}.\n"
            f"  Coverage {self.coverage:.0%}; {self.method}, gamma {self.gamma:g}, "
            f"{self.horizon:,} steps from each of {self.episodes:,} starts."
        )
