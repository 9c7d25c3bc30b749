import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import sojourn
from sojourn.maths.moments import Scaler
from sojourn.mdp.spaces import Columns
from sojourn.mdp.step import Step
from sojourn.networks.actor import Actor
from sojourn.networks.policy import Policy
from sojourn.networks.policy_file import POLICY_FILE
from sojourn.simulators.rollouts import mean_return
from sojourn.training import checkpoint, early_stopping
from sojourn.training.averaging import PolicyAverage
from sojourn.training.budget import Budget
from sojourn.training.checkpoint import read_checkpoint
from sojourn.training.evaluator import MAX_BATCHES, Evaluator
from sojourn.training.folder import POLICY, RunFolder
from sojourn.training.interrupts import Interrupts
from sojourn.training.monitor import Monitor
from sojourn.training.run import start_run
from tests.breaking import OFF_POLICY
from tests.toys import Corridor, corridor, metrics, policy_bytes, task_of


def train(env=corridor, **options):
    return sojourn.train(env, **{"method": "ppo", "steps": 4096, "quiet": True} | options)


def test_a_run_folder_tells_what_happened():
    run = train(out="run")
    record = json.loads(Path("run/run.json").read_text())
    assert (record["status"], record["result"]["steps"], record["settings"]["epochs"]) == (
        "finished",
        4096,
        10,
    )
    assert {"kl", "steps_per_second", "return", "training_return"} <= set().union(*metrics(run))
    (stage,) = read_checkpoint(Path("run/checkpoint.safetensors"))["done"]
    assert stage["outcome"]["learner.inner.actor.opt_state.count"] == 2 * 10 * 8
    assert len(list(run.path.glob("[!.]*"))) == 7


def test_an_existing_run_is_never_overwritten():
    Path("empty").mkdir()
    before = policy_bytes(run := train(out="empty"))
    with pytest.raises(sojourn.InputError, match="never overwritten"):
        train(out="empty", seed=1)
    assert policy_bytes(run) == before
    assert train().path != train().path


def test_a_seed_determines_the_policy_and_leaves_global_randomness_alone():
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    first, second, other = (policy_bytes(train(seed=seed)) for seed in (1, 1, 2))
    assert first == second != other
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)  # noqa: NPY002


def test_evaluations_do_not_disturb_training(monkeypatch):
    def final_state():
        path = train(method="sac", steps=4500, settings=OFF_POLICY).path / "checkpoint.safetensors"
        return read_checkpoint(path)["done"][0]["outcome"]

    with_evaluations = final_state()
    monkeypatch.setattr(early_stopping, "MIN_EVALUATION_INTERVAL", 10**9)
    np.testing.assert_equal(final_state(), with_evaluations)


def test_a_spent_time_budget_still_leaves_a_policy():
    run = train(steps=None, seconds=0.01)
    assert run.steps == 2048
    assert run.policy([0, 7]).shape == (1,)


def test_divergence_stops_the_run_and_keeps_the_last_good_policy():
    class Decaying(Corridor):
        age = 0

        def step(self, action):
            self.age += 1
            obs, reward, *rest = super().step(action)
            return obs, reward if self.age < 700 else np.nan, *rest

    with pytest.raises(sojourn.TrainingError, match="NaN as its reward at step"):
        train(lambda: TimeLimit(Decaying(), 30), steps=50_000, out="run")
    assert np.isfinite(sojourn.load_policy("run")([0, 7])).all()
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"


def test_values_beyond_the_rewards_reach_are_warned_of_once():
    options = {"quiet": True, "callback": None, "columns": Columns(), "saves_policy": True}
    with start_run(
        {"seed": 0}, Budget(), RunFolder.create("run", ""), Interrupts(), **options
    ) as run:
        monitor = Monitor(run, "train", "steps", ())
        for value in (90, 1e6, 1e7):
            monitor.check({"value": value, "value_limit": 100})
            assert len(run.notes) == (value > 100)


def pushing(task, push):
    """A policy that always pushes the same way."""
    actor = Actor.create(np.random.default_rng(0), task.spaces, (), "relu")
    network = actor.network.rescaled(np.float32(push), np.float32(0))
    return Policy(Scaler(0, 1), replace(actor, network=network))


def test_the_best_policy_survives_a_collapse_and_is_scored_on_fresh_starts():
    task = task_of(corridor)
    evaluator = Evaluator(
        task.open(4), lambda episodes: -mean_return(episodes), "loss", 0, margin=0.02
    )
    poor, good, barely_better, collapsed = (pushing(task, push) for push in (-0.1, 0.1, 0.101, -1))
    for candidate in (poor, good, barely_better, collapsed):
        evaluator.consider(candidate, np.inf)
    assert evaluator.best is good
    batches = [evaluator.run_episodes(good, batch, np.inf) for batch in range(MAX_BATCHES + 1)]
    assert len({episode.steps.obs[0, 0] for batch in batches for episode in batch}) == 4 * (
        MAX_BATCHES + 1
    )


@pytest.mark.parametrize(
    ("loss", "has_budget", "patiences"),
    [(0.4, True, 1), (0.6, True, 4), (1.5, True, 16), (0.6, False, 1), (1.5, False, 4)],
)
def test_a_run_that_is_further_from_the_floor_waits_longer_to_stop(loss, has_budget, patiences):
    evaluator = Evaluator(None, None, "distance", 0, floor_loss=0.5)
    evaluator.best_losses = [loss]
    schedule = early_stopping.EvaluationSchedule(
        evaluator, 1, 0, patience=1000, has_budget=has_budget
    )
    for steps in (1000 * patiences - 1, 1000 * patiences):
        schedule.record(steps)
        assert schedule.should_stop == (steps == 1000 * patiences)


