"""The twin and the tracker, on plain `mujoco` classes whose observations hide part of the state."""

from functools import partial

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import sojourn
from sojourn.estimators.system_id.tracking import Tracker
from sojourn.mdp import Step, gymnasium_spaces
from sojourn.simulators.demonstration_starts import MAX_STEPS, DemonstrationStarts, Starts
from sojourn.simulators.twin import NoTwinError
from tests.toys import corridor, metrics, recording

ARM = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <worldbody>
    <body><joint name="a" axis="0 0 1" damping="0.3"/><geom fromto="0 0 0 .3 0 0" {shape}/>
      <body pos=".3 0 0"><joint name="b" axis="0 0 1" damping="0.3"/>
        <geom fromto="0 0 0 .3 0 0" {shape}/><site name="tip" pos=".3 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator><general joint="a" {motor}/><general joint="b" {motor}/></actuator>
</mujoco>
""".format(shape='type="capsule" size=".02" contype="0"', motor='dyntype="filter" dynprm="0.05"')


class Arm(gymnasium.Env):
    """Its goal is a Python attribute, its motors lag, and its controls are twice its actions."""

    action_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, sees="tip", noise=0.0):
        self.world = mujoco.MjData(mujoco.MjModel.from_xml_string(ARM))
        self.sees, self.noise = sees, noise
        self.observation_space = Box(-np.inf, np.inf, self.reset()[0].shape, np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.world.model, self.world)
        spread = 3 if self.sees == "angles" else 0
        self.world.qpos = [-0.6, 1.4] + spread * self.np_random.uniform(-1, 1, 2)
        self.goal = self.np_random.uniform([0.3, -0.2], [0.5, 0.2])
        return self.observe(), {}

    def observe(self):
        world = self.world
        mujoco.mj_forward(world.model, world)
        if self.sees == "tip":
            return np.append(world.site("tip").xpos[:2], self.goal)
        return np.concatenate([np.sin(world.qpos), np.cos(world.qpos), world.qvel, world.act])

    def step(self, action):
        self.world.ctrl = 2 * np.clip(action, -1, 1) + self.noise * self.np_random.normal(size=2)
        mujoco.mj_step(self.world.model, self.world, 5)
        obs = self.observe()
        return obs, -float(np.linalg.norm(obs[:2] - obs[2:4])), False, False, {}


def arm(steps=40, **options):
    return TimeLimit(Arm(**options), steps)


def reach(obs):
    """Push the tip towards the goal, through the Jacobian of the initial pose."""
    return np.clip(4 * np.array([[-0.05, 0.46], [-0.22, 0.21]]) @ (obs[2:4] - obs[:2]), -1, 1)


def spaces_of(env):
    return gymnasium_spaces.convert(env.observation_space, env.action_space)


def tracked_episode(make, recorded_in=None):
    """A new tracker's steps along an episode that no reset of its own starts, and the episode."""
    env, time = (recorded_in or make)(), np.arange(30)[:, None]
    actions = 0.3 * np.sin(0.4 * time + [0, 2])
    obs = np.float32([env.reset(seed=999)[0], *(env.step(action)[0] for action in actions)])
    last = time[:, 0] == 29
    steps = Step(obs[:-1], None, None, obs[1:], np.zeros_like(last), last)
    tracker = Tracker(make(), spaces_of(env), steps)
    tracker.choose_strategy(steps)
    return list(tracker.track(steps)), steps._replace(action=actions)


@pytest.mark.parametrize(("sees", "error"), [("tip", 0.15), ("angles", 0.03)])
def test_the_actions_are_recovered(sees, error):
    tracked, steps = tracked_episode(partial(arm, sees=sees))
    assert np.array([step.action for step in tracked]) == pytest.approx(steps.action, abs=error)
    assert max(step.residual for step in tracked) < 0.4


class BrushingArm(Arm):
    """Its fourth step brushes an object, which is the last observation."""

    def __init__(self, slip=0.0):
        self.slip = slip
        super().__init__(sees="angles")

    def reset(self, **options):
        self.elapsed, self.object = 0, 0.0
        return super().reset(**options)

    def observe(self):
        return np.append(super().observe(), self.object)

    def step(self, action):
        self.elapsed += 1
        if self.elapsed == 4:
            self.object += 0.003 * float(action[0]) + self.slip
        return super().step(action)


def test_actions_are_not_distorted_to_chase_an_object_that_is_seldom_touched():
    tracked, steps = tracked_episode(BrushingArm, recorded_in=partial(BrushingArm, slip=0.003))
    assert np.array([step.action for step in tracked]) == pytest.approx(steps.action, abs=0.1)


def test_a_recording_that_is_disturbed_after_the_trial_is_still_followed():
    env, actions = arm(300, sees="angles"), 0.3 * np.sin(0.4 * np.arange(200)[:, None] + [0, 2])
    obs = [env.reset(seed=999)[0]]
    for time, action in enumerate(actions):
        env.unwrapped.world.qpos[0] += 0.5 * (time == 150)
        obs.append(env.step(action)[0])
    last = np.arange(200) == 199
    steps = Step(np.float32(obs[:-1]), None, None, np.float32(obs[1:]), np.zeros_like(last), last)
    tracker = Tracker(arm(300, sees="angles"), spaces_of(env), steps)
    tracker.choose_strategy(steps)
    residuals = [step.residual for step in tracker.track(steps)]
    assert residuals[150] > 1
    assert max(residuals[155:]) < 0.1


def test_an_episode_that_starts_on_a_demonstration_continues_it():
    tracked, steps = tracked_episode(arm)
    env = DemonstrationStarts(arm(500), Starts([(tracked[12].state, steps.obs[12])], share=1))
    assert env.reset(seed=5)[0] == pytest.approx(steps.obs[12])
    assert env.step(tracked[12].action)[0] == pytest.approx(steps.next_obs[12], abs=0.01)
    assert [env.step(np.zeros(2))[3] for _ in range(MAX_STEPS - 1)].index(True) == MAX_STEPS - 2


def test_a_random_environment_has_no_twin():
    with pytest.raises(NoTwinError, match="random"):
        tracked_episode(partial(arm, noise=0.1))


@pytest.mark.slow
def test_the_run_says_why_it_has_no_twin():
    run = sojourn.imitate(recording(), corridor, states_only=True, steps=8000, quiet=True)
    assert any("since the environment does not step MuJoCo" in note for note in run.notes)


def test_match_learns_new_goals_from_the_states_of_a_few(seed):
    def mean_return(policy):
        return sojourn.evaluate(policy, arm, episodes=20, seed=500).mean_return

    data = recording(reach, arm, episodes=6)
    run = sojourn.imitate(data, arm, states_only=True, steps=24_000, seed=seed, quiet=True)
    assert {row["stage"] for row in metrics(run)} == {"solve", "clone", "match"}
    still, expert = mean_return(lambda _: np.zeros(2)), mean_return(reach)
    assert expert > 0.6 * still
    assert (mean_return(run) - still) / (expert - still) > 0.9
