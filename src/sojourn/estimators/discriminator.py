"""Telling the target's visits from the learner's."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Step
from sojourn.estimators.views import VIEWS, View
from sojourn.networks.mlp import MLP
from sojourn.networks.trained import Trained

CHANGE_WEIGHT = 0.5
"""Exploration noise shows most in the change of state, so that counts for less than the state."""


class DiscriminatorState(NamedTuple):
    network: Trained[MLP]
    view: View


@dataclass(frozen=True)
class Discriminator:
    """A logistic classifier. Its logit estimates log(target visitation / our visitation).

    A penalty on the logit's slope between the two sets keeps it informative where they do not
    overlap.
    """

    view: str = setting("sa", "What is compared: s, sa, ss or sas.", choices=VIEWS)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(64, "Steps from each side in an update.", least=1)
    learning_rate: float = setting(5e-4, "Adam's rate.")
    penalty: float = setting(0.5, "Weight of the penalty on the squared slope.")

    def init(self, spaces: Spaces, typical: Step, rng: np.random.Generator) -> DiscriminatorState:
        view = View.fitted(self.view, spaces, typical, CHANGE_WEIGHT)
        network = MLP.create(rng, (view.width(typical), *self.hidden, 1), output_gain=0.1)
        return DiscriminatorState(Trained.start(network), view)

    def score(self, state: DiscriminatorState, steps: Step) -> Array:
        """High where the target goes and the learner does not."""
        return state.network.model(state.view(steps))[..., 0]

    def fit(
        self, state: DiscriminatorState, ours: Step, target: Step, key: Array
    ) -> tuple[DiscriminatorState, Metrics]:
        seen = jnp.stack([state.view(ours), state.view(target)])
        between = seen[0] + jax.random.uniform(key, (seen.shape[1], 1)) * (seen[1] - seen[0])

        def loss(network: MLP) -> tuple[Array, Metrics]:
            our_logit, target_logit = network(seen.reshape(-1, seen.shape[-1])).reshape(2, -1)
            error = jnp.mean(jax.nn.softplus(our_logit) + jax.nn.softplus(-target_logit))
            slope = jax.grad(lambda x: network(x).sum())(between)
            return error + self.penalty * jnp.mean(jnp.sum(slope**2, -1)), {
                "discriminator_loss": error
            }

        network, metrics = state.network.descend(loss, self.learning_rate)
        return state._replace(network=network), metrics
