"""BCO, AIRL, I2L, DAgger, SEARN and ABC, and `--compare`."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

import sojourn
from benchmarks.tasks import DoorsExpert, doors
from sojourn.core.settings import prefixed
from tests.toys import (
    SHORT_ROUNDS,
    Cue,
    Recaller,
    corridor,
    metrics,
    recording,
    score,
    seek,
    seek_discretely,
)

pytestmark = pytest.mark.usefixtures("coarse_distance")

imitate = partial(sojourn.imitate, quiet=True)
DISCRETE = partial(corridor, discrete=True)
SHORT = {"steps": 24_000, "settings": prefixed("learner", **SHORT_ROUNDS)}
FAST_DISCRIMINATOR = {"settings": SHORT["settings"] | {"discriminator.learning_rate": 2e-3}}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("bco", {"steps": 8000, "states_only": True}),
        ("airl", SHORT),
        ("i2l", SHORT | FAST_DISCRIMINATOR | {"states_only": True}),
        ("gaifo", SHORT | {"states_only": True, "learner": "trpo"}),
    ],
)
def test_each_learns(method, options, seed):
    assert score(imitate(recording(), corridor, method=method, seed=seed, **options)) > 0.85


def test_airl_takes_discrete_actions(seed):
    run = imitate(recording(seek_discretely, DISCRETE), DISCRETE, method="airl", seed=seed, **SHORT)
    assert score(run, DISCRETE) > 0.85


def test_i2l_learns_in_another_action_space_and_its_buffer_nears_the_expert(seed):
    run = imitate(recording(), DISCRETE, method="i2l", states_only=True, seed=seed, **SHORT)
    assert score(run, DISCRETE) > 0.85
    assert [row["wasserstein"] for row in metrics(run) if "wasserstein" in row][-1] < 0.6


def test_i2l_learns_to_stand_near_an_edge_where_survival_alone_does_not(seed):
    """Passing 1 terminates, so the episodes that get closest to the goal soonest are falls."""
    edge = partial(corridor, goal=0.8, far=True)
    data = recording(lambda obs: np.clip([10 * (0.8 - obs[0])], -1, 1), edge)
    options = {"method": "i2l", "states_only": True, "seed": seed, "steps": 40_000}
    returns = []
    for rate in (2e-3, 0):
        settings = SHORT["settings"] | {"discriminator.learning_rate": rate}
        run = imitate(data, edge, settings=settings, **options)
        returns.append(sojourn.evaluate(run, edge).mean_return)
    expert = data["rewards"].reshape(-1, 30).sum(1).mean()
    assert returns[0] > 0.8 * expert
    assert returns[1] < 0.3 * expert


def test_matching_can_ignore_a_field_that_the_learner_cannot_reproduce(seed):
    def mirrored():
        space = Box(-np.inf, np.inf, (2,), np.float64)
        return TransformObservation(corridor(), lambda obs: obs[0] * np.array([1, -1]), space)

    data = recording()
    for key in ("observations", "next_observations"):
        data[key][:, 1] = 3 * data[key][:, 0]
    learn = partial(imitate, data, mirrored, method="gail-s", states_only=True, seed=seed, **SHORT)
    assert score(learn(compare="0", seed=seed), mirrored) > 0.85
    assert score(learn(compare="1", seed=seed), mirrored) < 0


@pytest.mark.parametrize("method", ["dagger", "searn"])
def test_expert_labels_correct_the_covariate_shift_of_cloning(method, seed):
    """The demonstrations only ever push right, so a clone runs past the goal."""
    obs = np.c_[np.linspace(-0.4, 0.2, 20), [7] * 20]
    data = {"observations": obs, "actions": np.linspace(0.99, 1, 20), "timeouts": obs[:, 0] > 0.19}
    assert score(imitate(data, corridor, method="bc", steps=500, seed=seed)) < 0
    assert (
        score(imitate(data, corridor, method=method, expert=seek, steps=25_000, seed=seed)) > 0.95
    )


def test_an_expert_may_be_a_saved_policy_or_stateful_and_needs_no_data(seed):
    saved = imitate(recording(seek_discretely, DISCRETE), steps=500, seed=seed)
    run = imitate(env=DISCRETE, expert=saved, steps=4000, seed=seed)
    assert run.method == "dagger"
    assert score(run, DISCRETE) > 0.9
    run = imitate(env=Cue, expert=Recaller(), history=4, steps=4000, seed=seed)
    assert sojourn.evaluate(run, Cue, episodes=40).mean_return > 0.9


def test_abc_picks_a_mode_where_cloning_averages_them(seed):
    data = recording(DoorsExpert(), doors, 100)
    averaging, mode_seeking = (
        sojourn.evaluate(imitate(data, method=name, seed=seed), doors) for name in ("bc", "abc")
    )
    assert averaging.mean_return < 0.2
    assert mode_seeking.mean_return > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dagger"}, "Pass --expert.*bc.*match"),
        ({"method": "bc", "expert": seek}, "queries no expert"),
        ({"method": "searn", "expert": seek, "history": 2}, "with memory.*one of: dagger"),
        ({"method": "airl", "states_only": True}, "airl needs actions"),
        ({"method": "i2l", "recurrent": True}, "with memory"),
        ({"method": "abc", "head": "flow"}, "so use bc"),
        ({"method": "dac", "learner": "trpo"}, "only learner is on-policy"),
        ({"compare": "1-2"}, "outside 0-1"),
        ({"env": None, "dynamics": {"gravity": 2}}, "without --env"),
    ],
)
def test_refusals_come_before_a_run_starts(options, message):
    with pytest.raises(sojourn.InputError, match=message):
        imitate(recording(), **{"env": corridor} | options)
    assert not Path("runs").exists()
