"""AIM's potential: the dual variable of the Wasserstein distance from a visitation to its goal."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from sojourn.core import setting
from sojourn.mdp import Array, Goals, Metrics, Step
from sojourn.networks import MLP, TrainState
from sojourn.networks.mlp import ACTIVATIONS

STATISTICS_RATE = 0.05
"""The weight of the newest batch in the moving averages of `PotentialState`."""


class PotentialState(NamedTuple):
    network: TrainState[MLP]
    maximum: Array
    std: Array
    """Moving averages of a batch's largest potential and of its standard deviation."""


@dataclass(frozen=True)
class Potential:
    """The potential f(s, g) of adversarial intrinsic motivation, AIM (Durugkar et al. 2021).

    Over the policy's transitions towards a goal g, it minimises

        E[f(s', g) - f(g, g)] + penalty E[max(|f(s', g) - f(s, g)| - step, 0)²]

    This is the dual form of the Wasserstein-1 distance from the policy's visitation to the goal,
    with distance measured in time steps. The penalty makes f Lipschitz along observed transitions
    only, so f follows paths that exist, such as round a wall.

    Departures: the first term is clipped below at -farthest * step. The objective leaves each
    goal's level of f free, which a term `centring` E[f(g, g)²] fixes.
    """

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    activation: str = setting("relu", "Activation of the hidden layers.", choices=ACTIVATIONS)
    learning_rate: float = setting(1e-3, "Adam's learning rate.")
    step: float = setting(0.1, "Lipschitz bound on the potential's change per step.", least=1e-8)
    penalty: float = setting(100.0, "Weight of the squared violation of the Lipschitz bound.")
    farthest: int = setting(100, "Distance to the goal, in steps, at which it is clipped.", least=1)
    centring: float = setting(1.0, "Weight of a penalty on the squared potential at the goal.")
    batch_size: int = setting(128, "Steps in a minibatch.", least=1)
    memory: int = setting(5000, "Newest steps that stand for the policy's visitation.", least=1)

    def init(self, goals: Goals, rng: np.random.Generator) -> PotentialState:
        sizes = 2 * goals.size, *self.hidden, 1
        network = MLP.create(rng, sizes, self.activation, output_gain=0.1)
        return PotentialState(TrainState.start(network), np.float32(0), np.float32(0))

    def reward(self, state: PotentialState, goals: Goals, steps: Step) -> Array:
        """(min(f(s', g) - maximum, 0) - step) / (2 (std + step)).

        It is negative, or the policy would linger beside a goal that ends the episode.
        """
        potential = state.network.model(goals.both(steps.next_obs))[..., 0]
        unscaled = jnp.minimum(potential - state.maximum, 0) - self.step
        return unscaled / (2 * (state.std + self.step))

    def fit(
        self, state: PotentialState, goals: Goals, steps: Step, goal_obs: Array
    ) -> tuple[PotentialState, Metrics]:
        """One Adam step. `goal_obs` are the observations of `steps` with the goal achieved."""
        inputs = goals.both(jnp.stack([steps.obs, steps.next_obs, goal_obs]))

        def loss(network: MLP) -> tuple[Array, Array]:
            before, after, at_goal = potentials = network(inputs)[..., 0]
            violation = jnp.maximum(abs(after - before) - self.step, 0)
            # Where no transition leads to the goal, as for a block at rest, only this bounds f.
            clipped = jnp.maximum(after - at_goal, -self.farthest * self.step)
            penalties = self.penalty * violation**2 + self.centring * at_goal**2
            return jnp.mean(clipped + penalties), potentials[1:]

        network, potentials = state.network.apply_gradients(loss, self.learning_rate)
        maximum = state.maximum + STATISTICS_RATE * (potentials.max() - state.maximum)
        std = state.std + STATISTICS_RATE * (potentials.std() - state.std)
        gap = (potentials[1] - potentials[0]).mean()
        return PotentialState(network, maximum, std), {"potential_gap": gap}
