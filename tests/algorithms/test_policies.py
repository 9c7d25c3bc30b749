"""Memory, images, several modes and warm starts, through the methods that share them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

import sojourn
from benchmarks.tasks import DoorsExpert, doors
from sojourn.core.settings import prefixed
from sojourn.learners.base import BaseLearner
from sojourn.learners.ppo import FinetunePPO
from tests.toys import (
    NARROW,
    SHORT_ROUNDS,
    Cue,
    Painted,
    Recaller,
    corridor,
    leave,
    metrics,
    recording,
    score,
    seek,
    seek_discretely,
    stand,
)

pytestmark = pytest.mark.usefixtures("coarse_distance")

imitate, train = partial(sojourn.imitate, quiet=True), partial(sojourn.train, quiet=True)
MEMORIES = [{"history": 4}, {"recurrent": True}]


def recall(policy, env=Cue):
    return sojourn.evaluate(policy, env, episodes=300).mean_return


@pytest.mark.parametrize("memory", MEMORIES, ids=str)
@pytest.mark.parametrize(
    ("method", "steps", "settings"), [("ppo", 8000, SHORT_ROUNDS), ("sac", 1500, NARROW)]
)
def test_reinforcement_learns_to_recall_a_cue(method, steps, settings, memory, seed):
    run = train(Cue, method=method, steps=steps, settings=settings, seed=seed, **memory)
    assert recall(run) > 0.85


@pytest.mark.parametrize(
    ("method", "steps", "settings", "memory"),
    [
        ("gail", 8000, SHORT_ROUNDS, MEMORIES[0]),
        ("dac", 3000, NARROW | {"gamma": 0.9}, MEMORIES[1]),
        ("match", 4000, {}, MEMORIES[1]),
    ],
)
def test_imitation_matches_which_past_goes_with_which_step(method, steps, settings, memory, seed):
    data = recording(Recaller(), Cue, 40)
    run = imitate(
        data,
        Cue,
        method=method,
        steps=steps,
        settings=prefixed("learner", **settings),
        states_only=method == "match",
        seed=seed,
        **memory,
    )
    assert recall(run) > 0.85


def test_cloning_recalls_what_a_memoryless_policy_cannot(seed):
    env = partial(Cue, 12)
    clone = partial(imitate, recording(Recaller(), env, 40), method="bc", steps=600, seed=seed)
    assert recall(clone(recurrent=True, settings={"span": 24}), env) > 0.95
    assert recall(clone(history=12), env) > 0.95
    assert recall(clone(history=11), env) < 0.3


def test_cloning_and_reinforcement_learn_from_pixels_where_a_blind_policy_fails(seed):
    data = recording(Painted.expert, Painted, 12)
    assert score(imitate(data, method="bc", steps=300, seed=seed), Painted) > 0.95
    blind = imitate(
        data | {"observations": 0 * data["observations"], "next_observations": None},
        steps=300,
        seed=seed,
    )
    assert score(blind, Painted) < 0.5
    run = train(Painted, method="sac", steps=1200, settings=NARROW | {"batch_size": 32}, seed=seed)
    assert score(run, Painted) > 0.8


def test_matching_works_from_pixels_alone(seed):
    run = imitate(
        recording(Painted.expert, Painted), Painted, states_only=True, steps=2000, seed=seed
    )
    assert score(run, Painted) > 0.8


@pytest.mark.parametrize("head", ["gaussian", "mixture", "implicit", "flow"])
def test_only_multimodal_heads_commit_to_one_way(head, seed):
    run = imitate(
        recording(DoorsExpert(), doors, 100),
        head=head,
        steps=3000,
        seed=seed,
    )
    through = sojourn.evaluate(run, doors).mean_return
    if head == "gaussian":
        assert through < 0.3
    else:
        assert through > 0.9


def test_a_chunk_is_played_out_before_the_policy_looks_again(seed):
    run = imitate(recording(episodes=30), corridor, head="flow", chunk=3, steps=2000, seed=seed)
    assert score(run) > 0.9
    policy, far, there = run.policy, [-0.4, 7], [0.5, 7]
    pushes = [policy(obs)[0] for obs in (far, there, there, there)]
    assert pushes == pytest.approx([1, 1, 1, 0], abs=0.2)
    policy.reset()
    assert policy(far)[0] == pushes[0]


def test_cloning_holds_out_whole_episodes_and_stops_when_it_only_fits_noise():
    rng, episode = np.random.default_rng(0), np.repeat(np.arange(10), 10)
    obs = np.column_stack([rng.normal(size=(100, 8)), 2.0**episode])
    run = imitate({"obs": obs, "action": rng.normal(size=100), "episode": episode})
    assert run.steps < 10_000
    assert any("ends early" in note for note in run.notes)
    # The mean of the last column tells which rows the statistics came from.
    missing = 1023 - 9 * run.policy.scaler.mean[-1]
    assert np.isclose(missing, 2.0 ** np.arange(10), atol=1e-3).any()


def test_the_state_with_the_least_held_out_error_is_the_one_saved(seed):
    rng = np.random.default_rng(0)
    obs, unseen = rng.normal(size=(2, 200, 8))
    data = {"obs": obs, "action": obs[:, 0] + rng.normal(size=200), "episode": np.arange(200) // 10}
    runs = (
        imitate(data, steps=4000, settings={"cloning.holdout": share}, seed=seed)
        for share in (0.2, 0)
    )
    held_out, all_used = (abs(run.policy(unseen)[:, 0] - unseen[:, 0]).mean() for run in runs)
    assert held_out < 0.9 * all_used


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("method", ["ppo", "sac", "bc", "dac"])
def test_a_warm_start_first_acts_as_its_source_did(method, discrete, monkeypatch):
    """The clone knows fewer choices, or a narrower range, than the task has."""
    env = partial(corridor, discrete=discrete)
    data = recording(seek_discretely if discrete else seek, env)
    source = imitate(data, steps=500, history=2, action_bounds=None if discrete else (-0.5, 3))
    states, real = [], BaseLearner.init
    monkeypatch.setattr(
        BaseLearner, "init", lambda *given: states.append(real(*given)) or states[-1]
    )
    job = train if method in ("ppo", "sac") else partial(imitate, data)
    run = job(env, method=method, init=source, steps=1)
    assert metrics(run)[0]["stage"] == "start"
    policy, old = run.policy, source.policy
    policy.actor = replace(
        policy.actor, network=states[0].inner.actor.model.network, encoder=states[0].encoder.model
    )
    for position in np.linspace(0.42, 0.5, 9):
        assert policy([position, 7]) == pytest.approx(old([position, 7]), abs=1e-4)


@pytest.mark.parametrize(
    ("method", "steps", "settings"),
    [
        ("ppo", 24_000, SHORT_ROUNDS),
        ("n-step-sac", 14_000, NARROW | {"gamma": 0.9}),
        ("sac", 14_000, NARROW | {"gamma": 0.9}),
        ("td3", 26_000, NARROW | {"gamma": 0.9}),
    ],
)
def test_fine_tuning_improves_a_policy_and_never_loses_its_skill(method, steps, settings, seed):
    def charged():
        """The proximal term is relative to |Q|, so a pay for nothing would tighten it."""
        return TransformReward(corridor(far=True), lambda reward: reward - 1)

    slow = recording(lambda obs: 0.3 * (0.5 - obs[:1]))
    source = imitate(slow, corridor, method="bc", steps=1000, seed=seed)
    run = train(charged, method=method, init=source, steps=steps, settings=settings, seed=seed)
    first, *later = (row["return"] for row in metrics(run) if "kept" in row)
    assert min(later) > 1.05 * first
    assert score(run) > score(source) + 0.1


class Contrary(FinetunePPO):
    """It learns to earn as little as it can."""

    def compute_targets(self, state, steps):
        return super().compute_targets(state, steps._replace(reward=-steps.reward))


def test_the_policy_that_was_given_survives_a_collapse(seed):
    clone = partial(imitate, env=corridor, method="bc", steps=1000, seed=seed)
    source = clone(recording())
    assert score(clone(recording(stand), init=source)) < 0.5, "it does follow new demonstrations"
    contrary = Contrary(**SHORT_ROUNDS | {"noise": 1.0, "learning_rate": 0.01})
    wrecked = train(corridor, method=contrary, init=source, steps=24_000, seed=seed)
    assert min(row["return"] for row in metrics(wrecked) if "kept" in row) < 15
    assert score(wrecked) > 0.98


def test_init_matches_columns_by_name():
    obs = np.random.default_rng(0).normal(size=(200, 2))
    for name, order in (("first", [0, 1, 2]), ("second", [1, 0, 2])):
        header = ",".join(np.array(["obs_flow", "obs_temp", "action"])[order])
        np.savetxt(name, np.column_stack([obs, obs[:, 0]])[:, order], delimiter=",", header=header)
    tuned = imitate("second", init=imitate("first", steps=800), steps=100).policy
    assert tuned.columns.obs == ("obs_flow", "obs_temp")
    assert tuned([1, -1])[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gail", "head": "flow"}, "flow head can only be cloned"),
        ({"states_only": True, "chunk": 4}, "action chunks can only be cloned"),
        ({"env": None, "discrete": True, "head": "mixture"}, "for continuous actions"),
        ({"head": "diffusion"}, "Unknown head"),
        ({"history": 0}, "history must be"),
        ({"init": "source", "history": 3}, "--history cannot be changed"),
        ({"init": "nowhere"}, "no policy at nowhere"),
        ({"history": 2, "thin": 3}, "need consecutive steps"),
    ],
)
def test_pairings_that_cannot_work_are_refused_before_training(options, message):
    data = {key: array[:: options.get("thin")] for key, array in recording(leave).items()}
    if options.get("init") == "source":
        imitate(data, steps=1, out="source")
    given = {"env": corridor} | {name: options[name] for name in options.keys() - {"thin"}}
    with pytest.raises(sojourn.InputError, match=message):
        imitate(data, **given)
    assert not Path("runs").exists()