def test_a_steady_policy_beats_one_that_fails_only_in_a_late_batch():
    task, losses = (
        task_of(corridor),
        iter([1.0] * (MAX_BATCHES - 1) + [5.0] + [1.0] * MAX_BATCHES),
    )
    evaluator = Evaluator(task.open(4), lambda _: next(losses), "loss", 0, margin=0.02)
    erratic, steady = (pushing(task, 0) for _ in range(2))
    evaluator.consider(erratic, np.inf)
    evaluator.consider(steady, np.inf)
    assert evaluator.best is steady


def race(*losses):
    """Which of the candidates is kept after each, and the batches that each evaluation ran.

    A candidate is given as the losses of its batches.
    """
    task, tables = task_of(corridor), {}
    evaluator = Evaluator(task.open(4), lambda batch: batch[0].success, "loss", 0)
    (episode,) = evaluator.run_episodes(pushing(task, 0), 0, np.inf)[:1]
    evaluator.solved_loss = 0.1
    evaluator.run_episodes = lambda policy, k, _: [episode._replace(success=tables[policy][k])]
    kept, batches = [], []
    for table in losses:
        tables[candidate := object()] = table
        evaluator.consider(candidate, np.inf, race=True)
        kept.append(list(tables).index(evaluator.best))
        batches.append(evaluator.evaluation_steps // len(episode.steps.obs))
    return kept, batches


def test_steady_improvement_costs_one_batch_an_evaluation():
    assert race([5] * 5, [4] * 5, [3] * 5) == ([0, 1, 2], [1, 1, 1])


def test_a_lucky_first_batch_is_exposed_by_the_next_challenger():
    assert race([1, 9, 9, 9, 9], [2] * 5)[0] == [0, 1]


def test_a_best_that_has_survived_is_not_replaced_by_one_lucky_batch():
    assert race([2] * 5, [3] * 5, [1, 9, 9, 9, 9])[0] == [0, 0, 0]


def test_a_loss_that_would_end_the_run_must_hold_over_every_batch():
    assert race([0] * 5)[1] == [MAX_BATCHES]


def test_evaluations_take_a_small_share_of_the_simulators_steps():
    class Counted(Corridor):
        steps = 0

        def step(self, action):
            Counted.steps += 1
            return super().step(action)

    run = train(lambda: TimeLimit(Counted(), 30), steps=60_000, simulator="gymnasium")
    assert sum("kept" in row for row in metrics(run)) >= 3
    assert Counted.steps < 1.17 * run.steps


def test_a_fixed_evaluation_interval_is_kept_and_leaves_the_training_as_it_was():
    settings = {"hidden": 8, "horizon": 25, "warmup": 200}
    options = {"method": "td3", "steps": 2000, "quiet": True}
    usual = sojourn.train(corridor, settings=settings, **options)
    dense = sojourn.train(corridor, settings=settings | {"evaluation_interval": 400}, **options)
    assert [row["steps"] for row in metrics(dense) if "kept" in row] == [400, 800, 1200, 1600, 2000]
    last = [[row for row in metrics(run) if "value" in row][-1] for run in (usual, dense)]
    assert last[0]["training_return"] == last[1]["training_return"]


def test_the_average_of_policies_removes_noise_and_follows_a_change():
    task, average = task_of(corridor), PolicyAverage(rate=0.001)
    for push in [0.9, -0.1] * 50:
        average.add(pushing(task, push), 100)
    assert average.policy.actor.network.biases[-1] == pytest.approx(0.4, abs=0.05)
    for _ in range(50):
        average.add(pushing(task, -1), 100)
    assert average.policy.actor.network.biases[-1] == pytest.approx(-1, abs=0.02)


def test_the_folder_and_the_policy_file_agree_on_its_name():
    assert POLICY_FILE.name == POLICY


def test_early_stopping_waits_as_long_again_as_the_last_improvement_took():
    errors = {100: 1.0, 200: 0.5, 300: 0.51, 400: 0.6}
    stopping = early_stopping.EarlyStopping(errors.get, patience=50)
    for updates in errors:  # the count stands in for the state
        stopping.check(updates, updates)
        assert stopping.should_stop == (updates == 400)
    assert stopping.kept_state == 300


@pytest.mark.parametrize(("last_error", "kept"), [(0.14, 200), (0.16, 100)])
def test_early_stopping_goes_back_only_for_a_rise_that_is_large_beside_the_initial_error(
    last_error, kept
):
    errors = {100: 0.1, 200: last_error}
    stopping = early_stopping.EarlyStopping(errors.get, patience=50, initial_error=1.0)
    for updates in errors:
        stopping.check(updates, updates)
    assert stopping.kept_state == kept


def test_a_buffer_of_format_2_gets_the_present_names_and_a_team_s_header_keeps_its_own(monkeypatch):
    names = (*Step._fields[:6], "past", "weight", "world", "next_world", "goal_distance")
    saved = {"rows": dict(zip(names, range(11), strict=True)), "header": {"world": 3}}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        checkpoint.write_checkpoint({"done": [], "under_way": saved}, Path("old"))
    migrated = read_checkpoint(Path("old"))["under_way"]
    assert Step(**migrated["rows"]) == tuple(range(11))
    assert migrated["header"] == {"world": 3}
