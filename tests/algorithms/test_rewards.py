"""`sojourn reward`. A learned reward is tested by training a new policy on it."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformReward

import sojourn
from sojourn import tabular
from sojourn.core.settings import prefixed
from tests.toys import SHORT_ROUNDS, corridor, leave, metrics, policy_bytes, recording, score

pytestmark = pytest.mark.usefixtures("coarse_distance")

learn = partial(sojourn.reward, quiet=True)
SHORT_PPO = prefixed("learner", **SHORT_ROUNDS)
FIT = {"model.updates": 300, "model.segment": 10}


def retrained(reward, env=corridor, steps=16_000, **options):
    ppo = {"method": "ppo", "settings": SHORT_ROUNDS, "quiet": True}
    return sojourn.train(env, reward=reward, steps=steps, **ppo | options)


def joined(parts):
    shared = set.intersection(*map(set, parts))
    return {key: np.concatenate([part[key] for part in parts]) for key in sorted(shared)}


def noisy_episodes(policy, levels):
    """Episodes of an epsilon-greedy version of `policy`, for each epsilon in `levels`."""
    rng = np.random.default_rng(0)

    def with_noise(epsilon):
        return lambda obs: policy(obs) if rng.random() > epsilon else rng.uniform(-1, 1, 1)

    return joined([recording(with_noise(epsilon)) for epsilon in levels])


def suboptimal_episodes():
    """30 episodes that wander around the wrong place, on either side of the goal."""
    rng = np.random.default_rng(0)

    def aiming(aim):
        return lambda obs: np.clip(5 * (aim - obs[:1]) + rng.normal(0, 0.5), -1, 1)

    return joined([recording(aiming(aim), episodes=6) for aim in (-0.3, 0, 0.3, 0.7, 0.8)])


class SetPoint(gymnasium.Env):
    """A level that the action moves, and a set point between -1 and 1."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), float), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.array([0.15 * action[0], 0])
        return self.state, -np.ptp(self.state), False, False, {}


def set_point():
    return TimeLimit(SetPoint(), 40)


def by_true_reward(first, second):
    return bool(first["rewards"].mean() > second["rewards"].mean())


def test_airl_gives_a_reward_of_states_that_transfers_to_another_action_space(seed):
    run = learn(recording(), corridor, steps=40_000, settings=SHORT_PPO, seed=seed)
    assert run.method == "airl"
    distances = [row["distance"] for row in metrics(run) if row["stage"] == "retrain"]
    assert len(distances) == 3
    assert f"Kept number {np.argmin(distances) + 1}" in run.notes[-1]
    other = partial(corridor, discrete=True, goal=-0.5)
    assert score(retrained(run, other, seed=seed), partial(corridor, discrete=True)) > 0.85


def test_airl_rewards_the_error_from_a_set_point_that_it_never_saw(seed):
    data = recording(lambda obs: np.clip(5 * (obs[1:] - obs[:1]), -1, 1), set_point, episodes=8)
    settings = SHORT_PPO | {"candidates": 1}
    reward = learn(data, set_point, steps=15_000, settings=settings, seed=seed).reward
    levels = np.linspace(-2, 2, 41)
    for target in (-1.3, 0, 1.3):
        best = levels[np.argmax(reward([[level, target] for level in levels]))]
        assert best == pytest.approx(target, abs=0.25)


def test_airl_rewards_terminating_only_where_the_expert_does(seed):
    settings = SHORT_PPO | {"candidates": 1}
    reward = learn(recording(leave), corridor, steps=15_000, settings=settings, seed=seed).reward
    right, wrong = reward([[0.95, 7], [-0.95, 7]], terminated=True, gamma=0)
    running = reward([[x, 7] for x in np.linspace(-0.9, 0.7, 17)]).max()
    assert right > running
    assert running > wrong


def test_t_rex_beats_its_episodes_and_the_tasks_reward_plays_no_part(seed):
    data = suboptimal_episodes()
    del data["actions"]
    run = learn(data, settings=FIT | {"model.updates": 900}, seed=seed)
    trained = retrained(run, seed=seed)
    assert score(trained) > 0.9
    best = data["rewards"].reshape(-1, 30).sum(1).max()
    assert sojourn.evaluate(trained, corridor, episodes=40).mean_return > best
    negated = retrained(run, lambda: TransformReward(corridor(), np.negative), seed=seed)
    assert policy_bytes(negated) == policy_bytes(trained)
    assert negated.mean_return == -trained.mean_return


@pytest.mark.parametrize(("sign", "length"), [(1, pytest.approx(10, abs=3)), (-1, 30)])
def test_the_ranking_and_not_the_rewards_sign_makes_terminating_good_or_bad(sign, length, seed):
    data = noisy_episodes(lambda _: np.ones(1), levels=(0.1, 0.5, 0.8))
    lengths = np.diff(np.flatnonzero(data["terminals"] | data["timeouts"]), prepend=-1)
    ranking = {"episode": range(len(lengths)), "rank": sign * lengths}
    trained = retrained(learn(data, ranking=ranking, settings=FIT, seed=seed), seed=seed)
    assert sojourn.evaluate(trained, corridor).mean_length == length


