"""A run that failed says so in its closing line, its result and its report."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest

import sojourn
from benchmarks.failures import arm
from sojourn.algorithms.sim2real.method import check_grounding
from sojourn.cli.main import main
from sojourn.estimators.demonstration_distance import DemonstrationDistance
from tests.breaking import SMALL_PPO
from tests.toys import corridor, recording

clone = partial(sojourn.imitate, method="bc", steps=300, quiet=True)
train = partial(sojourn.train, method="ppo", settings=SMALL_PPO, steps=128, quiet=True)


def failures(run):
    """The names of the failed checks. It asserts that the summary, result and report agree."""
    failed = [check for check in run.checks if check.passed is False]
    report, closing = (run.path / "report.html").read_text(), str(run).splitlines()
    assert run.failed == bool(failed) == ("the run failed" in closing[0])
    assert run.failed == ("This run failed" in report)
    assert not (run.failed and "No problem found" in report)
    assert all(f"Failed: {check.finding}" in closing for check in failed)
    assert sojourn.resume(run) == run
    return [check.name for check in failed]


def shuffled(data):
    return data | {"actions": np.random.default_rng(0).permutation(data["actions"])}


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"env": corridor}, "the demonstrations' return"),
        ({"env": corridor, "reward": "none"}, "the demonstrations' states"),
        ({}, "the logged actions"),
    ],
)
def test_imitation_is_checked_by_return_or_else_by_distance_or_else_by_actions(options, name):
    data = recording(episodes=20)
    good = clone(data, **options)
    assert (failures(good), [check.name for check in good.checks]) == ([], [name])
    assert failures(clone(shuffled(data), **options)) == [name]


class NeverSucceeds(gymnasium.Wrapper):
    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"is_success": False}


@pytest.mark.parametrize(("bonus", "outcomes"), [(-0.05, [True]), (0.05, [True, None])])
def test_no_success_is_excused_only_by_a_return_as_high_as_the_demonstrations(bonus, outcomes):
    def env():
        return NeverSucceeds(corridor(far=True))

    data = recording(env=env)
    run = clone(data | {"rewards": data["rewards"] + bonus}, env)
    assert [check.passed for check in run.checks] == outcomes


def test_a_higher_return_does_not_verify_a_policy_that_is_little_closer(monkeypatch):
    def distance(self, episodes):
        is_constant = np.ptp(episodes[0].action) == 0
        return 0.99 if is_constant else 0.9

    monkeypatch.setattr(DemonstrationDistance, "__call__", distance)
    run = clone(recording(), corridor, reward="none")
    assert [check.passed for check in run.checks] == [None]


def test_a_low_success_rate_fails_the_run_but_the_exit_status_is_zero(capsys):
    assert main(["reach", "--env", "sojourn/WalledGrid-v0", "--steps", "64", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["failed"], printed["checks"][0]["name"]) == (True, "the task's success flag")


def test_training_is_compared_with_a_constant_policy_and_with_the_initial_one():
    centred = partial(corridor, goal=0.0)
    start = clone(recording(), env=corridor)
    frozen = SMALL_PPO | {"learning_rate": 0}
    assert failures(train(corridor, init=start, settings=frozen)) == ["the starting policy"]
    assert "a policy that does nothing" in failures(train(centred, init=start, settings=frozen))


def test_an_offline_policy_is_compared_with_the_log_in_the_simulator():
    settings = {"verdict.members": 2, "verdict.dynamics.updates": 100}
    learn = partial(sojourn.offline, env=corridor, method="bc", steps=300, settings=settings)
    data = recording(episodes=20)
    assert failures(learn(data, quiet=True)) == []
    assert failures(learn(shuffled(data), quiet=True)) == ["the log's return"]


@pytest.mark.slow
def test_an_inaccurate_surrogate_fails_the_grounding_and_train_reports_that_too():
    rng, real = np.random.default_rng(0), partial(arm, mass=1.6, friction=0.6, delay=2)
    log = recording(lambda _: rng.uniform(-1, 1, 2), real, 8)
    run = sojourn.ground(log, arm, steps=4000, quiet=True)
    assert failures(run) == ["the held-out episodes"]
    assert "cannot tell whether there is a gap" in str(run)
    trained = train(arm, grounding=run.path / "grounding.safetensors")
    assert "the grounding" in failures(trained)
    assert "Nothing was grounded" in str(trained)


@pytest.mark.parametrize(
    ("errors", "passed", "finding"),
    [
        ((4.22, 4.22, 0), False, "Nothing was grounded"),
        ((4.22, 3.5, 0), False, "Little was grounded"),
        ((0.9, 0.6, 0.55), True, "0.9 before and 0.6 after"),
        ((0.17, 0.17, 0.16), True, "within its noise"),
        ((0.08, 0.08, 0), False, "Nothing was grounded"),
        ((0.08, 0.008, 0), True, "The error on held-out episodes is 0.08"),
        ((0.004, 0.3, 0), False, "does harm"),
        ((4.22, 0.9, 0), True, "4.22 before and 0.9 after"),
        ((0.004, 0.004, 0), True, "already matches"),
    ],
)
def test_a_grounding_must_close_its_gap(errors, passed, finding):
    check = check_grounding(*errors, exact=True)
    assert (check.passed, finding in check.finding) == (passed, True)
