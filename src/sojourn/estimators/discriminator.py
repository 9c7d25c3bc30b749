"""Networks that score a policy's visitation against a target's, mostly to give it a reward.

They are GAIL's discriminator, two Wasserstein critics and AIRL's discriminator.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sojourn.core import discount, setting
from sojourn.estimators.discriminative_features import DiscriminativeFeatures
from sojourn.estimators.features import VIEW_HELP, VIEWS, FeatureSpec, View
from sojourn.estimators.objectives import (
    gradient_norm,
    gradient_penalty,
    interpolated_gradients,
    logistic_loss,
    paired_scores,
)
from sojourn.mdp import Array, Metrics, Step
from sojourn.mdp.step import checked_reward
from sojourn.networks import MLP, TrainState
from sojourn.networks.mlp import ACTIVATIONS

CHANGE_WEIGHT = 0.5
"""The scale of s' - s relative to s. It is below 1 because exploration noise shows most there."""
RMSPROP = optax.rmsprop(1.0, decay=0.99, eps_in_sqrt=False)


class DiscriminatorState(NamedTuple):
    network: TrainState[MLP]
    view: View


@dataclass(frozen=True)
class Discriminator:
    """A logistic classifier of the target's steps against the policy's (Ho and Ermon 2016).

    With features x chosen by `view`, the logit f and D = sigmoid(f), it minimises

        -E_policy[log(1 - D(x))] - E_target[log D(x)] + penalty E[‖∇ₓf‖²]

    so f estimates the log density ratio, log(p_target / p_policy). The last term, which GAIL lacks,
    is a zero-centred gradient penalty at points interpolated between the two samples. It keeps the
    reward informative where they do not overlap.

    For another divergence, subclass it and override `loss`, `reward` or `score`. They run under
    `jax.jit`, so they must be pure functions.
    """

    view: str = setting("sa", VIEW_HELP, choices=VIEWS)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(64, "Policy steps per update, and as many target steps.", least=1)
    learning_rate: float = setting(5e-4, "Adam's learning rate.")
    penalty: float = setting(0.5, "Weight of the gradient penalty.")
    _: KW_ONLY  # so that a subclass's own fields keep their positions
    target_norm: float = setting(0.0, "The gradient norm that is not penalised: 0, or WGAN-GP's 1.")
    activation: str = setting("relu", "Activation of the hidden layers.", choices=ACTIVATIONS)

    def init(self, feature_spec: FeatureSpec, rng: np.random.Generator) -> DiscriminatorState:
        view = View.create(self.view, feature_spec, CHANGE_WEIGHT)
        sizes = (view.width(feature_spec.typical), *self.hidden, 1)
        network = MLP.create(rng, sizes, self.activation, output_gain=0.1)
        return DiscriminatorState(TrainState.start(network), view)

    def score(self, state: DiscriminatorState, steps: Step) -> Array:
        """The network's output for each step: high where the target goes and the policy does not.

        An extension point. `steps` are standardised, and may have any leading axes.
        """
        return state.network.model(state.view(steps))[..., 0]

    def reward(self, state: DiscriminatorState, steps: Step) -> Array:
        """The policy's reward for each step, -log(1 - D). An extension point, like `score`."""
        return jax.nn.softplus(self.score(state, steps))

    def fit(
        self, state: DiscriminatorState, policy_steps: Step, target_steps: Step, key: Array
    ) -> tuple[DiscriminatorState, Metrics]:
        """One Adam step on `loss`."""
        features = state.view(policy_steps), state.view(target_steps)
        network, metrics = state.network.apply_gradients(
            lambda network: self.loss(network, *features, key), self.learning_rate
        )
        return state._replace(network=network), metrics

    def loss(self, network: MLP, ours: Array, target: Array, key: Array) -> tuple[Array, Metrics]:
        """The scalar to minimise, and the metrics to log. An extension point.

        `ours` holds the policy's features and `target` the target's, both `[batch, feature]` and
        standardised. `network` maps them to `[batch, 1]`. `key` is a fresh JAX random key.
        """
        loss = logistic_loss(*paired_scores(network, ours, target))
        gradients = interpolated_gradients(network, ours, target, key)
        penalties = gradient_penalty(gradients, norm=self.target_norm)
        return loss + self.penalty * penalties.mean(), {"discriminator_loss": loss}


class ShapedState(NamedTuple):
    discriminator: Any
    view: View
    features: DiscriminativeFeatures