def test_d_rex_beats_a_slow_demonstrator(seed):
    """It starts on either side of the goal, so that the reward falls on both sides."""
    env = partial(corridor, goal=0)

    def steering(limit):
        return lambda obs: np.clip(-10 * obs[:1], -limit, limit)

    settings = FIT | {"cloning.updates": 500, "episodes": 15}
    run = learn(recording(steering(0.1), env), env, method="d-rex", settings=settings, seed=seed)
    slow, found, best = (
        sojourn.evaluate(each, env, episodes=40).mean_return
        for each in (steering(0.1), retrained(run, env, seed=seed), steering(1))
    )
    assert (found - slow) / (best - slow) > 0.5


def test_preferences_from_a_table(seed):
    data = suboptimal_episodes()
    returns = np.add.reduceat(data["rewards"], np.arange(0, 900, 30))
    pairs = np.random.default_rng(0).permuted(np.tile(np.arange(30), (80, 1)), axis=1)[:, :2]
    rows = [f"{a},{b},{a if returns[a] > returns[b] else b}" for a, b in pairs]
    Path("pairs.csv").write_text("\n".join(["first,second,winner", *rows]))
    run = learn(data, comparisons="pairs.csv", settings=FIT | {"model.view": "s"}, seed=seed)
    assert score(retrained(run, seed=seed)) > 0.85


def test_preferences_from_a_function_lose_no_answer_when_stopped(seed):
    asked = []

    def interrupting(first, second):
        if len(asked) == 25 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt
        asked.append(first["observations"].sum())
        return by_true_reward(first, second)

    settings = FIT | SHORT_PPO | {"queries": 60, "turns": 3}
    with pytest.raises(KeyboardInterrupt):
        learn(
            env=corridor,
            comparisons=interrupting,
            settings=settings,
            steps=12_000,
            out="run",
            seed=seed,
        )
    run = sojourn.resume("run", comparisons=interrupting, quiet=True)
    assert len(asked) == 60
    uninterrupted = learn(
        env=corridor, comparisons=by_true_reward, settings=settings, steps=12_000, seed=seed
    )
    assert run.reward.checksum == uninterrupted.reward.checksum
    assert score(retrained(run, seed=seed)) > 0.85


def test_a_function_can_be_asked_about_a_recording_alone(seed):
    def nearer(first, second):
        second_error = abs(second["observations"][:, 0] - 0.5).mean()
        return bool(abs(first["observations"][:, 0] - 0.5).mean() < second_error)

    settings = FIT | {"queries": 60, "turns": 2}
    reward = learn(
        suboptimal_episodes(), comparisons=nearer, states_only=True, settings=settings, seed=seed
    ).reward
    assert np.all(np.diff(reward([[-0.3, 7], [0.1, 7], [0.5, 7]])) > 0)


def test_maxent_solves_frozen_lake_from_states_alone():
    task = tabular.TabularTask.from_env(gymnasium.make("FrozenLake-v1"))
    best = task.optimal(0.99).argmax(1)
    data = recording(lambda state: best[state], "FrozenLake-v1", 50, states_only=True)
    run = learn(data, "FrozenLake-v1")
    assert (run.method, metrics(run)[0]["gap"] < 1e-3) == ("maxent", True)
    relearned = task.with_rewards(lambda s, _, to: run.reward(s, None, to, task.terminal[to]))
    for policy in (relearned.optimal(0.99), run.policy(np.arange(16))):
        assert task.values(policy, 0.99)[0] > 0.95 * task.values(best, 0.99)[0]
    with pytest.raises(sojourn.InputError, match="which this task never does"):
        learn(data, "FrozenLake-v1", env_kwargs={"desc": ["SHFF", "HHFF", "FFFF", "FFFG"]})


def test_maxent_gives_a_reward_that_trains_under_other_dynamics(seed):
    best, grid = tabular.gridworld(4, 0.7).optimal(0.99).argmax(1), "sojourn/Gridworld-v0"
    slippery = {"env_kwargs": {"certainty": 0.7}}
    run = learn(
        recording(lambda state: best[state], grid, 30, **slippery), grid, seed=seed, **slippery
    )
    trained = retrained(run, grid, max_episode_steps=30, seed=seed)
    assert sojourn.evaluate(trained, grid, episodes=1).mean_return == 97


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "airl"}, "needs a simulator"),
        ({"method": "airl", "env": corridor, "states_only": True}, "needs actions"),
        ({"method": "maxent", "env": corridor}, "maxent needs discrete actions"),
        ({"method": "preferences"}, "needs --comparisons"),
        ({"method": "d-rex", "env": corridor, "ranking": "r.csv"}, "no use for --ranking"),
        ({"ranking": "absent.csv"}, "Cannot open"),
        ({"reward": "none"}, "Nothing tells the better episodes"),
        ({"data": None}, "Give DATA"),
    ],
)
def test_refusals_leave_no_run(options, message):
    with pytest.raises(sojourn.InputError, match=message):
        learn(**{"data": recording(episodes=2)} | options, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(("answer", "message"), [(1, "must return"), ("tie", "nothing to learn")])
def test_useless_answers_are_refused(answer, message):
    with pytest.raises(sojourn.InputError, match=message):
        learn(recording(episodes=2), comparisons=lambda *_: answer)
