"""Offline RL methods, on logs of random actions in small tasks."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import sojourn
from sojourn.algorithms.offline.improve import ANCHOR, CLONE, selection_scores
from sojourn.algorithms.offline.problem import OfflineProblem
from sojourn.cli.main import main
from sojourn.core.registry import names
from sojourn.core.settings import values
from sojourn.data.reader import read_recording
from sojourn.evaluation.ope.dataset import OfflineDataset
from sojourn.evaluation.ope.estimate import ValueEstimate
from sojourn.networks.policy_spec import PolicySpec
from tests.toys import Cue, Painted, configured, corridor, metrics, policy_bytes, recording, score

QUICK = {"hidden": (32, 32), "learning_rate": 4e-3, "batch_size": 64}
QUICK |= {"verdict.members": 2, "verdict.dynamics.updates": 300, "verdict.dynamics.hidden": 32}
MODELS = {"models.members": 2, "models.hidden": (32, 32), "models.updates": 600}
CLONING = {"cloning.updates": 200}
GAN = {"discriminator": (32, 32), "generator_rate": 2e-3}
EXTRA = {
    "improve": CLONING,
    "td3-bc": {"alpha": 25},
    "cql": {"alpha": 0.1},
    "sdm-gan": MODELS | GAN,
    "sdm-wgan": MODELS | GAN | {"alpha": 40},
    "optidice": {"alpha": 0.03},
    "mopo": MODELS | {"models.updates": 1500, "penalty": 0.2},
    "combo": MODELS | {"models.updates": 1500, "alpha": 0.1},
    "wmopo": MODELS | {"pointwise.updates": 200, "rollout_steps": 4000},
}


def random_log(discrete=False, env=corridor, episodes=100):
    rng = np.random.default_rng(0)
    act = (lambda _: rng.integers(4, 7)) if discrete else lambda _: rng.uniform(-0.9, 0.9, 1)
    return recording(act, env, episodes)


def learn(data, method="improve", steps=3000, settings=None, **options):
    settings = QUICK | {"gamma": 0.9} | EXTRA.get(method, {}) | (settings or {})
    return sojourn.offline(
        data, method=method, steps=steps, settings=settings, quiet=True, **options
    )


@pytest.mark.parametrize("method", [name for name in names("offline") if name != "bc"])
def test_every_method_reaches_the_goal_from_a_random_log(method, seed):
    assert score(learn(random_log(), method, seed=seed)) > 0.5


@pytest.mark.parametrize(
    ("method", "unregularised"),
    [("algaedice", {"centred": False}), ("sdm-gan", {"matching": 0, "cloning_kept": 0})],
)
def test_the_regulariser_recovers_an_expert_with_many_noisy_actions(method, unregularised, seed):
    """The reward is noise, so every move along Q's gradient is a mistake."""
    rng = np.random.default_rng(0)
    obs, gains = rng.normal(size=(4001, 4)), rng.normal(0, 0.15, (4, 12))
    actions = obs[:-1] @ gains + rng.normal(0, 0.2, (4000, 12))
    data = {"observations": obs[:-1], "next_observations": obs[1:], "actions": actions.clip(-1, 1)}
    data |= {"rewards": rng.normal(1, 1, 4000), "timeouts": np.arange(4000) % 40 == 39}

    def error(settings):
        policy = learn(data, method, 3000, settings, seed=seed, action_bounds=(-1, 1)).policy
        return np.sqrt(np.mean((policy(obs) - obs @ gains) ** 2))

    assert error({}) < 0.13 < 0.19 < error(unregularised)


@pytest.mark.parametrize(
    ("length", "least", "most"), [(10, 1, 1.5), (500, 9, 12), (50_000, 21, 21)]
)
def test_sdm_gan_samples_the_first_steps_of_long_episodes_more_often(length, least, most):
    times = np.arange(50_000) % length
    data = {"observations": times + 0.5, "next_observations": times + 1.5, "rewards": times + 1.0}
    data |= {"actions": np.sin(times), "timeouts": times == length - 1}
    log = OfflineDataset.of(read_recording(data), None, None, False)
    problem = OfflineProblem.of(log, PolicySpec(log.spaces))
    draws = np.bincount(configured("offline", "sdm-gan", {}).sampled_rows(problem))
    assert draws.min() >= 1
    assert least <= draws[0] / draws[length - 1] <= most


