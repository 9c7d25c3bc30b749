"""Gathering a stage's steps with the policy as it stands."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.step import Step
from sojourn.networks.policy import Policy
from sojourn.simulators.rollouts import Collector
from sojourn.training.exploration import Exploration


@dataclass
class Interaction:
    """How a stage gathers steps."""

    collector: Collector
    exploration: Exploration
    horizon: int
    random_steps: int = 0
    overlap: bool = False
    """Collect the next round while this one trains. The lag is one round, so runs still repeat."""
    memory: Any = field(default=0, init=False)
    """The policy's, for each environment."""

    def collect(self, policy: Policy, rng: np.random.Generator, *, at_random: bool) -> Step:
        self.memory = self.memory + policy.blank_memory(self.collector.simulator.size)

        def act(obs: np.ndarray, starting: np.ndarray) -> Any:
            self.memory[starting] = 0
            return self.choose(policy, obs, starting, rng, at_random=at_random)

        return self.collector.collect(act, self.horizon)

    def choose(
        self,
        policy: Policy,
        obs: np.ndarray,
        starting: np.ndarray,
        rng: np.random.Generator,
        *,
        at_random: bool,
    ) -> Any:
        self.memory, features = policy.perceive(self.memory, obs)
        if at_random:
            return self.exploration.at_random(rng, starting)
        return self.exploration.around(policy.actor(features), rng, starting)

    def snapshot(self) -> dict[str, Any]:
        parts = {"collector": self.collector.snapshot(), "noise": self.exploration.snapshot()}
        return parts | {"memory": self.memory}

    def restore(self, saved: dict[str, Any], seed: Callable[[], int]) -> bool:
        """Returns whether the episodes go on."""
        self.memory = saved["memory"]
        if "noise" in saved:  # version 0.2 had only white noise, and saved none
            self.exploration.restore(saved["noise"])
        return self.collector.restore(saved["collector"], seed)
