"""Two small tasks that no default was tuned on, each with a hand-written expert.

Use them as `--env benchmarks.tasks:docking`, from the repository's root.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit


class Docking(gymnasium.Env):
    """Steer a drifting puck to the origin and stop there. Success ends the episode.

    So does leaving the arena, at the price of all the steps that were left. Each step costs 1.
    """

    LIMIT = 150
    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        bearing, distance = self.np_random.uniform([0, 1.0], [2 * np.pi, 2.0])
        position = distance * np.array([np.cos(bearing), np.sin(bearing)])
        self.state = np.concatenate([position, self.np_random.uniform(-0.3, 0.3, 2)])
        self.elapsed = 0
        return self.state.copy(), {}

    def step(self, action):
        self.state[2:] += 0.1 * (np.clip(action, -1, 1) - 0.1 * self.state[2:])
        self.state[:2] += 0.1 * self.state[2:]
        self.elapsed += 1
        distance, speed = np.linalg.norm(self.state.reshape(2, 2), axis=1)
        docked, lost = bool(distance < 0.15 and speed < 0.3), bool(distance > 3)
        reward = -1.0 - lost * (self.LIMIT - self.elapsed)
        return self.state.copy(), reward, docked or lost, False, {"is_success": docked}


def docking():
    return TimeLimit(Docking(), Docking.LIMIT)


def docking_expert(obs):
    return np.clip(-2.5 * obs[:2] - 2.6 * obs[2:], -1, 1)


class Boiler(gymnasium.Env):
    """Hold a heated, fed tank at a drawn temperature and a fixed pressure, in SI units.

    Observations: temperature (K), set point (K), bottom pressure (Pa), heater output (W).
    Actions: heater demand from 2 to 60 kW, and feed from 0.05 to 0.4 kg/s.
    """

    PRESSURE = 109_000.0
    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(np.float32([2_000, 0.05]), np.float32([60_000, 0.4]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([305, 320, 105_000, 5e3], [345, 340, 113_000, 3e4])
        return self.state.copy(), {}

    def step(self, action):
        demand, feed = np.clip(action, self.action_space.low, self.action_space.high)
        temperature, set_point, pressure, heat = self.state
        head = max(pressure - 101_325, 500)
        mass, drain = head / 9.81 * 0.05, 0.0018 * np.sqrt(head)
        heat += 0.4 * (demand - heat)
        temperature += 5 * (heat / 4186 - feed * (temperature - 290)) / mass
        pressure += 5 * (feed - drain) * 9.81 / 0.05
        self.state = np.array([temperature, set_point, pressure, heat])
        cost = abs(temperature - set_point) / 10 + abs(pressure - self.PRESSURE) / 2000
        return self.state.copy(), -cost, False, False, {}


def boiler():
    return TimeLimit(Boiler(), 120)


def boiler_expert(obs):
    temperature, set_point, pressure, _ = obs
    feed = np.clip(0.158 + 1e-4 * (Boiler.PRESSURE - pressure), 0.05, 0.4)
    demand = 4186 * feed * (set_point - 290) + 5000 * (set_point - temperature)
    return np.array([np.clip(demand, 2_000, 60_000), feed])