def test_cloning_a_random_log_does_not_reach_the_goal(seed):
    run = sojourn.offline(random_log(), method="bc", steps=500, seed=seed, quiet=True)
    assert score(run) < 0.25


@pytest.mark.parametrize("method", ["improve", "iql", "cql"])
def test_discrete_actions_are_learned(method, seed):
    env = partial(corridor, discrete=True)
    assert score(learn(random_log(discrete=True, env=env), method, seed=seed), env) > 0.8


def test_improve_reports_its_selection_and_a_correct_verdict(capsys, seed):
    np.savez("log.npz", **random_log())
    settings = json.dumps(
        QUICK | CLONING | {"verdict.members": 5, "verdict.dynamics.updates": 1500}
    )
    words = ["offline", "log.npz", "--steps", "6000", "--out", "run", "--settings", settings]
    assert main([*words, "--env", "tests.toys:corridor", "--seed", str(seed)]) == 0
    printed, result = capsys.readouterr(), sojourn.resume("run")
    assert "Method: improve" in printed.err
    assert "Kept" in printed.err
    assert "Against the log: better" in printed.out
    truth = sojourn.evaluate("run", corridor, episodes=100, seed=900, gamma=0.99).mean_return
    assert result.verdict.low < truth < result.verdict.high
    assert result.mean_return > 24


@pytest.mark.slow
def test_a_simulator_changes_nothing_but_the_report():
    data = random_log()
    alone, reported = (
        learn(data, steps=300, env=env) for env in (None, partial(corridor, goal=-1))
    )
    assert policy_bytes(alone) == policy_bytes(reported)
    assert alone.mean_return is None
    assert reported.mean_return is not None


@pytest.mark.parametrize("method", ["improve", "sdm-gan"])
@pytest.mark.slow
def test_the_units_of_rewards_and_observations_do_not_matter(method):
    data = random_log()
    scaled = {key: 1024 * data[key] for key in ("rewards", "observations", "next_observations")}
    plain, other = (learn(each, method, 400).policy for each in (data, data | scaled))
    obs = data["observations"][:200]
    np.testing.assert_allclose(plain(obs), other(1024 * obs), atol=1e-3)


def test_the_generator_is_exported_and_fine_tuned(seed):
    run = learn(random_log(), "sdm-gan", seed=seed)
    obs = np.float32([[x, 7] for x in np.linspace(-1, 1, 9)])
    sojourn.export(run, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: obs})[0]
    np.testing.assert_allclose(exported, run.policy(obs), atol=1e-4)
    tuned = sojourn.train(corridor, method="ppo", init=run, steps=4000, seed=seed, quiet=True)
    returns = [row["return"] for row in metrics(tuned) if "return" in row]
    assert min(returns) > 0.9 * returns[0]


@pytest.mark.parametrize("method", ["improve", "td3-bc"])
def test_fine_tuning_keeps_the_return_when_the_action_bounds_differ(method, seed):
    run = learn(random_log(), method, seed=seed)
    settings = {"hidden": 32, "updates_per_step": 0.25}
    tuned = sojourn.train(
        corridor, method="sac", init=run, steps=2500, settings=settings, seed=seed, quiet=True
    )
    returns = [row["return"] for row in metrics(tuned) if "return" in row]
    assert min(returns) > 0.95 * sojourn.evaluate(run, corridor, episodes=50).mean_return


def test_improve_does_not_end_below_its_initial_policy(seed):
    first = learn(data := random_log(), seed=seed)
    assert score(learn(data, steps=200, init=first, seed=seed)) > score(first) - 0.05


def test_a_shuffled_log_is_improved_on_but_gets_no_verdict(seed):
    data = random_log()
    order = np.random.default_rng(0).permutation(len(data["rewards"]))
    run = learn({key: array[order] for key, array in data.items()}, seed=seed)
    assert score(run) > 0.5
    assert run.verdict is None


@pytest.mark.slow
def test_a_diverging_run_stops_with_its_cause_and_keeps_a_finite_policy():
    settings = {"alpha": 1e4, "layer_norm": False, "tau": 1, "gamma": 0.99, "learning_rate": 1e-3}
    with pytest.raises(sojourn.TrainingError, match=r"diverged.*likely cause"):
        learn(
            random_log(episodes=5), "td3-bc", 20_000, settings, out="run", action_bounds=(-99, 99)
        )
    assert np.isfinite(sojourn.load_policy("run")(np.array([0.0, 7.0]))).all()
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"


