"""Maximum-likelihood estimates of the behaviour policy, the policy that produced a log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core import setting
from sojourn.estimators.regression import UPDATES_PER_CALL, Minibatches, Regression
from sojourn.maths.distributions import HALF_LOG_2PI
from sojourn.mdp import Array, Spaces
from sojourn.networks import MLP, Actor, PolicySpec, TrainState
from sojourn.networks.module import module

MAX_VALIDATION_ROWS = 4096
MIXTURE_COMPONENTS = 5
LOG_STD_RANGE = (-2.5, 1.0)
"""Of a mixture component. The floor keeps the density smooth enough for gradient ascent on it."""
ATANH_SHRINK = 0.99
"""Actions are multiplied by this, so that those on a bound have a finite atanh."""


class BehaviourFit(NamedTuple):
    policy: Actor
    validation: np.ndarray
    """The rows that chose the number of updates."""
    log_likelihood: float
    """Their total, under the checkpoint that was not trained on them."""


@dataclass(frozen=True)
class BehaviourModel(Regression):
    """PSEC's behaviour policy (Pavse et al. 2020): a softmax, or a Gaussian of constant variance.

    It minimises -E[log pi(a|s)] + weight_penalty ‖W‖². PSEC gains from a fit that follows the
    batch's sampling error, and loses from one that memorises the batch, so the number of updates
    is chosen by the log-likelihood of a validation set.
    """

    hidden: tuple[int, ...] = setting((32, 32), "Widths of the hidden layers.", least=1)
    updates: int = setting(1500, "The most gradient steps; validation picks the number.", least=1)
    weight_penalty: float = setting(1e-4, "Weight of the L2 penalty on the network's weights.")
    refit: bool = setting(True, "Fit again on all the steps; otherwise keep the best checkpoint.")

    def fit(
        self, spaces: Spaces, obs: Array, action: Array, held_out: Array, rng: np.random.Generator
    ) -> "BehaviourFit":
        """`held_out` is a mask of the steps that form the validation set."""
        actor = Actor.create(rng, spaces, self.hidden, "tanh", std=float(action.std()) + 0.01)
        validation = rng.permutation(np.flatnonzero(held_out))[:MAX_VALIDATION_ROWS]
        start = TrainState.start(actor)
        fits = self.train_steps(start, [((obs, action), np.flatnonzero(~held_out))], rng)
        models = [fit.model for fit in fits]
        scores = [model(obs[validation]).log_prob(action[validation]).sum() for model in models]
        best = int(np.argmax(scores))
        model = models[best]
        if self.refit:  # the validation set's sampling error needs correcting too
            shorter = replace(self, updates=UPDATES_PER_CALL * (1 + best))
            model = shorter.train(start, [((obs, action), np.arange(len(obs)))], rng).model
        return BehaviourFit(model, validation, float(scores[best]))

    def step(
        self, state: TrainState[Actor], batch: Minibatches, rate: Array, key: Array
    ) -> TrainState[Actor]:
        obs, action = batch[0]

        def loss(actor: Actor) -> tuple[Array, None]:
            log_likelihood = actor(obs).log_prob(action).mean()
            return self.weight_penalty * actor.network.squared_norm - log_likelihood, None

        return state.apply_gradients(loss, rate)[0]


def on_policy_weights(obs: np.ndarray, residuals: np.ndarray, prior_steps: float) -> np.ndarray:
    """PSEC's weights pi / mu_hat for a batch that pi made, where mu_hat has a prior centred on pi.

        mu_hat(a | s) ∝ pi(a | s) exp(θ·u),   u = (1, φ(s)) ⊗ (a - E_pi[a | s])

    θ is one step of Fisher scoring from 0, under a prior that is worth `prior_steps` steps. So the
    weights act as a control variate, and carry no error from approximating pi by a network. `obs`
    are standardised, and `residuals` holds a - E_pi[a | s], with discrete actions one-hot.
    """
    # Outlying states would get the largest and noisiest corrections, so their features fade.
    faded = 2 * obs * np.exp(-np.mean(obs**2, axis=1, keepdims=True) / 2)
    inputs = np.column_stack([np.ones(len(obs)), faded])
    residuals = residuals / (np.sqrt(np.mean(residuals**2, axis=0)) + 1e-12)
    # The Fisher information is taken as a Kronecker product, so that wide logs need little memory.
    input_moments, input_axes = np.linalg.eigh(inputs.T @ inputs / len(obs))
    moments, axes = np.linalg.eigh(residuals.T @ residuals / len(obs))
    inputs, residuals = inputs @ input_axes, residuals @ axes
    information = len(obs) * np.outer(input_moments, moments) + prior_steps
    theta = inputs.T @ residuals / information
    return np.exp(-np.sum(inputs @ theta * residuals, axis=1))


@module
class ActionDensity:
    """A multimodal behaviour policy: a mixture of tanh-squashed Gaussians per action dimension.

    This is Fisher-BRC's model (Kostrikov et al. 2021), with a floor on the standard deviations in
    place of its entropy bonus.
    """

    network: MLP

    @classmethod
    def create(
        cls, rng: np.random.Generator, spec: PolicySpec, hidden: Sequence[int]
    ) -> "ActionDensity":
        outputs = 3 * MIXTURE_COMPONENTS * spec.spaces.actions.size
        return cls(MLP.create(rng, (spec.features, *hidden, outputs), output_gain=0.3))

    def log_prob(self, obs: Array, action: Array) -> Array:
        """`[batch]` log densities of actions in [-1, 1]."""
        # The axes are [batch, (logit, mean, log std), component, action dimension].
        out = self.network(obs).reshape(len(obs), 3, MIXTURE_COMPONENTS, -1)
        unsquashed = jnp.arctanh(ATANH_SHRINK * action.clip(-1, 1))
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * jax.nn.sigmoid(out[:, 2])
        components = -0.5 * ((unsquashed[:, None] - out[:, 1]) * jnp.exp(-log_std)) ** 2 - log_std
        mixture = jax.nn.logsumexp(jax.nn.log_softmax(out[:, 0], axis=1) + components, axis=1)
        log_density = mixture - HALF_LOG_2PI
        log_jacobian = jnp.log(1 / ATANH_SHRINK - ATANH_SHRINK * action.clip(-1, 1) ** 2)
        return (log_density - log_jacobian).sum(-1)

    def loss(self, obs: Array, action: Array) -> tuple[Array, Array]:
        """The negative log-likelihood, twice: as the loss and as the metric to log."""
        loss = -self.log_prob(obs, action).mean()
        return loss, loss