@dataclass(frozen=True)
class Shaped:
    """A discriminator whose reward also pays `weight` times the `closeness` of the next state.

    Far from the demonstrations a discriminator's reward is flat, and it changes as the policy does.
    This term is neither. It also says which features to match where not all can be.
    """

    discriminator: Discriminator
    weight: float

    @property
    def view(self) -> str:
        return self.discriminator.view

    @property
    def batch_size(self) -> int:
        return self.discriminator.batch_size

    def init(self, feature_spec: FeatureSpec, rng: np.random.Generator) -> ShapedState:
        assert feature_spec.discriminative is not None
        inner = self.discriminator.init(feature_spec, rng)
        return ShapedState(inner, View.create("s", feature_spec), feature_spec.discriminative)

    def reward(self, state: ShapedState, steps: Step) -> Array:
        closeness = state.features.closeness(state.view.state(steps.next_obs), steps.terminated)
        reward = checked_reward(self.discriminator.reward(state.discriminator, steps), steps)
        return reward + self.weight * closeness

    def fit(
        self, state: ShapedState, policy_steps: Step, target_steps: Step, key: Array
    ) -> tuple[ShapedState, Metrics]:
        inner, metrics = self.discriminator.fit(
            state.discriminator, policy_steps, target_steps, key
        )
        return state._replace(discriminator=inner), metrics


@dataclass(frozen=True)
class WassersteinCritic(Discriminator):
    """Estimates the Wasserstein-1 distance between two visitations, in its dual form:

        W = max over 1-Lipschitz f of E_target[f(x)] - E_policy[f(x)]

    A one-sided gradient penalty, E[max(‖∇ₓf‖ - 1, 0)²], bounds f and leaves the estimate in the
    features' own units.
    """

    view: str = setting("s", VIEW_HELP, choices=VIEWS)
    batch_size: int = setting(128, "Policy steps per update, and as many target steps.", least=1)
    learning_rate: float = setting(1e-3, "Adam's learning rate.")
    penalty: float = setting(10.0, "Weight of the gradient penalty, on gradient norms above 1.")

    ignores: ClassVar = ("target_norm",)

    def loss(self, network: MLP, ours: Array, target: Array, key: Array) -> tuple[Array, Metrics]:
        policy_score, target_score = paired_scores(network, ours, target)
        gap = target_score.mean() - policy_score.mean()
        gradients = interpolated_gradients(network, ours, target, key)
        penalty = gradient_penalty(gradients, norm=1, one_sided=True).mean()
        # The penalty is soft, so the norms settle a little above 1, which inflates the gap.
        distance = gap / jnp.maximum(gradient_norm(gradients).mean(), 1)
        return self.penalty * penalty - gap, {"wasserstein": distance}


@dataclass(frozen=True)
class ClippedCritic(Discriminator):
    """I2L's Wasserstein critic (Gangwani and Peng 2020), which clipped weights make Lipschitz.

    RMSprop minimises E_policy[f] - E_target[f], plus `penalty` times each sample's E[max(-f, 0)].
    """

    view: str = setting("s", VIEW_HELP, choices=VIEWS)
    hidden: tuple[int, ...] = setting((64, 64, 64), "Widths of the hidden layers.", least=1)
    learning_rate: float = setting(5e-5, "RMSprop's learning rate.")
    penalty: float = setting(2.0, "Weight of a penalty on negative scores.")
    clip: float = setting(0.05, "Bound on the size of each weight and bias.", least=1e-8)
    activation: str = setting("tanh", "Activation of the hidden layers.", choices=ACTIVATIONS)

    ignores: ClassVar = ("target_norm",)

    def init(self, feature_spec: FeatureSpec, rng: np.random.Generator) -> DiscriminatorState:
        view = View.create(self.view, feature_spec, CHANGE_WEIGHT)
        sizes = (view.width(feature_spec.typical), *self.hidden, 1)
        network = MLP.create(rng, sizes, self.activation)
        return DiscriminatorState(TrainState.start(self._clipped(network), RMSPROP), view)

    def fit(
        self, state: DiscriminatorState, policy_steps: Step, target_steps: Step, key: Array
    ) -> tuple[DiscriminatorState, Metrics]:
        state, metrics = super().fit(state, policy_steps, target_steps, key)
        network = state.network._replace(model=self._clipped(state.network.model))
        return state._replace(network=network), metrics

    def loss(self, network: MLP, ours: Array, target: Array, key: Array) -> tuple[Array, Metrics]:
        policy_score, target_score = paired_scores(network, ours, target)
        gap = target_score.mean() - policy_score.mean()
        negative = jnp.mean(jax.nn.relu(-policy_score) + jax.nn.relu(-target_score))
        slope = gradient_norm(interpolated_gradients(network, ours, target, key)).max()
        return self.penalty * negative - gap, {"wasserstein": gap / slope}

    def _clipped(self, network: MLP) -> MLP:
        return jax.tree.map(lambda each: each.clip(-self.clip, self.clip), network)


class AIRLParameters(NamedTuple):
    g: MLP
    """The reward."""
    h: MLP | None
    """The shaping potential."""
    log_z: Array
    """A learned offset of the logit: the log of the partition function."""


class RewardDiscriminatorState(NamedTuple):
    parameters: TrainState[AIRLParameters]
    view: View
    """The input of g."""
    state_view: View
    """The input of h."""


