"""DualDICE's ratios, against exact visitations."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.estimators.dualdice import DualDICERatio
from sojourn.estimators.fitted_values import Backups


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(2, 6), st.floats(0.1, 0.95))
def test_the_ratio_turns_the_logs_counts_into_the_discounted_visitation(draw, size, gamma):
    rng = np.random.default_rng(draw)
    successors, counts = rng.integers(size, size=size), rng.integers(1, 9, size)
    states, ones = np.eye(size), np.ones(size)
    backups = Backups(states, states[successors], ones, gamma * ones, counts, ones)
    ratios = DualDICERatio(features=60).ratios(backups, states[:1], rng)
    visitation = np.linalg.solve(states - gamma * states[successors].T, states[0])
    np.testing.assert_allclose(ratios * counts / counts.sum(), visitation, atol=1e-3)
