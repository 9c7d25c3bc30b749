"""The inverse dynamics model, which infers the action from a state and the next state."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core import setting
from sojourn.estimators.features import FeatureSpec, View
from sojourn.estimators.regression import Minibatches, Regression
from sojourn.maths.distributions import DiscreteDistribution, Gaussian, masked_categorical
from sojourn.mdp import Array, DiscreteActions, Metrics, Step
from sojourn.networks import MLP, TrainState

MIN_SLOPE = 0.7
"""Of predictions on actions. Below it, the cause is hidden state or a delay, and not just noise."""


class InverseState(NamedTuple):
    network: TrainState[MLP]
    view: View


@dataclass(frozen=True)
class InverseModel:
    """An inverse dynamics model (IDM), a = f(s, s' - s), as in BCO (Torabi et al. 2018).

    Its inputs are `View`'s, so the change is rescaled, and there is a flag for termination.

    It is fitted to the policy's own transitions, whose actions are known. It then labels
    demonstrations that have only states, so that they can be cloned. It minimises E[L(f, a)], where
    L is the Huber loss for continuous actions and the cross-entropy for discrete ones.

    Departure: it is trained alongside the policy, not in alternating phases. Where the simulator
    can be reset to any state, `ActionSolver` finds the actions by optimisation instead.
    """

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    learning_rate: float = setting(2e-3, "Adam's learning rate.")

    def init(self, feature_spec: FeatureSpec, rng: np.random.Generator) -> InverseState:
        view = View.create("ss", feature_spec)
        inputs = view.width(feature_spec.typical._replace(traces=None))
        sizes = (inputs, *self.hidden, feature_spec.spaces.actions.size)
        return InverseState(TrainState.start(MLP.create(rng, sizes, output_gain=0.1)), view)

    def fit(self, state: InverseState, steps: Step) -> tuple[InverseState, Metrics]:
        """One Adam step, on steps that have actions."""
        return _update(state, steps, self.learning_rate)

    def pretrain(
        self, state: InverseState, steps: Step, rng: np.random.Generator, seconds: float
    ) -> InverseState:
        """Many Adam steps on a fixed set of standardised `steps`, whose actions are random.

        Sensor noise shrinks the predictions towards zero, and a clone of those has too low a gain.
        So they are divided by their slope on the true actions (correction for attenuation).
        """
        state = _Pretraining().train(state, [(steps, np.arange(len(steps.obs)))], rng, seconds)
        if state.view.spaces.discrete:
            return state
        predicted = self.label(state, steps).action
        slope = (predicted * steps.action).mean(0) / (steps.action**2).mean(0)
        model = state.network.model.rescaled(0, 1 / np.where(slope > MIN_SLOPE, slope, 1))
        return state._replace(network=TrainState.start(model))

    def label(self, state: InverseState, steps: Step) -> Step:
        """`steps` with the most likely action filled in."""
        return steps._replace(action=_predict(state.network.model, state.view, steps).mode())


@dataclass(frozen=True)
class _Pretraining(Regression):
    def step(
        self, state: InverseState, batch: Minibatches, rate: Array, key: Array
    ) -> InverseState:
        return _update(state, batch[0], rate)[0]


def _update(state: InverseState, steps: Step, rate: Array) -> tuple[InverseState, Metrics]:
    def loss(network: MLP) -> tuple[Array, Metrics]:
        error = _predict(network, state.view, steps).cloning_loss(steps.action).mean()
        return error, {"inverse_loss": error}

    network, metrics = state.network.apply_gradients(loss, rate)
    return state._replace(network=network), metrics


def _predict(network: MLP, view: View, steps: Step) -> DiscreteDistribution | Gaussian:
    out = network(view(steps._replace(traces=None)))
    if isinstance(view.spaces.actions, DiscreteActions):
        return masked_categorical(view.spaces.actions, out)
    return Gaussian(out, 0.0)
