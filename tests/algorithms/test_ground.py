import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit

import sojourn
from sojourn.cli.main import main
from sojourn.core.settings import prefixed
from sojourn.estimators.grounding import read_grounding
from sojourn.grounding import Grounded
from tests.toys import recording, task_of

POLE = "InvertedPendulum-v5"
SHORT_ROUNDS = {"horizon": 16, "batch_size": 128, "learning_rate": 3e-3}
SLIDER = """<mujoco><option timestep="0.02" gravity="0 0 0"/><worldbody>
<body name="sled"><joint name="rail" type="slide" axis="1 0 0" damping="2" stiffness="20"/>
<geom size="0.1" mass="1" contype="0" conaffinity="0"/></body>
<body name="idler" pos="0 1 0"><joint name="bearing" damping="1"/>
<geom size="0.1" mass="1" contype="0" conaffinity="0"/></body></worldbody>
<actuator><motor name="drive" joint="rail" gear="10" ctrlrange="-1 1"/></actuator></mujoco>"""


class Barge(gymnasium.Env):
    """A black box. The action moves it along a canal, and nothing controls its sideways drift."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, power=1.0, current=0.0, drift=0.02, choices=None):
        self.power, self.current, self.drift, self.choices = power, current, drift, choices
        self.action_space = Discrete(3, start=4) if choices else Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.position, {}

    def step(self, action):
        push = self.choices[action - 4] if self.choices else action[0] / 2 - 1
        velocity = np.array([0.3 * (self.power * push + self.current), self.drift])
        self.position = self.position + velocity
        return self.position, -abs(self.position[0]), False, False, {}


def barge(**options):
    return TimeLimit(Barge(**options), 20)


def noisy_log(env, episodes=30, **options):
    space, rng = env().action_space, np.random.default_rng(0)

    def act(obs):
        if isinstance(space, Discrete):
            return int(rng.integers(4, 7))
        return np.clip(2 - 0.5 * obs[:1] + rng.normal(0, 1, 1), 0, 4)

    return recording(act, env, episodes, **options)


def ground(log, env=barge, **options):
    return sojourn.ground(log, env, **{"steps": 8000, "quiet": True} | options)


def one_step_error(env, real):
    """The mean absolute difference in position after one step, over random starts and actions."""
    errors = []
    for seed in range(100):
        env.action_space.seed(seed)
        action = env.action_space.sample()
        env.reset(seed=seed), real.reset(seed=seed)
        errors.append(abs(env.step(action)[0] - real.step(action)[0])[0])
    return np.mean(errors)


def pole_log(dynamics, noise=0.0, env=POLE, **options):
    rng = np.random.default_rng(0)

    def noisy_controller(obs):
        return rng.uniform(-1, 1, 1) + (
            obs @ [0.3, 8, 0.6, 1] if "env_kwargs" not in options else 0
        )

    limits = {"episodes": 8, "max_episode_steps": 60, "dynamics": dynamics}
    sojourn.record(noisy_controller, env, out="real.npz", **limits, **options)
    log = dict(np.load("real.npz"))
    errors = noise * log["observations"].std(0) * rng.normal(size=(len(log["actions"]) + 1, 4))
    log["observations"] += errors[:-1]
    log["next_observations"] += errors[1:]
    return log


WEAK_MOTOR = partial(barge, power=0.5, current=0.3)


@pytest.mark.parametrize(
    ("method", "options", "share_left"),
    [
        (None, {}, 0.15),
        ("gat", {}, 0.2),
        ("rgat", {"settings": {f"learner.{k}": v for k, v in SHORT_ROUNDS.items()}}, 0.4),
        (
            "garat",
            {
                "steps": 24_000,
                "settings": {f"game.learner.{k}": v for k, v in SHORT_ROUNDS.items()},
            },
            0.3,
        ),
    ],
)
def test_an_action_transformer_closes_the_gap_of_a_black_box(method, options, share_left, seed):
    run = ground(noisy_log(WEAK_MOTOR), method=method, seed=seed, **options)
    before = one_step_error(barge(), WEAK_MOTOR())
    assert one_step_error(Grounded(barge(), run), WEAK_MOTOR()) < share_left * before
    assert run.error_after < share_left * run.error_before
    assert not any("No permitted action" in note for note in run.notes)
    assert not (run.path / "policy.safetensors").exists()


def test_garat_matches_a_system_that_keeps_falling(seed):
    """Every logged episode terminates, but the transformer must not be paid to end them."""
    heavy, rng = {"mass.pole": 20}, np.random.default_rng(seed)
    log = recording(lambda obs: rng.uniform(-2, 2, 1), POLE, 150, dynamics=heavy)
    assert log["terminals"].sum() == 150
    settings = prefixed("game.learner", **SHORT_ROUNDS)
    run = ground(log, POLE, method="garat", settings=settings, steps=40_000, seed=seed)
    assert run.error_after < 0.15 * run.error_before


def test_rgat_learns_a_permutation_of_discrete_actions(seed):
    sim, real = (partial(barge, choices=each) for each in [(-1, 0, 1), (1, 0, -1)])
    settings = {f"learner.{k}": v for k, v in SHORT_ROUNDS.items()}
    run = ground(noisy_log(real), sim, method="rgat", settings=settings, steps=12_000, seed=seed)
    assert one_step_error(Grounded(sim(), run), real()) < 0.2 * one_step_error(sim(), real())


def test_a_black_box_with_no_gap_is_not_changed(seed):
    run = ground(noisy_log(barge), seed=seed)
    assert repr(run.grounding) == "Grounding(no change)"
    assert (run.failed, "already matches" in run.checks[0].finding) == (False, True)


@pytest.mark.parametrize(
    ("real", "cause"), [({"current": 1.5}, "beyond the bounds"), ({"drift": 0.1}, "do not control")]
)
def test_a_gap_that_no_action_closes_is_reported(real, cause, seed):
    notes = ground(noisy_log(partial(barge, **real)), seed=seed).notes
    assert any("No permitted action can close" in note and cause in note for note in notes)


@pytest.mark.unoptimised
def test_fit_recovers_parameters_from_a_noisy_log_and_flags_the_unidentifiable(seed):
    log = pole_log({"mass.pole": 2, "motor": 0.7, "delay": 1}, noise=0.01)
    run = sojourn.ground(log, POLE, method="fit", seed=seed, quiet=True)
    found = {name: each["estimate"] for name, each in run.parameters.items()}
    true = dict.fromkeys(found, 1) | {"mass.pole": 2, "motor.slide": 0.7}
    assert found == pytest.approx(true, rel=0.05)
    assert all(each["low"] <= true[name] <= each["high"] for name, each in run.parameters.items())
    # Doubling the masses, damping and motor gives the same motion, so only ratios are known.
    assert not run.parameters["mass.pole"]["determined"]
    assert run.parameters["gravity"]["determined"]
    assert run.error_after < run.error_before / 5


def test_fit_does_not_explain_a_far_heavier_pole_by_a_delay(seed):
    """The log is of a policy for the usual pole, failing to hold one 50 times as heavy."""
    log = Path(__file__).parent / "saved" / "heavy_pole.npz"
    run = ground(log, POLE, method="fit", steps=None, seed=seed)
    assert run.parameters["delay"]["estimate"] == 0


def test_a_noisy_log_of_the_same_system_changes_nothing(seed):
    run = sojourn.ground(pole_log({}, noise=0.01), POLE, steps=100_000, seed=seed, quiet=True)
    assert repr(run.grounding) == "Grounding(no change)"
    assert not any("No permitted action" in note for note in run.notes)


def test_the_command_fits_a_custom_xml_model_and_the_grounding_reproduces_it(capsys):
    (xml := Path("sled.xml").absolute()).write_text(SLIDER)
    own = {"xml_file": str(xml), "frame_skip": 2}
    pole_log({"mass.sled": 3, "delay": 2}, env_kwargs=own)
    sim = ["--env", POLE, "--env-kwargs", json.dumps(own), "--max-episode-steps", "60"]
    assert main(["ground", "real.npz", *sim, "--out", "grounded", "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["error_after"] < 0.001 < result["error_before"]
    assert result["parameters"]["mass.sled"]["determined"]
    assert repr(read_grounding("grounded")) == "Grounding(mass.sled=3, delay=2)"

    real = task_of(POLE, own, dynamics={"mass.sled": 3, "delay": 2}).open(1)
    grounded, wrapped = task_of(POLE, own), Grounded(gymnasium.make(POLE, **own), "grounded")
    grounded = read_grounding("grounded").applied_to(grounded).open(1)
    real.reset(0), grounded.reset(0), wrapped.reset(seed=0)
    for action in np.linspace(-1, 1, 6, dtype="f4")[:, None, None]:
        expected = pytest.approx(real.step(action).obs[0], abs=1e-4)
        assert grounded.step(action).obs[0] == expected
        assert wrapped.step(action[0])[0] == expected

    assert main(["train", "--env", POLE, "--grounding", "grounded"]) == 2
    assert main(["train", *sim, "--dynamics", "motor=2", "--grounding", "grounded"]) == 2
    assert "whose motor differs" in capsys.readouterr().err


def test_fine_tuning_in_the_grounding_transfers_and_init_continues_from_it(seed):
    real = partial(barge, power=-1.0)
    options = {"settings": SHORT_ROUNDS | {"gamma": 0.8}, "quiet": True}
    start = sojourn.train(barge, method="ppo", steps=5000, seed=seed, **options)
    first = ground(noisy_log(real), policy=start, seed=seed)
    retrained = sojourn.train(
        barge, grounding=first, init=start, steps=25_000, seed=seed, **options
    )
    before, after = (sojourn.evaluate(each, real).mean_return for each in (start, retrained))
    assert retrained.method == "ppo"
    assert before < -30
    assert after > -3

    second = ground(noisy_log(real, 10), policy=retrained, init=first, seed=seed)
    assert second.error_after <= second.error_before < first.error_before / 5


@pytest.mark.unoptimised
def test_the_rarl_adversary_pushes_away_from_the_goal(seed):
    """A controller takes x to 0.7 x, so offsets of at most 0.06 can hold it 0.2 from its goal.

    Random offsets of that size would hold it a third as far.
    """
    short = SHORT_ROUNDS | {"gamma": 0.5, "epochs": 4}
    rounds = prefixed("agent", **short) | prefixed("adversary", **short)
    env = Grounded(barge(), ground(None, method="rarl", settings=rounds, steps=30_000, seed=seed))
    offsets, ends = [], []
    for start in range(30):
        x = env.reset(seed=start)[0][0]
        for _ in range(20):
            before, x = x, env.step(np.array([2 - 2 * x], "f4"))[0][0]
            offsets.append(abs(x - 0.7 * before))
        ends.append(abs(x))
    assert max(offsets) <= 0.3 * 0.2 + 1e-6
    assert np.mean(ends) / 0.2 > 0.6


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ane_and_randomize_have_their_stated_spread_and_repeat_under_a_seed():
    noisy = Grounded(barge(), ground(None, method="ane"))
    steps = [-noisy.reset(seed=n)[0][0] + noisy.step(np.array([2.0]))[0][0] for n in range(400)]
    assert np.std(steps) == pytest.approx(0.3 * 0.2, rel=0.1)

    env = Grounded(gymnasium.make(POLE), ground(None, POLE, method="randomize"))
    mass, masses = gymnasium.make(POLE).unwrapped.model.body("pole").mass[0], []
    for seed in [*range(100), 0]:
        env.reset(seed=seed)
        masses.append(env.unwrapped.model.body("pole").mass[0] / mass)
    assert (min(masses), max(masses)) == pytest.approx((1 / 1.5, 1.5), rel=0.05)
    assert masses[0] == pytest.approx(masses[-1])
    check_env(noisy, skip_render_check=True)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (lambda: noisy_log(barge, states_only=True), {}, "has no actions"),
        (
            lambda: noisy_log(barge),
            {"env": POLE},
            r"shape \(2,\), but the task's have shape \(4,\)",
        ),
        (lambda: noisy_log(barge), {"method": "fit"}, "replays the log in a MuJoCo model"),
        (lambda: noisy_log(barge), {"policy": lambda obs: obs[:1]}, "leave it out"),
        (lambda: noisy_log(barge), {"env": None}, "Pass --env"),
        (lambda: None, {}, "needs DATA.*ane, randomize, rarl"),
        (lambda: None, {"method": "randomize"}, "has none"),
        (lambda: None, {"method": "ane", "env": "CartPole-v1"}, "needs continuous actions"),
    ],
)
def test_invalid_input_is_refused_before_a_run_starts(log, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        ground(log(), out="run", **options)
    assert not Path("run").exists()
