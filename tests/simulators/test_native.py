import copy
import itertools
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.wrappers import TimeLimit, TransformReward

from sojourn.core import TrainingError
from sojourn.simulators import task as task_module
from sojourn.simulators.demonstration_starts import MAX_STEPS
from sojourn.simulators.native import NativeSimulator
from sojourn.simulators.resettable_physics import find_resettable_physics
from sojourn.simulators.timing import EnvTiming, stop_at
from tests.toys import task_of

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

NAMES = ["Hopper", "Walker2d", "HalfCheetah", "Ant", "Swimmer", "Humanoid", "HumanoidStandup"]
NAMES += ["InvertedPendulum", "InvertedDoublePendulum"]
ENDLESS = ("HalfCheetah", "Swimmer", "HumanoidStandup")
LIMIT = 70


def assert_equal_episodes(task, make, *, terminates):
    """Compare whole episodes, of which some end by termination if and only if `terminates`."""
    simulator = task.open(2, cores=2)
    assert isinstance(simulator, NativeSimulator)
    envs = [make() for _ in range(2)]
    starts = [env.reset(seed=7 + index)[0] for index, env in enumerate(envs)]
    np.testing.assert_array_equal(simulator.reset(7), starts)
    rng, space, ends = np.random.default_rng(0), envs[0].action_space, np.zeros(2, int)
    for _ in range(2 * LIMIT + 10):
        actions = 1.2 * rng.uniform(space.low, space.high, (2, *space.shape)).astype(np.float32)
        outcome = simulator.step(actions)
        for index, env in enumerate(envs):
            obs, reward, *flags, _ = env.step(actions[index])
            np.testing.assert_array_equal(outcome.next_obs[index], obs)
            assert outcome.reward[index] == pytest.approx(reward, abs=1e-9)
            assert [outcome.terminated[index], outcome.truncated[index]] == flags
            np.testing.assert_array_equal(outcome.obs[index], env.reset()[0] if any(flags) else obs)
            ends += flags
    assert ends.any()
    assert bool(ends[0]) == terminates


def assert_equal_with(env_id, **kwargs):
    assert_equal_episodes(
        task_of(env_id, kwargs, max_episode_steps=LIMIT),
        lambda: gymnasium.make(env_id, max_episode_steps=LIMIT, **kwargs),
        terminates=kwargs.get("terminate_when_unhealthy", not env_id.startswith(ENDLESS)),
    )


@pytest.mark.parametrize("env_id", [f"{name}-v{version}" for name in NAMES for version in (4, 5)])
def test_native_steps_equal_gymnasiums(env_id):
    assert_equal_with(env_id)


SHARED = {"ctrl_cost_weight": 0.3, "reset_noise_scale": 0.02}
SHARED |= {"exclude_current_positions_from_observation": False}
FORWARD = SHARED | {"forward_reward_weight": -2}
UPRIGHT = FORWARD | {"healthy_reward": 0.25}
PATIENT = {"terminate_when_unhealthy": False, "healthy_reward": 3}
CONTACT = {"contact_cost_weight": 0.01, "contact_force_range": (0.5, 20)}
IN_BOTH_VERSIONS = [
    ("HalfCheetah", FORWARD),
    ("Swimmer", FORWARD),
    ("Hopper", UPRIGHT | {"healthy_z_range": [0.9, 9], "healthy_angle_range": (-9, 9)}),
    ("Hopper", {"healthy_angle_range": np.array([-0.05, 0.5])}),
    ("Hopper", {"healthy_state_range": (-3, 4)}),
    ("Hopper", PATIENT),
    ("Walker2d", UPRIGHT | {"healthy_z_range": (1.1, 1.3), "healthy_angle_range": (-9, 9)}),
    ("Walker2d", {"healthy_angle_range": (-0.3, 2)}),
    ("Walker2d", PATIENT),
    ("Ant", SHARED | CONTACT | {"healthy_z_range": (0.45, 0.9), "healthy_reward": 2}),
    ("Ant", PATIENT | {"healthy_z_range": (0.45, 0.7)}),
    ("Humanoid", UPRIGHT | {"healthy_z_range": (0.5, 1.5)}),
    ("Humanoid", PATIENT),
]
NO_FORCES = {"include_cfrc_ext_in_observation": False}
ARGUMENTS = [(f"{name}-v{v}", kwargs) for name, kwargs in IN_BOTH_VERSIONS for v in (4, 5)]
ARGUMENTS += [
    ("Hopper-v5", {"frame_skip": 7, "render_mode": "rgb_array", "width": 64}),
    ("Ant-v4", CONTACT | {"use_contact_forces": True}),
    ("Ant-v5", NO_FORCES | {"main_body": "aux_2", "forward_reward_weight": 3}),
    ("Ant-v5", NO_FORCES | {"main_body": 4, "contact_cost_weight": 0, "frame_skip": 6}),
    ("Humanoid-v5", NO_FORCES | {"contact_cost_weight": 1e-5, "contact_cost_range": (0.1, 1)}),
    ("Humanoid-v5", {"include_cinert_in_observation": False, "frame_skip": 3}),
    ("Humanoid-v5", {"include_cvel_in_observation": False}),
    ("HumanoidStandup-v5", SHARED | {"include_qfrc_actuator_in_observation": False}),
    ("HumanoidStandup-v5", {"impact_cost_weight": 1e-5, "impact_cost_range": (0.5, 2)}),
    ("HumanoidStandup-v5", NO_FORCES | {"uph_cost_weight": 2}),
    ("InvertedPendulum-v5", {"reset_noise_scale": 0.1, "frame_skip": 1}),
    ("InvertedDoublePendulum-v5", {"reset_noise_scale": 0.01, "healthy_reward": 2}),
]


