"""Tiny PettingZoo games with known answers."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv


class Game(ParallelEnv):
    possible_agents = ("ann", "bob")
    length = 8

    def observation_space(self, agent):
        return Box(-1, 1, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.begin()
        return self.observe(), self.infos()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        paid, gone = self.play(actions)
        seen, infos, late = self.observe(), self.infos(), self.time == self.length
        over = {agent: agent in gone for agent in self.agents}
        cut = dict.fromkeys(self.agents, late)
        self.agents = [agent for agent in self.agents if not (late or over[agent])]
        return seen, paid, over, cut, infos

    def infos(self):
        return {agent: {} for agent in self.agents}


class Road(Game):
    """Both are paid for driving on the same side, whichever it is. Each sees only its own."""

    def begin(self):
        self.sides = {agent: np.zeros(2, np.float32) for agent in self.agents}

    def observe(self):
        return dict(self.sides)

    def play(self, actions):
        self.sides = {agent: np.eye(2, dtype=np.float32)[side] for agent, side in actions.items()}
        return dict.fromkeys(actions, float(actions["ann"] == actions["bob"])), ()


def keep_to(side):
    return lambda observations: dict.fromkeys(observations, side)


class Motley(Game):
    """Three unlike agents, each paid 1 for answering a sign.

    `picker` has its mask in its info, and its best action is never legal. `guest` has its mask in
    its observation, and leaves after three steps. `steerer` acts by amounts, unless all `choose`.
    """

    possible_agents = ("picker", "guest", "steerer")

    def __init__(self, choose=False):
        self.choose = choose

    def observation_space(self, agent):
        masked = Dict(observation=Discrete(2), action_mask=Box(0, 1, (2,), np.int8))
        return {"picker": Box(0, 1, (1,)), "guest": masked, "steerer": Box(0, 1e3, (3,))}[agent]

    def action_space(self, agent):
        steering = Discrete(2) if self.choose else Box(0, 1, (1,))
        return {"picker": Discrete(3, start=4), "guest": Discrete(2), "steerer": steering}[agent]

    def begin(self):
        self.sign = int(self.rng.integers(2))

    def observe(self):
        seen = {
            "picker": np.float32([self.sign]),
            "guest": {"observation": self.sign, "action_mask": np.int8([1, 1])},
            "steerer": np.float32([1e3 * self.sign, 7, self.time]),
        }
        return {agent: seen[agent] for agent in self.agents}

    def infos(self):
        return super().infos() | {"picker": {"action_mask": np.int8([1, 1, 0])}}

    def play(self, actions):
        assert actions["picker"] in (4, 5)
        answers = actions | {"picker": actions["picker"] - 4}
        paid = {agent: 1 - abs(np.sum(answer) - self.sign) for agent, answer in answers.items()}
        self.begin()
        return paid, ["guest"] * (self.time == 3)
