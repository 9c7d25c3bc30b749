"""Where a policy spends its time in a tabular task."""

from dataclasses import dataclass

import numpy as np

from sojourn.tabular.chains import Matrix

KINDS = ("discounted", "episodic", "stationary")


@dataclass(frozen=True)
class Visitation:
    """One distribution at three levels of detail. Each sums to 1."""

    transitions: Matrix
    """Sparse, with row `state * actions + action`, and a column for each successor."""
    mass: float
    """What it was divided by: 1 / (1 - gamma), the mean length of an episode, or 1."""

    @property
    def state_actions(self) -> np.ndarray:
        return self.transitions.sum(1).reshape(self.transitions.shape[1], -1)

    @property
    def states(self) -> np.ndarray:
        return self.state_actions.sum(1)
