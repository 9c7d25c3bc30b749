"""Off-policy evaluation, against known returns."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import sojourn
from sojourn import estimation, tabular
from sojourn.cli.main import main
from tests.toys import corridor, leave, recording, seek

GAMMA = 0.95
QUICK = {"dynamics.updates": 800, "dynamics.hidden": (32, 32), "members": 3, "episodes": 60}
GRID, UNIFORM = tabular.gridworld(4, 0.8), np.full((16, 4), 0.25)
evaluate = partial(sojourn.evaluate, gamma=GAMMA)


class NoisyPolicy:
    """A proportional controller towards `aim`, with Gaussian noise."""

    def __init__(self, aim, noise=0.5):
        self.aim, self.noise, self.rng = aim, noise, np.random.default_rng(0)

    def mean(self, obs):
        return np.clip(self.aim - obs[..., :1], -0.4, 0.4)

    def __call__(self, obs):
        return self.mean(obs) + self.noise * self.rng.normal(size=np.shape(obs[..., :1]))

    def log_prob(self, obs, action):
        return norm.logpdf(action, self.mean(obs), self.noise)[:, 0]


def corridor_log(policy):
    """A log of 150 episodes in the corridor, with the actions as sampled, before clipping."""
    obs = np.column_stack([np.linspace(-0.4, 0.4, 150), np.full(150, 7)])
    steps = []
    for _ in range(30):
        next_obs = obs + (action := policy(obs)).clip(-1, 1) * [0.1, 0]
        steps.append((obs, action, 1 - abs(next_obs[:, 0] - 0.5), next_obs))
        obs = next_obs
    fields = (np.concatenate(np.swapaxes(field, 0, 1)) for field in zip(*steps, strict=True))
    keys = "observations", "actions", "rewards", "next_observations"
    return dict(zip(keys, fields, strict=True)) | {"timeouts": np.arange(4500) % 30 == 29}


def true_return(policy, gamma=GAMMA):
    return (corridor_log(policy)["rewards"].reshape(-1, 30) @ gamma ** np.arange(30)).mean()


@pytest.fixture(scope="module")
def log():
    return corridor_log(NoisyPolicy(0.1))


def test_policies_are_ranked_and_one_that_leaves_the_data_gets_no_verdict(log, seed):
    class WithMemory:
        def reset(self):
            self.aim = None

        def __call__(self, obs):
            self.aim = self.aim or obs[0]
            return [self.aim - obs[0]]

    policies = [leave, NoisyPolicy(-0.1, 0), NoisyPolicy(0.35, 0), NoisyPolicy(0.1), WithMemory()]
    result = evaluate(policies, data=log, settings=QUICK, seed=seed)
    verdicts = {each.policy: each.verdict for each in result}
    assert [each.policy for each in result] == [
        "policy 2",
        "policy 3",
        "policy 4",
        "policy 1",
        "leave",
    ]
    assert [verdicts[f"policy {at}"] for at in (2, 3, 1)] == ["better", "cannot tell", "worse"]
    assert (verdicts["leave"], result[-1].coverage < 0.5) == ("cannot tell", True)
    known = [policies[2], policies[3], lambda obs: 0 * obs[:, :1], policies[1]]
    for each, true in zip(
        result, [*map(true_return, known), evaluate(leave, corridor).mean_return], strict=True
    ):
        assert each.low < true < each.high
    assert (result[0].horizon, result[0].method) == (30, "model")
    assert result[0].behaviour == pytest.approx(true_return(NoisyPolicy(0.1)))


@pytest.mark.parametrize(
    ("method", "policy", "options", "settings"),
    [
        ("fqe", NoisyPolicy(0.35, 0).mean, {}, {"values.updates": 2500}),
        ("td", NoisyPolicy(0.3), {"behaviour": NoisyPolicy(0.1)}, {"values.updates": 2500}),
        ("psec-td", NoisyPolicy(0.3), {}, {"values.updates": 2500}),
        ("psec-td", NoisyPolicy(0.3).mean, {}, {"values.updates": 2500}),
        ("psec-td-estimate", NoisyPolicy(0.3), {"gamma": 0.8}, {"values.updates": 2500}),
        ("dualdice", NoisyPolicy(0.3), {"gamma": 0.85}, {"ratio.features": 100}),
    ],
)
def test_each_estimator_finds_most_of_the_gain(method, policy, options, settings, log, seed):
    settings = settings | {"members": 2} | {f"model.{key}": value for key, value in QUICK.items()}
    # Weighting the TD target multiplies the weights' error by the value, so centre the rewards.
    level = 0.55 if method == "psec-td-estimate" else 0
    data = log | {"rewards": log["rewards"] - level}
    result = evaluate(policy, data=data, method=method, settings=settings, seed=seed, **options)
    true = true_return(policy, result.gamma) - level * np.sum(result.gamma ** np.arange(30))
    assert result.estimate == pytest.approx(true, abs=0.4 * (true - result.behaviour))
    assert result.low < true < result.high


@pytest.mark.parametrize("method", ["td", "psec-td"])
def test_linear_values_reach_the_least_squares_ones(method, log, seed):
    fit = partial(estimation.values, NoisyPolicy(0.1), log, 0.8, method=method, seed=seed)
    states = [[-0.3, 7], [0.3, 7]]
    solved = fit(settings={"form": "least-squares"})(states)
    by_sgd = fit(settings={"form": "linear", "values.updates": 3000})(states)
    np.testing.assert_allclose(by_sgd, solved, rtol=0.02)
    # Nearly, x' - 0.1 = 0.9 (x - 0.1) and the reward is 0.5 + x'.
    np.testing.assert_allclose(solved, 3 + np.array([-0.4, 0.2]) * 0.9 / 0.28, rtol=0.05)


def test_least_squares_over_one_hot_features_is_tabular_td():
    steps = tabular.sample(GRID, UNIFORM, 30)
    options = {"features": lambda states: np.eye(16)[states], "settings": {"form": "least-squares"}}
    values = estimation.values(UNIFORM, steps.as_data(), GAMMA, method="td", **options)
    np.testing.assert_allclose(
        values(np.arange(15)), tabular.td(steps, UNIFORM, GAMMA, "td")[:15], atol=0.01
    )


def test_tabular_intervals_cover_the_true_value_and_are_not_too_wide():
    policy = 0.7 * GRID.optimal(GAMMA) + 0.3 * UNIFORM
    true = GRID.values(policy, GAMMA)[0]
    logs = (tabular.sample(GRID, UNIFORM, 20, seed) for seed in range(100))
    result = [evaluate(policy, data=steps.as_data()) for steps in logs]
    assert 88 <= sum(each.low <= true <= each.high for each in result) <= 100
    assert np.median([each.high - each.low for each in result]) < 6 * np.std(
        [each.estimate for each in result]
    )
    assert {each.verdict for each in result} == {"better"}


def test_tables_functions_and_every_method_agree_on_a_tabular_log():
    data, best = tabular.sample(GRID, UNIFORM, 200).as_data(), GRID.optimal(GAMMA).argmax(1)
    table = np.eye(4)[best]
    result = [evaluate(lambda state: best[state], data=data), evaluate(table.tolist(), data=data)]
    result += [
        evaluate(table, data=data, method=m) for m in ("fqe", "dualdice", "psec-td-estimate")
    ]
    result += [evaluate(table, data=data, method="td", behaviour=UNIFORM)]
    np.testing.assert_allclose([each.estimate for each in result], result[0].estimate)
    online = evaluate(table, "sojourn/Gridworld-v0", env_kwargs={"certainty": 0.8}, episodes=300)
    assert result[0].low < online.mean_return < result[0].high


def test_an_action_that_the_log_never_took_gets_no_verdict():
    data = tabular.sample(GRID, np.tile([0.5, 0, 0.5, 0], (16, 1)), 50).as_data()
    result = evaluate(GRID.optimal(GAMMA)[:, ::-1], data=data)
    assert (result.verdict, result.coverage) == ("cannot tell", 0)


def test_a_log_that_hides_the_speed_gets_no_verdict(seed):
    rng = np.random.default_rng(0)
    data = recording(lambda _: rng.uniform(-2, 2, 1), "Pendulum-v1", 20)
    data |= {key: data[key][:, :2] for key in ("observations", "next_observations")}
    result = evaluate(lambda _: [0.0], data=data, settings=QUICK, seed=seed)
    assert (result.verdict, "hide part of the state" in result.reason) == ("cannot tell", True)


def test_the_command_evaluates_a_saved_policy_by_its_columns_on_one_long_episode(log, capsys):
    def write(name, order, rows):
        cells = {"obs_x": log["observations"][rows, 0], "obs_k": np.full(len(rows), 7)}
        cells |= {"action": log["actions"][rows, 0], "reward": log["rewards"][rows]}
        np.savetxt(
            name,
            np.column_stack([cells[k] for k in order]),
            "%.6f",
            ",",
            header=",".join(order),
            comments="",
        )

    rows = np.arange(4500)
    write("one.csv", ("obs_x", "obs_k", "action", "reward"), rows)
    write("other.csv", ("reward", "obs_k", "action", "obs_x"), rows)
    sojourn.imitate("one.csv", steps=300, out="clone", quiet=True)
    answers = []
    for name in ("one.csv", "other.csv"):
        words = ["evaluate", "clone", "--data", name, "--gamma", "0.95", "--json"]
        assert main([*words, "--settings", json.dumps(QUICK)]) == 0
        printed = capsys.readouterr()
        answers.append(json.loads(printed.out) | {"notes": ()})
    assert answers[0] == answers[1]
    assert (answers[0]["horizon"], "cut into 76 pieces" in printed.err) == (59, True)


@pytest.mark.parametrize("discrete", [False, True])
def test_saved_policies_with_their_columns_in_other_orders_get_the_same_estimate(discrete):
    rng = np.random.default_rng(0)
    level, flow = rng.normal(size=(2, 400))
    action = (level > 0).astype(int) if discrete else np.tanh(level)
    frame = pd.DataFrame({"obs_level": 1e9 + level, "obs_flow": flow, "action": action})
    frame = frame.assign(reward=action * level, episode=np.arange(400) // 20)
    runs = [
        sojourn.imitate(each, steps=300, out=f"clone{at}", quiet=True)
        for at, each in enumerate((frame, frame.iloc[:, ::-1]))
    ]
    result = evaluate(runs, data=frame, settings=QUICK | {"dynamics.updates": 300})
    assert [each.estimate for each in result] == pytest.approx([result[0].behaviour] * 2, rel=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "none"}, "has no rewards"),
        ({"data": {"observations": [0, 1], "timeouts": [0, 1]}}, "has no actions"),
        ({"env": corridor}, "Give either --env"),
        (
            {"data": None, "env": corridor, "method": "fqe"},
            "--method is for evaluating from --data",
        ),
        ({"method": "td"}, "td needs --behaviour"),
        ({"method": "dualdice", "gamma": 1}, "gamma below 1"),
        ({"policy": lambda _: [0, 0]}, "returned actions like"),
        ({"policy": UNIFORM}, "its action at"),
        ({"max_episode_steps": 31}, "lasts 31 steps"),
    ],
)
def test_refusals(options, message, log):
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.evaluate(**{"policy": seek, "data": log} | options)
    assert not Path("runs").exists()


def test_distances_between_data_sets_match_known_ones():
    def cloud(shift, seed):
        obs = np.random.default_rng(seed).normal(shift, 1, 4000)
        return {"observations": obs, "next_observations": obs, "timeouts": np.ones(4000)}

    # The pooled deviation is the root of 2. Unit Gaussians 2 apart differ by 0.486 bits.
    assert estimation.wasserstein(cloud(0, 0), cloud(2, 1)) == pytest.approx(2**0.5, abs=0.1)
    assert estimation.wasserstein(cloud(0, 0), cloud(0, 1)) < 0.1
    assert estimation.jensen_shannon(cloud(0, 0), cloud(2, 1)) == pytest.approx(0.486, abs=0.04)
    assert estimation.jensen_shannon(cloud(0, 0), cloud(0, 1)) < 0.01
    right, down = (
        tabular.sample(tabular.gridworld(), np.full(16, a), 50, limit=5).as_data() for a in (0, 2)
    )
    assert estimation.jensen_shannon(right, right) == 0
    assert estimation.jensen_shannon(right, down) == pytest.approx(1)


def test_psec_lowers_the_sampling_error_of_an_on_policy_batch(seed):
    """The reward is the action, whose mean is 0. So the true value is 0, and TD's is all noise."""
    policy, errors = NoisyPolicy(0.0, 0.3), {"td": [], "psec-td": []}
    policy.rng = rng = np.random.default_rng(seed)
    for _ in range(6):
        obs = rng.uniform(-0.01, 0.01, (2400, 1))
        actions = policy(obs)
        data = {"observations": obs, "actions": actions, "rewards": (actions + obs)[:, 0]}
        data |= {"next_observations": obs, "terminals": np.ones(2400, bool)}
        for method, found in errors.items():
            settings = {"form": "least-squares"}
            if method == "psec-td":
                settings["behaviour.updates"] = 100
            options = {"method": method, "settings": settings, "ends": "terminal"}
            found.append(estimation.values(policy, data, **options)([[0.0]])[0] ** 2)
    assert np.mean(errors["psec-td"]) < 0.3 * np.mean(errors["td"])
