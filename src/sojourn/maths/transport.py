"""The Wasserstein distance between samples."""

import numpy as np
import scipy  # which imports a part when it is first used; most runs need none of these


def wasserstein(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Exact W1 between two equally large sets of points: the mean cost of the best pairing."""
    cost = scipy.spatial.distance.cdist(theirs, ours)
    # A constant off a row or a column changes no pairing, and these make it far quicker to find
    # when many points coincide.
    reduced = cost - cost.mean(0)
    reduced -= reduced.min(1, keepdims=True)
    reduced -= reduced.min(0)
    return float(cost[scipy.optimize.linear_sum_assignment(reduced)].mean())
