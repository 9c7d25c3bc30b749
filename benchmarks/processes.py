"""Black-box control tasks in physical units, each with a scripted expert.

Use one as `--env benchmarks.processes:two_tanks`.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformAction


class TwoTanks(gymnasium.Env):
    """A pump fills a tank that drains into a second, whose set point changes every 60 steps.

    Observations: the two levels and the set point (m). Action: the pump's flow, up to 12 l/s.
    """

    OUTLET, AREA, DT = 0.006, 0.5, 4.0
    observation_space = Box(0, np.inf, (3,), np.float64)
    action_space = Box(0, 12, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.elapsed = self.np_random.uniform(0.3, 1.5, 3), 0
        return self.state.copy(), {}

    def step(self, action):
        upper, lower = self.OUTLET * np.sqrt(self.state[:2])
        inflow = np.clip(action[0], 0, 12) / 1000
        self.state[:2] += self.DT / self.AREA * np.array([inflow - upper, upper - lower])
        self.state, self.elapsed = self.state.clip(0), self.elapsed + 1
        error = abs(self.state[1] - self.state[2])
        if self.elapsed % 60 == 0:
            self.state[2] = self.np_random.uniform(0.5, 1.3)
        return self.state.copy(), -error, False, False, {}


def with_actuator(env, strength):
    """The actuator delivers this fraction of what is asked of it."""
    high = env.action_space.high
    return TransformAction(env, lambda action: strength * np.clip(action, 0, high), None)


def two_tanks(strength=1.0):
    return TimeLimit(with_actuator(TwoTanks(), strength), 240)


def two_tanks_expert(obs, gain=20):
    upper, lower, set_point = obs
    steady = 1000 * TwoTanks.OUTLET * np.sqrt(set_point)
    return np.clip([steady + gain * (set_point - upper) + 3 * gain * (set_point - lower)], 0, 12)


class Kiln(gymnasium.Env):
    """Heat a load through a heater and a wall, which lag by about 8 and 25 steps.

    Observations: the heater's, the wall's and the load's temperatures, and the set point (°C).
    Action: power, up to 9 kW.
    """

    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(0, 9000, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start, set_point = self.np_random.uniform([20, 250], [200, 500])
        self.state = np.array([start, start, start, set_point])
        return self.state.copy(), {}

    def step(self, action):
        heater, wall, load, set_point = self.state
        supplied = 20 + np.clip(action[0], 0, 9000) / 10
        self.state[:3] += (supplied - heater) / 8, (heater - wall) / 25, (wall - load) / 12
        return self.state.copy(), -abs(self.state[2] - set_point) / 100, False, False, {}


def kiln(strength=1.0):
    return TimeLimit(with_actuator(Kiln(), strength), 200)


def kiln_expert(obs):
    errors = obs[3] - obs[:3]
    return np.clip([10 * (obs[3] - 20 + errors @ [1.0, 5.0, 2.0])], 0, 9000)


class Crane(gymnasium.Env):
    """Bring a hanging load to rest over a target. The only reward is 1 for that, which ends it.

    Observations: the trolley's position (mm) and speed (mm/s), the rope's angle (degrees) and its
    rate, and the target (mm). Action: the force on the trolley, up to 400 N.
    """

    MASS, ROPE, DT = 200.0, 3.0, 0.1
    observation_space = Box(-np.inf, np.inf, (5,), np.float64)
    action_space = Box(-400, 400, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        position, target = self.np_random.uniform([0, 4], [3, 10])
        self.state = np.array([position, 0, 0, 0, target])
        return self.observe(), {}

    def observe(self):
        return self.state * [1000, 1000, 180 / np.pi, 180 / np.pi, 1000]

    def step(self, action):
        state = self.state
        push = np.clip(action[0], -400, 400) / self.MASS - 0.1 * state[1]
        swing = -(9.81 * np.sin(state[2]) + push * np.cos(state[2])) / self.ROPE
        state[[1, 3]] += self.DT * np.array([push, swing])
        state[[0, 2]] += self.DT * state[[1, 3]]
        errors = state[0] - state[4], *state[1:4]
        parked = bool((np.abs(errors) < [0.1, 0.1, 0.02, 0.03]).all())
        return self.observe(), float(parked), parked, False, {"is_success": parked}


def crane():
    return TimeLimit(Crane(), 200)


def crane_expert(obs):
    position, speed, angle, rate, target = obs
    force = 0.1 * np.clip(target - position, -3000, 3000) - 0.28 * speed + 12 * angle + 5 * rate
    return np.clip([force], -400, 400)
