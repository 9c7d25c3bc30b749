"""Gathering a stage's steps with the policy as it stands."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.step import Step
from sojourn.networks.policy import Policy
from sojourn.simulators.rollouts import Collector


@dataclass
class Interaction:
    """How a stage gathers steps."""

    collector: Collector
    horizon: int
    random_steps: int = 0
    overlap: bool = False
    """Collect the next round while this one trains. The lag is one round, so runs still repeat."""
    memory: Any = field(default=0, init=False)
    """The policy's, for each environment."""

    def collect(self, policy: Policy, rng: np.random.Generator, *, at_random: bool) -> Step:
        self.memory = self.memory + policy.blank_memory(self.collector.simulator.size)

        def act(obs: np.ndarray, starting: np.ndarray) -> np.ndarray:
            self.memory[starting] = 0
            self.memory, features = policy.perceive(self.memory, obs)
            if at_random:
                return policy.spaces.actions.random(rng, len(obs))
            return policy.actor(features).explore(rng)

        return self.collector.collect(act, self.horizon)

    def snapshot(self) -> dict[str, Any]:
        return {"collector": self.collector.snapshot(), "memory": self.memory}

    def restore(self, saved: dict[str, Any], seed: Callable[[], int]) -> bool:
        """Returns whether the episodes go on."""
        self.memory = saved["memory"]
        return self.collector.restore(saved["collector"], seed)