def test_unknown_successors_are_never_learned_from():
    times = np.arange(40) % 4
    data = {"observations": times + 0.5, "actions": times / 9, "rewards": times + 1.0}
    log = OfflineDataset.of(read_recording(data | {"timeouts": times == 3}), None, None, False)
    learner = configured("offline", "iql", {"n_step": 3})
    for shape in ({}, {"recurrent": True}):
        sampler = learner.sampler(OfflineProblem.of(log, PolicySpec(log.spaces, **shape)))
        steps = sampler.sample(np.random.default_rng(0), 5).steps
        within = np.cumsum(steps.ended, axis=1) == steps.ended
        assert (steps.next_obs - steps.obs)[within].tolist() == [[1]] * within.sum()


def test_a_policy_with_memory_learns_what_the_state_alone_cannot_tell(seed):
    rng, env = np.random.default_rng(0), partial(Cue, length=3)
    data = recording(lambda _: rng.uniform(-1, 1, 1), env, 400)
    returns = [
        sojourn.evaluate(learn(data, steps=2500, seed=seed, **shape), env, episodes=100).mean_return
        for shape in ({}, {"history": 3})
    ]
    assert returns[0] < 0.3 < 0.7 < returns[1]


def test_images_are_learned_from_and_get_no_verdict(seed):
    env = Painted
    run = learn(random_log(env=env, episodes=40), steps=800, settings={"batch_size": 32}, seed=seed)
    assert score(run, env) > 0.4
    assert run.verdict is None
    assert any("no verdict" in note for note in run.notes)


def test_a_tabular_log_is_improved_on_and_evaluated_from_counts(seed):
    rng, env = np.random.default_rng(0), partial(gymnasium.make, "FrozenLake-v1", is_slippery=False)
    sojourn.record(lambda _: rng.integers(4), env, out="log", episodes=600)
    run = learn("log", seed=seed)
    assert sojourn.evaluate(run, env).mean_return == 1
    assert (run.verdict.method, run.verdict.verdict) == ("psec-td", "better")


def test_selection_does_not_favour_a_poor_clone_for_its_narrow_interval():
    def best(**figures):
        names = {"clone": CLONE, "anchor": ANCHOR}
        estimates = {names.get(name, name): ValueEstimate(*each) for name, each in figures.items()}
        scores = selection_scores(estimates, ANCHOR)
        return max(scores, key=scores.get)

    clone = 130, 50, 50, 0.9
    assert best(clone=clone, anchor=(160, 120, 120, 0.78)) == ANCHOR
    assert best(clone=clone, anchor=(120, 10, 10, 0.9)) == CLONE
    assert best(anchor=(160, 20, 20, 0.9), improved=(170, 60, 60, 0.9)) == ANCHOR
    assert best(anchor=(160, 20, 20, 0.9), improved=(170, 30, 30, 0.9)) == "improved"
    assert best(anchor=(160, 20, 20, 0.9), improved=(900, 20, 20, 0.7)) == ANCHOR


def test_explicit_settings_override_the_paper_preset():
    settings = values(configured("offline", "sdm-gan", {"preset": "paper", "copies": 10}))
    assert (settings["batch_size"], settings["hidden"], settings["copies"]) == (512, (400, 300), 10)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"rewards": None}, {}, "no rewards.*sojourn imitate"),
        ({"actions": None}, {}, "no actions"),
        ({"rewards": 0}, {}, "Every reward"),
        ({"actions": 0}, {"method": "td3-bc", "discrete": 3}, "continuous actions.*iql"),
        ({}, {"method": "mopo", "history": 2}, "cannot train a policy with memory"),
        ({}, {"env": "Pendulum-v1"}, "does not fit"),
        ({}, {"method": "gail"}, "Unknown method for offline"),
    ],
)
def test_unusable_inputs_are_refused_before_a_run_starts(change, options, message):
    data = random_log(episodes=3)
    data |= {key: None if by is None else by * data[key] for key, by in change.items()}
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.offline({k: v for k, v in data.items() if v is not None}, out="run", **options)
    assert not Path("run").exists()
