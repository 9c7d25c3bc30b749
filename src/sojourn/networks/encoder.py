"""What a policy makes of its observations: it sees images, then recalls what came before."""

from dataclasses import replace

import jax
import numpy as np

from sojourn.core.arrays import Array, namespace
from sojourn.core.observations import Observations
from sojourn.core.step import Step
from sojourn.networks import vision
from sojourn.networks.mlp import MLP, sigmoid
from sojourn.networks.module import module, static
from sojourn.networks.vision import Vision

MOST_HISTORY = 64
UNITS = 64


@module
class GRU:
    """A gated recurrent unit (Cho et al. 2014)."""

    from_input: MLP
    from_state: MLP

    @classmethod
    def create(cls, rng: np.random.Generator, inputs: int) -> "GRU":
        from_input, from_state = (MLP.create(rng, (size, 3 * UNITS)) for size in (inputs, UNITS))
        # The units start with memories from two steps long to some hundreds.
        from_input.biases[0][:UNITS] = np.linspace(0, 6, UNITS)
        return cls(from_input, from_state)

    @property
    def units(self) -> int:
        return len(self.from_state.weights[0])

    def __call__(self, state: Array, x: Array) -> Array:
        xp, units = namespace(x), self.units
        new, old = self.from_input(x), self.from_state(state)
        gates = sigmoid((new + old)[..., : 2 * units])
        proposal = xp.tanh(new[..., 2 * units :] + gates[..., units:] * old[..., 2 * units :])
        return proposal + gates[..., :units] * (state - proposal)


@module
class Encoder:
    """Standardised observations to features. All that it remembers is in a vector, the carry.

    A history is given as the newest frame and the changes between frames, since in a finely
    stepped task the frames themselves are nearly equal. A carry of zeros starts an episode, as
    if its first frame had always been there.
    """

    eyes: tuple[Vision, ...]
    change_gain: Array | None
    gru: GRU | None
    history: int = static()
    observations: Observations = static()

    @classmethod
    def create(
        cls,
        rng: np.random.Generator,
        observations: Observations,
        history: int,
        recurrent: bool,
        change_gain: np.ndarray,
    ) -> "Encoder":
        """`change_gain` brings a typical step's change in each entry to about 1."""
        eyes = tuple(
            Vision.create(rng, field.picture) for field in observations.fields if field.pool
        )
        gain = observations.through(change_gain, lambda *_: np.full(vision.FEATURES, 4, "f4"))
        gru = GRU.create(rng, history * len(gain)) if recurrent else None
        return cls(eyes, gain if history > 1 else None, gru, history, observations)

    @property
    def carry_size(self) -> int:
        recalled = 0 if self.change_gain is None else 1 + (self.history - 1) * len(self.change_gain)
        return recalled + (self.gru.units if self.gru else 0)

    def see(self, obs: Array) -> Array:
        eyes = iter(self.eyes)
        return self.observations.through(obs, lambda _, image: next(eyes)(image))

    def recall(self, carry: Array, frame: Array) -> tuple[Array, Array]:
        xp, features, kept = namespace(frame), frame, []
        if self.change_gain is not None:
            width, past = len(self.change_gain), (self.history - 1) * len(self.change_gain)
            started, before = carry[..., :1], carry[..., 1 : 1 + width]
            change = xp.arcsinh(started * (frame - before) * self.change_gain)
            features = xp.concatenate([frame, change, carry[..., 1 + width : 1 + past]], axis=-1)
            kept = [xp.maximum(started, 1), features[..., :past]]
        if self.gru is not None:
            state = self.gru(carry[..., -self.gru.units :], features)
            features, kept = xp.concatenate([features, state], axis=-1), [*kept, state]
        return xp.concatenate(kept, axis=-1) if kept else carry, features

    def __call__(self, carry: Array, obs: Array) -> tuple[Array, Array]:
        return self.recall(carry, self.see(obs))

    def unroll(self, carry: Array, steps: Step) -> tuple[Array, Step]:
        """`[time, batch]` steps with features for observations, and the carry that each leaves."""

        fixed = replace(self, change_gain=jax.lax.stop_gradient(self.change_gain))

        def advance(carry: Array, now: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            carry, features = fixed.recall(carry, now[0])
            return carry * ~now[1][:, None], (carry, features)

        after, obs = jax.lax.scan(advance, carry, (self.see(steps.obs), steps.ended))[1]
        next_obs = None if steps.next_obs is None else fixed(after, steps.next_obs)[1]
        return after * ~steps.ended[..., None], steps._replace(obs=obs, next_obs=next_obs)


def feature_count(observations: Observations, history: int, recurrent: bool) -> int:
    frame = sum(vision.FEATURES if field.pool else field.size for field in observations.fields)
    frame += observations.mask.size if observations.mask else 0
    return history * frame + UNITS * recurrent
