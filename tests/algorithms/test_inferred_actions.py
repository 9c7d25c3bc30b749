"""`match` from states, in simulators that can only be reset and stepped."""

from functools import partial

import numpy as np
import pytest

import sojourn
from benchmarks import processes
from sojourn.estimators.features import FeatureSpec
from sojourn.estimators.inverse_dynamics import InverseModel
from sojourn.mdp import Step
from tests.toys import corridor, metrics, plain_spaces, recording, score, seek, seek_discretely

pytestmark = pytest.mark.usefixtures("coarse_distance")


def first_clone(data, env, seed, **options):
    """A run that ends once its first clone of inferred actions has been evaluated."""

    def has_cloned(row):
        return "kept" in row and row["steps"] > 0

    return sojourn.imitate(data, env, callback=has_cloned, seed=seed, quiet=True, **options)


def test_a_clone_of_inferred_actions_follows_new_set_points_as_the_expert_does(seed):
    env, expert = processes.two_tanks, processes.two_tanks_expert
    run = first_clone(recording(expert, env), env, seed, states_only=True)
    idle, learned, best = (
        sojourn.evaluate(policy, env, episodes=20).mean_return
        for policy in (lambda _: np.array([6.0]), run, expert)
    )
    assert run.steps < 10_000
    assert (learned - idle) / (best - idle) > 0.97


def test_discrete_actions_are_inferred(seed):
    env = partial(corridor, discrete=True)
    run = first_clone(recording(seek_discretely, env), env, seed, states_only=True)
    assert score(run, env) > 0.9


def test_actions_that_were_recorded_with_the_opposite_sign_are_replaced(seed):
    data = recording(seek)
    run = sojourn.imitate(
        data | {"actions": -data["actions"]}, corridor, steps=6000, seed=seed, quiet=True
    )
    assert next(row for row in metrics(run) if "kept" in row)["distance"] > 1
    assert score(run) > 0.95


def test_sensor_noise_does_not_shrink_the_inferred_actions(seed):
    """An uncorrected regression has a slope of about 0.8 here."""
    rng = np.random.default_rng(seed)
    obs, noise = rng.normal(size=(2, 8000, 1)).astype(np.float32)
    action, ends = rng.uniform(-1, 1, obs.shape).astype(np.float32), np.zeros(len(obs), bool)
    steps = Step(obs, action, None, obs + action + 0.28 * noise, ends, ends)
    inverse, feature_spec = InverseModel(), FeatureSpec(plain_spaces(1), steps)
    state = inverse.pretrain(inverse.init(feature_spec, rng), steps, rng, np.inf)
    inferred = inverse.label(state, steps).action
    assert np.polyfit(action[:, 0], inferred[:, 0], 1)[0] == pytest.approx(1, abs=0.05)