@dataclass(frozen=True)
class RewardDiscriminator:
    """The discriminator of adversarial inverse RL, AIRL (Fu et al. 2018). It learns a reward g.

        f(s, a, s') = g(s, a) + gamma h(s') - h(s)
        logit       = f - log pi(a|s) - log Z

    It minimises the logistic loss of the target's steps against the policy's. At the optimum f is
    the target's advantage function, up to a constant.

    Departures: the policy's reward is f, not the logit; log Z is learned; log pi is divided by the
    number of action dimensions; terminal states are absorbing; and there are two optional
    regularisers, `penalty` and `positivity`.
    """

    view: str = setting("sa", "Input of g: s (state) or sa (and action).", choices=("s", "sa"))
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(128, "Policy steps per update, and as many target steps.", least=1)
    learning_rate: float = setting(1e-3, "Adam's learning rate.")
    shaped: bool = setting(True, "Include the potential-based shaping term h.")
    gamma: float = discount(0.98)
    penalty: float = setting(0.0, "Weight of a group-lasso penalty on the input gradients of g.")
    activation: str = setting("tanh", "Activation of the hidden layers.", choices=ACTIVATIONS)
    positivity: float = setting(0.0, "Weight of a penalty on negative f; it favours survival.")
    per_dimension: bool = setting(True, "Divide log pi by the number of action dimensions.")

    def init(self, feature_spec: FeatureSpec, rng: np.random.Generator) -> RewardDiscriminatorState:
        def network(view: View) -> MLP:
            sizes = (view.width(feature_spec.typical), *self.hidden, 1)
            return MLP.create(rng, sizes, self.activation, output_gain=0)

        view, state_view = View.create(self.view, feature_spec), View.create("s", feature_spec)
        # Under `positivity` f starts at 1, and so does log Z, which leaves the logit unchanged.
        offset = np.float32(1 if self.positivity > 0 else 0)
        g, h = network(view).rescaled(offset, np.float32(1)), network(state_view)
        parameters = AIRLParameters(g, h if self.shaped else None, offset)
        return RewardDiscriminatorState(TrainState.start(parameters), view, state_view)

    def reward(self, state: RewardDiscriminatorState, steps: Step) -> Array:
        """The shaped reward f of each step."""
        return _shaped_reward(state, state.parameters.model, steps, self.gamma)

    def fit(
        self,
        state: RewardDiscriminatorState,
        policy_steps: Step,
        target_steps: Step,
        key: Array,
        log_policy: Callable[[Step], Array],
    ) -> tuple[RewardDiscriminatorState, Metrics]:
        """One Adam step. `log_policy` gives log pi(a|s) under the current policy."""
        spaces = state.view.spaces
        dimensions = spaces.actions.size if self.per_dimension and not spaces.discrete else 1
        samples = policy_steps, target_steps

        def loss(parameters: AIRLParameters) -> tuple[Array, Metrics]:
            rewards = [_shaped_reward(state, parameters, steps, self.gamma) for steps in samples]
            logits = (
                f - log_policy(steps) / dimensions - parameters.log_z
                for f, steps in zip(rewards, samples, strict=True)
            )
            error = logistic_loss(*logits)
            regulariser = self.positivity * jax.nn.relu(-jnp.stack(rewards)).mean()
            if self.penalty:
                features = state.view(policy_steps), state.view(target_steps)
                # Terminal steps are exempt: g must tell good terminations sharply from bad ones.
                running = ~(policy_steps.terminated | target_steps.terminated)
                gradients = interpolated_gradients(parameters.g, *features, key)
                regulariser += self.penalty * _group_lasso(gradients, running)
            return error + regulariser, {"discriminator_loss": error}

        trained, metrics = state.parameters.apply_gradients(loss, self.learning_rate, max_norm=10.0)
        return RewardDiscriminatorState(trained, state.view, state.state_view), metrics


def scan_fit(
    fit: Callable[..., Any], state: Any, policy_steps: Step | None, target: Step | None, key: Array
) -> tuple[Any, Metrics]:
    """Apply an estimator's `fit` to each pair of minibatches in two `[update, batch]` samples."""
    assert policy_steps is not None
    minibatches = policy_steps, target, jax.random.split(key, len(policy_steps.obs))
    return jax.lax.scan(lambda state, inputs: fit(state, *inputs), state, minibatches)


def _shaped_reward(
    state: RewardDiscriminatorState, parameters: AIRLParameters, steps: Step, gamma: float
) -> Array:
    g = parameters.g(state.view(steps))[..., 0]
    if parameters.h is None:
        return g
    unflagged = steps._replace(terminated=jnp.zeros_like(steps.terminated))
    h = parameters.h(state.state_view(unflagged))[..., 0]
    next_h = parameters.h(state.state_view(unflagged._replace(obs=steps.next_obs)))[..., 0]
    # A terminal step's reward repeats for ever, so (gamma - 1) h sums to -h: the potential after
    # termination is zero. Any other value would be a reward for terminating that g does not hold.
    return g + jnp.where(steps.terminated, (gamma - 1) * h, gamma * next_h - h)


def _group_lasso(gradients: Array, mask: Array) -> Array:
    """(Σⱼ RMS of ∂g/∂xⱼ)² over the rows in `mask`: least where g depends on few features."""
    return jnp.sum(jnp.sqrt(mask @ gradients**2 / jnp.maximum(mask.sum(), 1) + 1e-8)) ** 2
