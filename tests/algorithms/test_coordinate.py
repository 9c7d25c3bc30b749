import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import sojourn
from sojourn.algorithms.multiagent.dm2 import DM2, DM2Learner
from sojourn.algorithms.multiagent.problem import read_expert_obs
from sojourn.cli.main import main
from sojourn.data.samplers import WithBestEpisodes
from sojourn.learners.base import UpdateContext
from sojourn.learners.independent import IndependentLearners
from sojourn.learners.qmix import QMIX
from sojourn.mdp.step import Batch, Step
from sojourn.networks.onnx_file import OnnxPolicy
from sojourn.networks.policy_spec import PolicySpec
from sojourn.simulators.rollouts import StepCollector
from tests.team_toys import Motley, Road, keep_to
from tests.toys import metrics, team_task_of

OPTIMAL_RETURN = (8 + 3 + 8) / 3
"""Of `Motley`: the mean over its agents."""
QUICK = {"learner.envs": 8, "learner.horizon": 32}


def coordinate(env, method=None, steps=6000, settings=None, **options):
    """In this process, since starting a worker for each core would outlast the training."""
    settings, options = QUICK | (settings or {}), {"simulator": "gymnasium"} | options
    return sojourn.coordinate(
        env, method=method, steps=steps, settings=settings, quiet=True, **options
    )


@pytest.fixture(scope="module")
def motley(tmp_path_factory):
    out = tmp_path_factory.mktemp("motley") / "run"
    return coordinate(Motley, steps=12_000, simulator="auto", out=out)


@pytest.mark.unoptimised
def test_heterogeneous_agents_learn(seed):
    """An untrained team earns about half of the optimal return."""
    assert coordinate(Motley, steps=12_000, seed=seed).mean_return > 0.95 * OPTIMAL_RETURN


def test_each_agent_is_deployed_alone(motley):
    assert sojourn.evaluate(motley, Motley).mean_return > 0.95 * OPTIMAL_RETURN
    team, seen = sojourn.load_policy(motley), {"picker": np.float32([1])}
    assert team(seen, {"picker": {"action_mask": [1, 1, 0]}}) == {"picker": 5}
    assert team(seen, {"picker": {"action_mask": [0, 0, 1]}}) == {"picker": 6}
    with pytest.raises(sojourn.InputError, match="picker needs its legal actions"):
        team(seen)
    written = sojourn.export(motley, "team.onnx")
    assert [each.path.name for each in written] == [f"team.{name}.onnx" for name in team]
    picker = OnnxPolicy.read(sojourn.export(motley, "one.onnx", agent="picker").path)
    masks = [[1, 1, 0], [1, 0, 0]]
    assert [picker({"observation": [1], "action_mask": mask}) for mask in masks] == [5, 4]


@pytest.mark.unoptimised
@pytest.mark.parametrize(("method", "settings"), [("mappo", {}), ("qmix", {"learner.reuse": 32})])
def test_centralised_training_learns(method, settings, seed):
    run = coordinate(Motley, method, settings=settings, env_kwargs={"choose": True}, seed=seed)
    assert run.mean_return > 0.95 * OPTIMAL_RETURN


@pytest.mark.slow
def test_a_team_given_to_init_keeps_its_return(motley):
    assert coordinate(Motley, steps=256, init=motley).mean_return > 0.95 * OPTIMAL_RETURN


@pytest.mark.unoptimised
@pytest.mark.parametrize("side", [0, 1])
def test_dm2_settles_on_the_demonstrated_convention(side, seed):
    sojourn.record(keep_to(side), Road, out="demos", states_only=True)
    run = coordinate(Road, demos="demos", steps=8000, seed=seed)
    assert (run.method, run.mean_return) == ("dm2", 8)
    assert run.policy(dict.fromkeys(("ann", "bob"), np.zeros(2))) == {"ann": side, "bob": side}


@pytest.mark.unoptimised
def test_dm2s_published_reward_learns_the_convention_with_no_task_reward(seed):
    sojourn.record(keep_to(1), Road, out="demos", states_only=True)
    settings = {"preset": "paper", "matching.task_reward": 0, "learner.learning_rate": 3e-3}
    settings |= {"matching.updates": 8, "matching.discriminator.batch_size": 64}
    run = coordinate(Road, demos="demos", steps=8000, settings=settings, seed=seed)
    assert run.policy(dict.fromkeys(("ann", "bob"), np.zeros(2))) == {"ann": 1, "bob": 1}
    weights = [row["matching_weight"] for row in metrics(run) if "matching_weight" in row]
    assert weights[-1] == pytest.approx(0.03)


