"""`sojourn imitate` on toy tasks: `match`, behaviour cloning, GAIL and DAC."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

import sojourn
from sojourn.core.settings import prefixed
from sojourn.parts import TD3, Adversarial, Anchored, Discriminator, Match
from tests.toys import (
    NARROW,
    SHORT_ROUNDS,
    Nested,
    corridor,
    leave,
    metrics,
    policy_bytes,
    recording,
    score,
    seek,
    seek_discretely,
)

pytestmark = pytest.mark.usefixtures("coarse_distance")

STEPS = {
    "match": 6000,
    "bc": 1000,
    "gail": 16_000,
    "gail-s": 16_000,
    "gaifo": 16_000,
    "dac": 14_000,
}
SETTINGS = dict.fromkeys(("gail", "gail-s", "gaifo"), prefixed("learner", **SHORT_ROUNDS))
SETTINGS |= {"dac": prefixed("learner", **NARROW | {"gamma": 0.8})}
NO_CLONE = {"exploration_steps": 0}
"""From states, `match` then has its online stage alone. A clone would solve the corridor."""
USES_ACTIONS = ("bc", "gail", "dac")


def imitate(data, env=corridor, method="match", **options):
    defaults = {
        "steps": STEPS.get(method),
        "settings": SETTINGS.get(method),
        "states_only": method not in USES_ACTIONS,
        "quiet": True,
    }
    return sojourn.imitate(data, env, method=method, **defaults | options)


@pytest.mark.parametrize(
    ("method", "discrete"),
    # `gail-s` and `gaifo` handle discrete actions with the same code as `gail`.
    [*((name, False) for name in STEPS), *((name, True) for name in ("match", *USES_ACTIONS))],
)
def test_every_method_learns(method, discrete, seed):
    env = partial(corridor, discrete=discrete)
    data = recording(seek_discretely if discrete else seek, env)
    settings = NO_CLONE if method == "match" else SETTINGS.get(method)
    assert score(imitate(data, env, method, settings=settings, seed=seed), env) > 0.85


def test_gail_learns_with_its_default_settings(seed):
    assert score(imitate(recording(), method="gail", steps=80_000, settings={}, seed=seed)) > 0.85


@pytest.mark.parametrize("method", ["match", "gaifo", "dac"])
def test_the_demonstrations_decide_whether_terminating_is_good(method, seed):
    """Surviving is tested above, in the same corridor with the same form of reward."""
    settings = SETTINGS.get(method, NO_CLONE)
    run = imitate(recording(leave), method=method, settings=settings, seed=seed)
    leaver = sojourn.evaluate(run, corridor)
    assert leaver.truncated == 0
    assert leaver.mean_length < 1.3 * sojourn.evaluate(leave, corridor).mean_length


def test_the_adversarial_reward_has_no_survival_bias(seed):
    """With no cloning loss, a policy on a reward with a survival bonus would not terminate."""
    settings = NO_CLONE | {"learner.anchor": 0}
    run = imitate(recording(leave), steps=16_000, settings=settings, seed=seed)
    assert sojourn.evaluate(run, corridor).mean_length < 14


def test_the_discriminative_features_alone_are_a_reward(seed):
    """The discriminator is untrained and nothing is cloned, so the control has no signal."""
    blind = NO_CLONE | {"learner.anchor": 0, "discriminator.learning_rate": 0}
    run = imitate(recording(), steps=10_000, settings=blind, seed=seed)
    control = imitate(recording(), steps=10_000, settings=blind | {"shaping": 0}, seed=seed)
    assert score(run) > 0.9
    assert score(control) < score(run) - 0.05


def test_units_and_bounds_barely_matter(seed):
    env = partial(corridor, unit=1e6, offset=5e6, low=200.0, high=260.0)
    data = recording(lambda obs: 230 + 30 * seek((obs - 5e6) / 1e6), env)
    assert score(imitate(data, env, seed=seed), env) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("method", ["match", "gail", "dac"])
def test_the_reward_reaches_neither_training_nor_selection(method):
    def corrupted_reward():
        return TransformReward(corridor(), lambda reward: np.nan if reward > 0.9 else -1e9 * reward)

    data = recording()
    other_rewards = data | {"rewards": -data["rewards"]}
    short = partial(imitate, method=method, steps=3000)
    runs = short(data, corridor), short(other_rewards, corrupted_reward)
    assert policy_bytes(runs[0]) == policy_bytes(runs[1])


@dataclass(frozen=True)
class Contrary(Anchored):
    """Seeks the lowest value, and so unlearns the clone."""

    def learn(self, state, batch, context):
        steps = batch.steps._replace(reward=-batch.steps.reward)
        return super().learn(state, batch._replace(steps=steps), context._replace(lr_scale=1.0))

    def proximal_weight(self, context):
        return 0.0


def test_with_actions_match_never_ends_further_away_than_its_clone(seed):
    method = Match(learner=Contrary(anchor=0, learning_rate=0.01))
    options = {"states_only": False, "steps": STEPS["match"], "seed": seed}
    run = imitate(recording(), method=method, **options)
    clone, *later = (row for row in metrics(run) if "kept" in row)
    assert clone["stage"] == "clone"
    assert max(row["distance"] for row in later) > 1.5 * clone["distance"]
    assert run.distance <= clone["distance"]
    assert score(run) > 0.98


def test_fine_tuning_a_confident_discrete_clone_keeps_the_values_bounded(seed):
    """It is far below the target entropy. A reward of at most about 6 is worth at most 600."""
    env = partial(corridor, discrete=True)
    run = imitate(recording(seek_discretely, env), env, states_only=False, steps=16_000, seed=seed)
    assert max(abs(row["value"]) for row in metrics(run) if "value" in row) < 600


def test_a_policy_is_saved_even_if_there_is_no_time_for_any_stage(monkeypatch):
    monkeypatch.setattr("sojourn.training.run.Run.has_time", lambda *_: False)
    assert imitate(recording(), steps=300).policy([0.0, 7.0]).shape == (1,)


def test_with_no_budget_it_stops_when_the_distance_stops_falling(seed):
    run = imitate(recording(), steps=None, seed=seed)
    assert score(run) > 0.95
    assert 40_000 <= run.steps < 1_000_000


def test_without_a_simulator_it_clones_within_the_demonstrated_range(seed):
    run = sojourn.imitate(recording(), steps=1000, seed=seed, quiet=True)
    assert score(run) > 0.98
    assert run.mean_return is None
    assert any("Inferred from the data" in note for note in run.notes)
    assert -1e-6 <= run.policy([1e3, 7])[0] <= 1


def test_one_short_demonstration_is_enough_to_clone(seed):
    run = sojourn.imitate(recording(episodes=1), steps=500, seed=seed, quiet=True)
    assert any("batch of 128 exceeds" in note for note in run.notes)
    assert abs(run.policy([0.5, 7])[0]) < 0.1


def test_the_task_sets_the_discrete_actions_even_if_some_are_never_demonstrated():
    env = partial(corridor, discrete=True)
    policy = imitate(recording(lambda _: 6, env), env, "bc").policy
    assert (policy.spaces.actions.size, policy([0, 7])) == (3, 6)


def test_dict_observations_work_from_recording_to_policy(seed):
    data = recording(lambda obs: seek(obs["x"]), Nested)
    assert data["observations/extra/image"].dtype == np.uint8
    assert score(imitate(data, Nested, seed=seed), Nested) > 0.9
    with pytest.raises(sojourn.InputError, match="lacks 'x'"):
        imitate(
            {key: value for key, value in data.items() if not key.endswith("/x")}, Nested, seed=seed
        )


def test_a_method_can_be_composed_from_parts(seed):
    method = Adversarial(TD3(gamma=0.95, hidden=(64, 64), noise=0.3), Discriminator("ss"))
    assert score(imitate(recording(), method=method, steps=10_000, seed=seed)) > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"method": "gail", "states_only": True},
            "gail needs actions.*bco, gaifo, gail-s, i2l, match",
        ),
        ({"method": "match", "env": None}, "Cloning needs actions.*pass --env"),
        ({"method": "gail", "env": None}, "needs a simulator"),
        ({"method": "ppo"}, "Unknown method for imitate"),
        ({"env": "Pendulum-v1"}, r"shape \(2,\), but the task's have shape \(3,\)"),
        ({"method": "bc", "env": partial(corridor, discrete=True)}, "action at episode 0, step 0"),
        ({"env": partial(corridor, high=np.inf)}, "--action-bounds"),
        ({"select": "reward"}, "Unknown select"),
        ({"select": "return", "env": None, "states_only": False}, "needs --env"),
        ({"steps": 0}, "steps must be"),
        ({"seconds": -1}, "seconds must be"),
    ],
)
def test_refusals_come_before_a_run_starts(options, message):
    with pytest.raises(sojourn.InputError, match=message):
        imitate(recording(), **options)
    assert not Path("runs").exists()


def test_actions_far_smaller_than_their_bounds_are_cloned_as_well(seed):
    run = sojourn.imitate(
        recording(), action_bounds=(-900, 3000), steps=1000, seed=seed, quiet=True
    )
    assert score(lambda obs: run.policy(obs).clip(-1, 1)) > 0.98


@pytest.mark.slow
def test_tuple_observations_and_double_precision_mode_work():
    data = recording(lambda obs: int(obs[0] < 17), "Blackjack-v1", episodes=200)
    with jax.enable_x64():
        for env in (None, "Blackjack-v1"):
            policy = imitate(
                data, env, steps=1000, states_only=False, settings={"cloning.updates": 1000}
            ).policy
            assert [policy((total, 10, 0)) for total in (13, 20)] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("near_floor", "clones"), [(-1, 3), (10, 1)])
def test_cloning_is_tried_again_unless_little_is_left_to_gain(near_floor, clones, monkeypatch):
    monkeypatch.setattr("sojourn.algorithms.imitation.matching.NEAR_FLOOR", near_floor)
    run = imitate(recording(), states_only=False, steps=1, settings={"cloning.updates": 200})
    assert sum(row["stage"] == "clone" and "kept" in row for row in metrics(run)) == clones


@pytest.mark.slow
def test_a_time_budget_ends_early_once_the_policy_can_get_no_closer(monkeypatch):
    """The actor cannot learn, so no evaluation improves on the clone, on any machine."""
    monkeypatch.setattr("sojourn.algorithms.imitation.matching.WARM_START_PATIENCE", 0)
    monkeypatch.setattr("sojourn.training.early_stopping.PATIENCE_ROUNDS", 10)
    settings = {"cloning.updates": 1000, "learner.learning_rate": 0}
    run = imitate(recording(), states_only=False, steps=None, seconds=3600, settings=settings)
    assert 0 < run.steps < 100_000
    assert score(run) > 0.95


@pytest.mark.parametrize("select", ["return", "success"])
def test_selection_can_go_by_the_tasks_own_score(select, seed):
    """The demonstrations leave the corridor, so imitating them spoils the policy that is given."""
    good = sojourn.imitate(recording(), steps=1000, seed=seed, quiet=True)
    options = {"method": "bc", "init": good, "steps": 3000, "seed": seed}
    assert score(imitate(recording(leave), Flagged, **options)) < 0.5
    run = imitate(recording(leave), Flagged, select=select, **options)
    assert score(run) > 0.95
    assert run.distance > 1


class Flagged(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(corridor())

    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        return obs, *outcome, {"is_success": abs(obs[0] - 0.5) < 0.1}


@pytest.mark.slow
def test_selecting_by_success_needs_a_task_that_reports_it():
    with pytest.raises(sojourn.InputError, match="is_success"):
        imitate(recording(), "tests.toys:corridor", "bc", select="success", steps=100)
