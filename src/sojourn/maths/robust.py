"""The interquartile mean, with bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES = 2000


def interquartile_mean(strata: Sequence[np.ndarray]) -> tuple[Any, Any, Any]:
    """The low end of its 95% interval, the mean, and the high end.

    Each stratum has one task's runs along its first axis, and is resampled by itself. With fewer
    than two runs in some stratum the ends are NaN.
    """
    from scipy.stats import bootstrap, trim_mean  # slow to import, and a single run needs neither

    def pooled(*samples: np.ndarray, axis: int) -> np.ndarray:
        return trim_mean(np.concatenate(samples, axis), 0.25, axis)

    middle = pooled(*strata, axis=0)
    if min(map(len, strata)) < 2:
        return np.nan * middle, middle, np.nan * middle
    found = bootstrap(strata, pooled, n_resamples=RESAMPLES, method="percentile", rng=0)
    return found.confidence_interval.low, middle, found.confidence_interval.high
