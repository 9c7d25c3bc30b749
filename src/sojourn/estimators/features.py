"""The input features of discriminators, reward networks and dynamics models."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from sojourn.estimators.discriminative_features import DiscriminativeFeatures
from sojourn.mdp import Array, Spaces, Step, namespace
from sojourn.mdp.spaces import Actions
from sojourn.mdp.step import change_gain
from sojourn.networks import MLP
from sojourn.networks.module import module, static

VIEWS = ("s", "sa", "ss", "sas")
VIEW_HELP = "Features compared: s (state), sa (and action), ss (state and next state) or sas."
TERMINAL_FLAG = 3.0
"""The last feature of a terminal step, in standard deviations of the others. Otherwise it is 0."""


class FeatureSpec(NamedTuple):
    """What an estimator needs to size and scale its inputs."""

    spaces: Spaces
    typical: Step
    """A sample of standardised steps, which sets the scale of s' - s."""
    compared: np.ndarray | None = None
    """A mask over the observation: 1 for the entries to use, 0 for the rest. None uses all."""
    relative_features: np.ndarray | None = None
    """A matrix that maps standardised observations to the features to use in their place."""
    discriminative: DiscriminativeFeatures | None = None
    """The weights of those features, for a reward that favours some."""


@module
class View:
    """Maps steps to features, `[..., feature]`. In order, they are:

    - the state s, with images at a low resolution;
    - the action, if `parts` is "sa" or "sas";
    - the scaled change s' - s, if `parts` is "ss" or "sas". It stands in for s', which at a short
      time step is so close to s that a network would hardly see the difference;
    - moving averages of earlier observations (`Step.traces`), if the steps carry any;
    - a flag for termination.
    """

    change_gain: Array
    """Multiplies each entry of s' - s."""
    parts: str = static()
    spaces: Spaces = static()
    compared: Array | None = None
    relative_features: Array | None = None

    @classmethod
    def create(cls, parts: str, feature_spec: FeatureSpec, change_weight: float = 1.0) -> "View":
        """Scales s' - s so that its typical size is `change_weight`."""
        spaces = feature_spec.spaces
        gain = change_gain(feature_spec.typical.map_obs(spaces.observations.low_resolution))
        masks = feature_spec.compared, feature_spec.relative_features
        return cls(change_weight * gain, parts, spaces, *masks)

    @property
    def uses_next_obs(self) -> bool:
        return self.parts.count("s") == 2

    def width(self, typical: Step) -> int:
        """The number of features."""
        action = self.spaces.actions.random(np.random.default_rng(0), 1)  # `typical` may have none
        return self(typical.map(lambda field: field[:1])._replace(action=action)).shape[-1]

    def state(self, obs: Array) -> Array:
        """The features of s alone."""
        return self._relative(self._compared(obs))

    def folded(self, network: MLP) -> MLP:
        """The network that gives the same output from this view without its relative features."""
        if (matrix := self.relative_features) is None:
            return network
        others = np.eye(len(network.weights[0]) - matrix.shape[1], dtype=np.float32)
        return network.after(scipy.linalg.block_diag(matrix, others))

    def _compared(self, obs: Array) -> Array:
        masked = obs if self.compared is None else obs * self.compared
        return self.spaces.observations.low_resolution(masked)

    def _relative(self, obs: Array) -> Array:
        return obs if self.relative_features is None else obs @ self.relative_features

    def __call__(self, steps: Step) -> Array:
        steps = steps.map_obs(self._compared)
        features = [self._relative(steps.obs)]
        if "a" in self.parts:
            features.append(self.spaces.actions.features(steps.action))
        if self.uses_next_obs:
            features.append((steps.next_obs - steps.obs) * self.change_gain)
        if steps.traces is not None:
            features.append(steps.traces.reshape(*steps.obs.shape[:-1], -1))
        features.append(np.float32(TERMINAL_FLAG) * steps.terminated[..., None])
        return namespace(steps.obs).concatenate(features, axis=-1)


@module
class ResidualView:
    """The features of an "ss" `view`, with a forward model's residual in place of s' - s.

    A discriminator then sees small errors in the dynamics without learning the dynamics itself.
    Terminal steps are not flagged, or an action transformer could gain by tripping the agent.
    """

    view: View
    gain: Array
    """Multiplies each entry of the residual. Its arcsinh is then taken, to limit impacts."""
    model: MLP | None = None
    """Predicts s' - s from a step's observation. None predicts no change."""

    def __call__(self, steps: Step) -> Array:
        xp, residual = namespace(steps.obs), steps.next_obs - steps.obs
        if self.model is not None:
            residual = residual - self.model(steps.obs)
        next_obs = steps.obs + xp.arcsinh(self.gain * residual)
        steps = steps._replace(next_obs=next_obs, terminated=xp.zeros_like(steps.terminated))
        return replace(self.view, change_gain=1.0)(steps)


def state_action(obs: Array, unit_actions: Array, actions: Actions) -> np.ndarray:
    """Each observation followed by its action's features, which are one-hot if it is discrete."""
    return np.concatenate([obs, actions.features(unit_actions)], axis=-1, dtype=np.float32)
