"""Which parts of a step are compared."""

import equinox as eqx
import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.spaces import Actions
from sojourn.core.step import Step

VIEWS = ("s", "sa", "ss", "sas")
TERMINAL_MARK = 3.0


class View(eqx.Module):
    """Steps to features: the state (s), then the action (a) and the change of state (s) if named.

    The change s' - s says as much as s', but on its own scale: in a finely stepped task s' is
    nearly s, and the difference would drown.
    """

    change_gain: Array
    parts: str = eqx.field(static=True)
    actions: Actions = eqx.field(static=True)

    @classmethod
    def fitted(cls, parts: str, actions: Actions, typical: Step, gain: float = 1.0) -> "View":
        """`typical` holds standardised steps, which set the scale of a change."""
        size = np.sqrt(np.mean((typical.next_obs - typical.obs) ** 2, axis=0))
        return cls((gain / np.maximum(size, 0.02)).astype(np.float32), parts, actions)

    def __call__(self, steps: Step) -> Array:
        features = [steps.obs]
        if "a" in self.parts:
            features.append(self.actions.features(steps.action))
        if self.parts.count("s") == 2:
            features.append((steps.next_obs - steps.obs) * self.change_gain)
        features.append(np.float32(TERMINAL_MARK) * steps.terminated[..., None])
        return namespace(steps.obs).concatenate(features, axis=-1)
