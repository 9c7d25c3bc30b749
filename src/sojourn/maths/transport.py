"""The Wasserstein distance between samples."""

import numpy as np
import scipy  # which imports a part when it is first used; most runs need none of these


def wasserstein(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Exact W1 between two equally large sets of points: the mean cost of the best pairing."""
    cost = scipy.spatial.distance.cdist(theirs, ours)
    # A constant off each column changes no pairing, and is far quicker when many points coincide.
    return float(cost[scipy.optimize.linear_sum_assignment(cost - cost.mean(0))].mean())