@pytest.mark.parametrize(("env_id", "kwargs"), ARGUMENTS)
def test_arguments_give_gymnasiums_episodes(env_id, kwargs):
    assert_equal_with(env_id, **kwargs)


def with_a_tail(folder, name, actuator="", extra=""):
    """The path of a stock model with one more body, joint and actuator, and a site."""
    tail = """<body name="tail"><joint name="wag" type="hinge" axis="0 1 0" limited="true"
        range="-1 1" armature="1"/><geom size="0.05" pos="-0.2 0 0"/><site name="end"/></body>"""
    before, close, after = Path(expand_model_path(f"{name}.xml")).read_text().rpartition("</body>")
    motor = f'<general joint="wag" ctrllimited="true" ctrlrange="-1 1" gear="20" {actuator}/>'
    path = folder / "changed.xml"
    path.write_text(
        before + tail + close + after.replace("</actuator>", f"{motor}</actuator>{extra}")
    )
    return str(path)


FILTERED = 'dyntype="filter" dynprm="0.1"'
ACCELEROMETER = '<sensor><accelerometer site="end"/></sensor>'


@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        ("Hopper-v5", "hopper"),
        ("Walker2d-v5", "walker2d_v5"),
        ("HalfCheetah-v5", "half_cheetah"),
        ("Swimmer-v5", "swimmer"),
        ("Ant-v5", "ant"),
        ("Humanoid-v5", "humanoid"),
        ("HumanoidStandup-v5", "humanoidstandup"),
    ],
)
def test_a_model_with_another_joint_gives_gymnasiums_episodes(tmp_path, env_id, name):
    path = with_a_tail(tmp_path, name, FILTERED)
    assert task_of(env_id, {"xml_file": path}).model.njnt == task_of(env_id).model.njnt + 1
    assert_equal_with(env_id, xml_file=path)


def test_contact_forces_that_a_sensor_computes_are_observed_at_a_reset(tmp_path):
    path = with_a_tail(tmp_path, "humanoidstandup", extra=ACCELEROMETER)
    kwargs = {"xml_file": path, "reset_noise_scale": 0.2}
    assert gymnasium.make("HumanoidStandup-v5", **kwargs).reset(seed=7)[0][-84:].any()
    assert_equal_with("HumanoidStandup-v5", **kwargs)


@pytest.mark.parametrize("name", ["hopper", "ant", "humanoid"])
def test_a_snapshot_restores_actuators_with_state(tmp_path, name):
    task = task_of(f"{name.title()}-v5", {"xml_file": with_a_tail(tmp_path, name, FILTERED)})
    first, second = task.open(2), task.open(2)
    first.reset(0), second.reset(1)
    actions = np.random.default_rng(0).uniform(-0.4, 0.4, (40, 2, task.model.nu))
    for action in actions[:5]:
        first.step(action)
    second.restore(copy.deepcopy(first.snapshot()))
    for action in actions[5:]:
        np.testing.assert_equal(tuple(second.step(action)), tuple(first.step(action)))


