"""A fixed summary of an episode's past, for comparing behaviour that depends on it.

A policy that recalls a cue and one that recalls its opposite can visit the same states equally
often. They differ only in which past goes with which step, so that is what must be matched.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.step import Step


@dataclass
class Traces:
    """Fading averages of the observations, one for each time scale."""

    scales: tuple[float, ...]
    latest: Any = field(default=np.float32("nan"), init=False)
    """For each environment; NaN where an episode is about to start."""

    def follow(self, steps: Step) -> Step:
        """`[time, env]` steps that go on from the last ones, with their `past` filled in."""
        if not self.scales:
            return steps
        rates = 1 / np.array(self.scales, np.float32)[:, None]
        past = np.repeat(steps.obs[:, :, None], len(rates), axis=2).astype(np.float32)
        for now, ended in zip(past, steps.ended, strict=True):
            faded = self.latest + rates * (now - self.latest)
            np.copyto(now, faded, where=~np.isnan(faded))
            self.latest = np.where(ended[:, None, None], np.float32("nan"), now)
        return steps._replace(past=past)


def with_past(steps: Step, scales: tuple[float, ...]) -> Step:
    """For episodes laid end to end."""
    return Traces(scales).follow(steps.map(lambda field: field[:, None])).map(lambda x: x[:, 0])