@pytest.mark.unoptimised
def test_self_imitation_finds_a_convention(seed):
    assert coordinate(Road, "dm2-sil", 16_000, seed=seed).mean_return == 8


def rollout(task, seed=0):
    rng, members = np.random.default_rng(seed), task.team_spec.members

    def act(obs, _):
        return rng.integers(2, size=(len(obs), len(members))).astype(np.float32)

    return StepCollector(task.open(4), task.team_spec.actions, seed).collect(act, 16)


def test_self_imitation_keeps_each_agents_best_episodes():
    task = team_task_of(Road)
    sampler, steps = WithBestEpisodes(task.team_spec, (1, 500), kept=1, gamma=1.0), rollout(task)
    reward = np.zeros_like(steps.reward)
    reward[3, 2, 0] = reward[11, 1, 1] = 1
    step_ids = np.arange(64).reshape(16, 4)
    steps.obs[..., 0] = steps.obs[..., 4] = step_ids
    sampler.add(steps._replace(reward=reward))
    target = sampler.sample(np.random.default_rng(0), 1).target.obs
    assert (set(target[..., 0].flat), set(target[..., 4].flat)) == (
        set(step_ids[:8, 2]),
        set(step_ids[8:, 1]),
    )


def test_an_agents_update_is_independent_of_the_other_agents_data():
    task, method, rng = team_task_of(Road), DM2(), np.random.default_rng(0)
    agent = DM2Learner(replace(method.matching, updates=16), replace(method.learner, envs=4))
    states = [agent.init(PolicySpec(spaces), rng) for spaces in task.team_spec.agents]
    (team, state), steps = IndependentLearners.of(agent, task.team_spec, states), rollout(task)
    samples = Step(steps.obs, None, None, None, steps.terminated, steps.terminated)
    batch = Batch(steps, samples, samples._replace(obs=steps.obs[::-1]))
    update = jax.jit(
        lambda state, batch: team.update(state, batch, UpdateContext(jax.random.key(0), 0))[0]
    )

    def with_nan_for_bob(field):
        """Bob's columns are the second half of each."""
        own = np.arange(field.shape[-1]) < field.shape[-1] / 2
        return np.where(own, field, np.nan) if field.ndim == 3 else field

    nan_state = jax.tree.map(
        lambda leaf: leaf * np.nan if leaf.dtype.kind == "f" else leaf, states[1]
    )
    updated = update(
        IndependentLearners.of(agent, task.team_spec, [states[0], nan_state])[1],
        jax.tree.map(with_nan_for_bob, batch),
    )
    ann_states = (
        [np.array(leaf)[0] for leaf in jax.tree.leaves(x)] for x in (updated, update(state, batch))
    )
    np.testing.assert_equal(*ann_states)
    ann, bob = (actor.network.weights[0] for actor in team.actor(updated).actors)
    assert np.isnan(bob).all()
    assert not np.array_equal(ann, agent.actor(states[0]).network.weights[0])


def test_the_qmix_mixer_is_monotonic():
    team_spec, rng = team_task_of(Road).team_spec, np.random.default_rng(0)
    specs = [PolicySpec(spaces, global_state_size=5) for spaces in team_spec.agents]
    values = QMIX().init(team_spec, specs, rng).target
    own, global_state = rng.normal(0, 3, (200, 2)), rng.normal(0, 3, (200, 5))
    gradients = jax.grad(lambda own: values.mix(own, global_state).sum())(own)
    assert gradients.min() >= 0 < gradients.mean()


def test_an_agent_that_has_left_has_no_weight_and_a_time_limit_is_no_termination():
    task = team_task_of(Motley, {"choose": True})
    picker, guest = (task.team_spec.agent_steps(index, rollout(task)) for index in (0, 1))
    assert guest.weight[:9, 0].tolist() == [1, 1, 1, 0, 0, 0, 0, 0, 1]
    assert guest.terminated[:3, 0].tolist() == [False, False, True]
    assert (picker.terminated.any(), np.flatnonzero(picker.truncated[:, 0]).tolist()) == (
        False,
        [7, 15],
    )


@pytest.mark.parametrize("out", ["demos", "demos.npz"])
def test_a_recording_is_keyed_by_agent(motley, out):
    recorded = sojourn.record(motley, Motley, out=out, episodes=3)
    for env in (None, Motley):
        found = sojourn.inspect(out, env)
        assert {name: own.steps for name, own in found.agents.items()} == {
            "picker": 24,
            "guest": 9,
            "steerer": 24,
        }
        assert (found.episodes, found.mean_return) == (3, pytest.approx(recorded.mean_return))
    assert "Agent         guest" in str(found)