class OwnHopper(HopperEnv):
    pass


class OwnLimit(TimeLimit):
    pass


HOPPER = "gymnasium.envs.mujoco.hopper_v5:HopperEnv"
gymnasium.register("OwnHopper-v0", OwnHopper)
gymnasium.register("TallHopper-v0", HOPPER, max_episode_steps=LIMIT, kwargs=UPRIGHT)
gymnasium.register(
    "ClippedHopper-v0", HOPPER, additional_wrappers=(gymnasium.wrappers.ClipAction.wrapper_spec(),)
)


def hopper(**kwargs):
    return gymnasium.make("Hopper-v5", **kwargs)


def edited_hopper():
    env = hopper(max_episode_steps=LIMIT, healthy_angle_range=(-0.5, 0.5))
    env.unwrapped.model.opt.gravity[2] = -5
    env.unwrapped.init_qpos[1] += 0.1
    env.unwrapped._ctrl_cost_weight = 2.0
    return env


@pytest.mark.parametrize(
    ("env", "make"),
    [
        ("TallHopper-v0", lambda: gymnasium.make("TallHopper-v0")),
        (edited_hopper, edited_hopper),
        (HopperEnv, hopper),
    ],
)
def test_registered_ids_and_factories_give_gymnasiums_episodes(env, make):
    assert_equal_episodes(task_of(env), make, terminates=True)


def test_dynamics_apply_on_top_of_a_factorys_model():
    task = task_of(edited_hopper, dynamics={"gravity": 2})
    assert_equal_episodes(task, task.make, terminates=True)


def with_attribute(name, value, outermost=False):
    def make():
        env = hopper()
        setattr(env if outermost else env.unwrapped, name, value(env))
        return env

    return {"env": make}


@pytest.mark.parametrize(
    "arguments",
    [
        {"env": "Hopper-v5", "simulator": "gymnasium"},
        {"env": "Reacher-v5"},
        {"env": "OwnHopper-v0"},
        {"env": "ClippedHopper-v0"},
        {"env": lambda: TransformReward(hopper(), lambda reward: min(reward, 1e3))},
        {"env": lambda: OwnLimit(hopper(), 50)},
        {"env": "Hopper-v5", "env_kwargs": {"reset_noise_scale": np.full(6, 5e-3)}},
        {"env": "Hopper-v5", "env_kwargs": {"terminate_when_unhealthy": 1}},
        {"env": "Hopper-v5", "env_kwargs": {"healthy_state_range": (-np.full(10, 99), 99)}},
        {"env": "Ant-v5", "env_kwargs": {"contact_force_range": (-1, None)}},
        with_attribute("_healthy_x_range", lambda _: (-50, 50)),
        with_attribute("control_cost", lambda _: lambda action: 1e-3 * np.square(action).sum()),
        with_attribute("step", lambda env: env.env.step, outermost=True),
    ],
)
def test_what_is_not_modelled_is_not_native(arguments):
    assert not isinstance(task_of(**arguments).open(1), NativeSimulator)


def test_an_environment_that_renders_each_step_is_not_native():
    assert not task_of("Hopper-v5", {"render_mode": "human"}).native


@pytest.mark.parametrize(
    "change",
    [
        {"actuator": 'delay="0.01" nsample="8"'},
        {"extra": '<option><flag sleep="enable"/></option>'},
    ],
)
def test_a_model_with_other_state_is_not_native(tmp_path, change):
    path = with_a_tail(tmp_path, "half_cheetah", **change)
    assert not task_of("HalfCheetah-v5", {"xml_file": path}).native


def test_a_python_callback_is_not_native():
    def make():
        mujoco.set_mjcb_control(None)  # a model cannot be compiled while one is set
        env = hopper()
        mujoco.set_mjcb_control(lambda model, data: None)
        return env

    try:
        assert not task_of(make).native
    finally:
        mujoco.set_mjcb_control(None)


@pytest.mark.parametrize(
    ("name", "patch"), [("control_cost", lambda *_: 5.0), ("is_healthy", False)]
)
def test_a_patched_class_is_not_native(monkeypatch, name, patch):
    monkeypatch.setattr(HopperEnv, name, patch)
    assert not task_of("Hopper-v5").native


