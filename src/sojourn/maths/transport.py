"""The Wasserstein distance between samples."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def wasserstein(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Exact W1 between two equally large sets of points: the mean cost of the best pairing."""
    cost = cdist(theirs, ours)
    # A constant off each column changes no pairing, and is far quicker when many points coincide.
    return float(cost[linear_sum_assignment(cost - cost.mean(0))].mean())