def test_every_layout_of_demonstrations_gives_the_same_observations():
    rows = [(name, t // 2, t, side) for t in range(4) for side, name in enumerate(("ann", "bob"))]
    lines = [f"{name} ,{episode},{t},{side}" for name, episode, t, side in rows]
    Path("long.csv").write_text("\n".join(["Agent,episode,obs_0,obs_1", *lines]))
    Path("folder").mkdir()
    for name in ("ann", "bob"):
        own = [line.partition(",")[2] for line in lines if line.startswith(name)]
        Path(f"folder/{name}.csv").write_text("\n".join(["episode,obs_0,obs_1", *own]))
    by_name = {name: f"folder/{name}.csv" for name in ("ann", "bob")}
    for data in ("long.csv", "folder", "folder/*.csv", by_name):
        ann, bob = read_expert_obs(data, team_task_of(Road), {})
        assert (ann.tolist(), bob[:, 1].tolist()) == ([[t, 0] for t in range(4)], [1] * 4)


def test_nested_observations_are_not_read_as_a_team():
    fields = {"observation": np.zeros((3, 2)), "goal": np.ones((3, 2))}
    data = {"observations": fields, "next_observations": fields}
    assert sojourn.inspect(data, episode="none").agents is None


def test_demonstrations_may_lack_the_masks():
    ends = {"timeouts": [False, True]}
    shapes = {"picker": (2, 1), "steerer": (2, 3)}
    data = {name: {"observations": np.ones(shape)} | ends for name, shape in shapes.items()}
    data["guest"] = {"observations": {"observation": [0, 1]}} | ends
    assert sojourn.inspect(data, Motley).steps == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: shutil.rmtree("demos/bob"), "nothing for bob. The agents of Road are ann, bob"),
        (lambda: shutil.copytree("demos/bob", "demos/eve"), "unknown agents eve"),
        (lambda: Path("demos/bob/data/main_data.hdf5").write_text(""), "For bob: .* is empty"),
    ],
)
def test_demonstrations_must_have_each_agent_and_no_other(change, message):
    sojourn.record(keep_to(0), Road, out="demos")
    change()
    with pytest.raises(sojourn.InputError, match=message):
        coordinate(Road, demos="demos")
    assert not Path("runs").exists()


def test_invalid_input_is_refused_with_its_cause(motley, monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxmarl", None)
    plain = {"observations": np.zeros((2, 2)), "timeouts": [0, 1]}
    for call, message in [
        (lambda: coordinate("smax/3m"), r"needs the smax extra"),
        (lambda: coordinate("CartPole-v1"), "not a PettingZoo environment"),
        (lambda: coordinate("mpe2.simple_spread_v4:env"), "take turns"),
        (lambda: coordinate(Road, "dm2"), "dm2 needs demonstrations"),
        (lambda: coordinate(Road, "ippo", demos=plain), "does not use demonstrations"),
        (lambda: coordinate(Road, demos=plain), "not keyed by agent"),
        (lambda: coordinate(Motley, "qmix"), "qmix needs discrete actions"),
        (lambda: sojourn.train(Road), "sojourn coordinate"),
        (lambda: sojourn.train("CartPole-v1", init=motley), "holds a team"),
        (lambda: sojourn.evaluate(motley, Road), "nothing for ann, bob, and unknown agents"),
        (lambda: sojourn.evaluate(lambda _: {"ann": 0}, Road), "actions for ann, bob"),
        (lambda: sojourn.export(motley, "a.onnx", agent="piker"), "Did you mean 'picker'"),
    ]:
        with pytest.raises(sojourn.InputError, match=message):
            call()


def test_a_team_learns_to_win_in_smax(capfd, seed):
    line = f"coordinate --env smax/3m --steps 120000 --seed {seed} --out run --json --quiet"
    assert main(line.split()) == 0
    assert json.loads(capfd.readouterr().out)["success_rate"] > 0.4, "an untrained team never wins"


def test_a_saved_team_of_format_version_4_acts_as_it_always_did():
    team = sojourn.load_policy(Path(__file__).parents[1] / "networks/saved/version4.safetensors")
    seen = {"guest": {"observation": 1, "action_mask": [1, 1]}, "steerer": [1e3, 7, 2]}
    assert team(seen) == {"guest": 1, "steerer": pytest.approx([0.91702], abs=1e-4)}