def heavier_hopper():
    env = hopper()
    env.unwrapped.model.body_mass[1] *= 2
    return env


@pytest.mark.parametrize(
    "other",
    [heavier_hopper, lambda: hopper(healthy_z_range=(0, 9)), lambda: hopper(max_episode_steps=9)],
)
def test_a_factory_whose_later_environment_differs_is_not_native(other):
    calls = itertools.count()
    task = task_of(lambda: other() if next(calls) == 7 else hopper())
    assert task.native
    assert not isinstance(task.open(8), NativeSimulator)


@pytest.mark.parametrize("part", [lambda env: env, lambda env: env.unwrapped.model])
def test_a_factory_that_could_change_its_environments_later_is_not_native(part):
    kept = []

    def make():
        kept.append(part(env := hopper()))
        return env

    assert not task_of(make).native


def test_opening_after_the_deadline_makes_no_copies():
    calls = []
    task = task_of(lambda: calls.append(None) or hopper())
    assert task.native
    calls.clear()
    with stop_at(0):
        task.open(100)
    assert calls == []


def test_a_bad_argument_is_reported_as_gymnasiums_failure():
    simulator = task_of("Ant-v5", {"main_body": "thorax"}).open(1)
    simulator.reset(0)
    with pytest.raises(TrainingError, match=r"step 1 of an episode.*thorax"):
        simulator.step(np.zeros((1, 8)))


def test_a_reward_that_is_not_used_may_be_nan():
    task = task_of("Hopper-v5", {"healthy_reward": np.nan})
    task.uses_reward = False
    assert task.native


def test_only_a_slow_native_model_has_a_timing(monkeypatch):
    monkeypatch.setattr(task_module, "SLOW_NATIVE_SECONDS", np.inf)
    assert task_of("Hopper-v5").timing == EnvTiming()
    monkeypatch.setattr(task_module, "SLOW_NATIVE_SECONDS", 0)
    assert task_of("Hopper-v5").timing.step > 0


@pytest.mark.parametrize("simulator", ["auto", "gymnasium"])
def test_a_share_of_the_episodes_start_at_a_given_observation_and_are_short(simulator):
    task = task_of("HalfCheetah-v5", simulator=simulator)
    obs, idle = np.linspace(0.1, 0.3, 17, dtype=np.float32), np.zeros((20, 6), np.float32)
    state = find_resettable_physics(task, 1).state_of(obs)
    batch = task.starting_at([(state, obs)], 0.5).open(20)
    assert isinstance(batch, NativeSimulator) == (simulator == "auto")
    is_given = np.isclose(batch.reset(0), obs).all(1)
    assert 4 < is_given.sum() < 16
    results = [batch.step(idle) for _ in range(MAX_STEPS)]
    env = gymnasium.make("HalfCheetah-v5").unwrapped
    env.set_state(np.append(0, obs[:8]), obs[8:])
    np.testing.assert_allclose(results[0].next_obs[is_given][0], env.step(idle[0])[0], atol=1e-5)
    assert not results[-2].truncated.any()
    np.testing.assert_array_equal(results[-1].truncated, is_given)
    assert not np.isclose(task.open(20).reset(0), obs).all(1).any()


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "MountainCarContinuous-v0"])
def test_short_episodes_take_half_of_the_steps(name):
    task, size = task_of(name), 200
    batch = task.with_short_episodes().open(size)
    batch.reset(0)
    idle = np.zeros((size, task.spaces.actions.size), np.float32)
    truncated = np.array([batch.step(idle).truncated for _ in range(MAX_STEPS)])
    assert not truncated[:-1].any()
    short = truncated[-1].sum()
    share_of_steps = short * MAX_STEPS / (short * MAX_STEPS + (size - short) * task.max_steps)
    assert 0.35 < share_of_steps < 0.7


@pytest.mark.parametrize(
    ("name", "kept", "derived"),
    [("Humanoid-v4", 45, 331), ("Ant-v5", 27, 78), ("Hopper-v5", 11, 0), ("Reacher-v5", 10, 0)],
)
def test_only_columns_that_follow_from_the_observed_state_are_derived(name, kept, derived):
    assert task_of(name).derived_columns.tolist() == [False] * kept + [True] * derived
