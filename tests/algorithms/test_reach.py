"""`sojourn reach`: hindsight relabelling, the intrinsic rewards and the goal tasks."""

import math
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit

import sojourn
from sojourn.algorithms.goals.intrinsic_rewards import RNDBonus
from sojourn.cli.main import main
from sojourn.core.registry import names
from sojourn.core.settings import prefixed
from sojourn.estimators.features import FeatureSpec
from sojourn.mdp import Batch, Goals, Step
from tests.toys import NARROW, corridor, score, task_of

QUICK = prefixed("learner", **NARROW)


class Plane(gymnasium.Env):
    """A user's own goal environment, whose `compute_reward` does not accept batches.

    It terminates on success if `ends`, and on leaving the square if `cliff`. `needs` names a key
    that `compute_reward` reads from `info`.
    """

    action_space = Box(-1, 1, (2,))

    def __init__(self, ends=False, cliff=False, dense=False, needs=None):
        self.ends, self.cliff, self.dense, self.needs = ends, cliff, dense, needs
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict({key: Box(-np.inf, np.inf, (2,), float) for key in keys})

    def observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-80, 80, (2, 2))
        return self.observe(), {}

    def compute_reward(self, achieved, desired, info):
        distance = math.dist(achieved, desired) + (info[self.needs] if self.needs else 0)
        return -distance if self.dense else 10.0 * (distance < 12)

    def step(self, action):
        self.x = self.x + 15 * action
        reward = self.compute_reward(self.x, self.goal, {self.needs: 0})
        terminated = (self.ends and reward > 0) or (self.cliff and abs(self.x).max() > 100)
        return self.observe(), reward, bool(terminated), False, {"is_success": reward > 0}


def plane(**options):
    return TimeLimit(Plane(**options), 20)


def reach(env=plane, settings=None, **options):
    options = {"steps": 8000, "quiet": True} | options
    return sojourn.reach(env, settings=QUICK | (settings or {}), **options)


@pytest.mark.parametrize("method", names("reach"))
def test_every_method_reaches_its_goals_and_stays(method, seed):
    # With no sparse reward and no terminal goal, a policy is slower to settle there.
    run = reach(method=method, steps=12_000 if method == "her-l2" else 8000, seed=seed)
    assert run.success_rate >= 0.9
    assert sojourn.evaluate(run, plane, episodes=50).success_rate >= 0.85


@pytest.mark.parametrize("method", ["her-l2", "her-mc", "her-gail"])
def test_a_bonus_leads_to_the_goal_with_no_sparse_reward(method, seed):
    run = reach(method=method, settings={"task_reward": 0}, steps=12_000, seed=seed)
    assert run.success_rate >= 0.3


def test_with_no_reward_at_all_the_goal_is_seldom_reached(seed):
    assert reach(settings={"task_reward": 0}, steps=12_000, seed=seed).success_rate < 0.15


def test_the_novelty_bonus_is_higher_in_unvisited_states_whatever_the_goal():
    task, rng, bonus = task_of(plane), np.random.default_rng(0), RNDBonus()
    goals = Goals.of("plane", task.spaces.observations, has_reward=True)

    def steps(centre):
        obs = rng.normal(centre, 0.3, (1, 128, 6)).astype(np.float32)
        goals.desired(obs)[:] = rng.normal(0, 3, (1, 128, 2))
        return Step(obs, None, None, obs, None, None)

    state = bonus.init(goals, FeatureSpec(task.spaces, steps(-1)), rng)
    fit = jax.jit(lambda state, batch: bonus.fit(state, goals, batch, None)[0])
    for _ in range(300):
        state = fit(state, Batch(steps(-1)))
    visited, novel = (np.mean(bonus.reward(state, goals, steps(centre))) for centre in (-1, 1))
    assert novel > 5 * visited > 0


def test_aim_learns_with_the_papers_settings(seed):
    settings = {"preset": "paper", "learner.updates_per_step": 0.5, "bonus.fit_rate": 0.1}
    assert reach(method="aim", settings=settings, seed=seed).success_rate >= 0.7


def test_without_hindsight_the_sparse_reward_is_not_enough(seed):
    assert reach(method="her", settings={"hindsight": 0}, seed=seed).success_rate < 0.8


def test_sac_gets_hindsight_too(seed):
    assert reach(learner="sac", seed=seed).success_rate >= 0.9


def test_failure_is_penalised_where_success_also_terminates(seed):
    assert reach(partial(plane, ends=True, cliff=True), seed=seed).success_rate >= 0.9


def test_aim_goes_round_the_wall_where_the_euclidean_reward_is_stuck(seed):
    """The episodes are short, so that random actions seldom find the way."""
    settings = {"hindsight": 0, "learner.hidden": (64, 64), "learner.batch_size": 64}
    options = {"max_episode_steps": 35, "steps": 60_000, "settings": settings, "seed": seed}
    options |= {"callback": lambda row: row.get("success") == 1, "quiet": True}
    aim, euclidean = (
        sojourn.reach("sojourn/WalledGrid-v0", method=method, **options).success_rate
        for method in ("aim", "her-l2")
    )
    assert (aim, euclidean) == (1, 0)


@pytest.mark.slow
def test_with_no_budget_the_command_stops_once_it_succeeds(capsys):
    assert main(["reach", "--env", "sojourn/TorusGrid-v0", "--out", "run"]) == 0
    printed = capsys.readouterr()
    assert "Method: her" in printed.err
    assert "success 100%" in printed.out
    assert sojourn.resume("run").steps < 50_000


def test_soft_q_learns_from_a_tasks_own_reward_and_resumes_from_an_initial_policy(seed):
    env = partial(corridor, discrete=True)
    options = {"method": "soft-q", "settings": {"gamma": 0.9, "warmup": 500}, "quiet": True}
    run = sojourn.train(env, steps=6000, seed=seed, **options)
    assert score(run, env) > 0.85
    assert score(sojourn.train(env, steps=600, init=run, seed=seed, **options), env) > 0.85


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "lacks `achieved_goal` and `desired_goal` and compute_reward"),
        (partial(plane, dense=True), {}, "not sparse"),
        (partial(plane, needs="effort"), {}, "empty info.*effort"),
        (plane, {"learner": "soft-q"}, "needs discrete actions"),
        (plane, {"learner": "ppo"}, "Unknown learner"),
        ("sojourn/TorusGrid-v0", {"learner": "td3"}, "needs continuous actions"),
    ],
)
def test_what_cannot_be_used_is_refused_before_a_run_starts(env, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.reach(env, out="run", **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "env", ["FetchReach-v4", "gymnasium_robotics:FetchSlide-v4", "PointMaze_UMaze-v3"]
)
def test_the_robotics_tasks_go_by_their_usual_names(env):
    width = 2 if "Maze" in env else 4
    assert sojourn.evaluate(lambda _: np.zeros(width), env, episodes=1).success_rate == 0


def test_a_scripted_gripper_picks_and_places():
    def act(obs):
        grip, block, apart, fingers = np.split(obs["observation"][:11], [3, 6, 9])
        if np.linalg.norm(apart[:2]) > 0.01:
            return np.append(10 * (apart + np.array([0, 0, 0.07])), 1).clip(-1, 1)
        if abs(apart[2]) > 0.012 and fingers.sum() > 0.06:
            return np.append(10 * apart, 1).clip(-1, 1)
        goal = obs["desired_goal"] - block if fingers.sum() < 0.052 else 0 * grip
        return np.append(10 * goal, -1).clip(-1, 1)

    assert sojourn.evaluate(act, "FetchPickAndPlace-v4", episodes=5).success_rate == 1
