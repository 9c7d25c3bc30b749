"""A round of updates as one compiled call."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sojourn.core.arrays import Array, Metrics
from sojourn.core.step import Batch, Step
from sojourn.learners.interface import Learner, Tick
from sojourn.maths.moments import Moments, Scaler


class State(NamedTuple):
    """Everything that training changes on the device."""

    observations: Moments
    learner: Any


def standardise(steps: Step, scaler: Scaler) -> Step:
    next_obs = None if steps.next_obs is None else scaler(steps.next_obs)
    return steps._replace(obs=scaler(steps.obs), next_obs=next_obs)


@partial(jax.jit, static_argnames=("learner", "track_observations"))
def train_round(
    learner: Learner,
    track_observations: bool,
    state: State,
    batches: Batch,
    keys: Array,
    progress: Array,
) -> tuple[State, Metrics]:
    """Scan `learner.update` over the batches; return the mean of each metric.

    Every observation is standardised here and nowhere else, so the learner's steps and the
    target's cannot be scaled differently.
    """
    scaler = state.observations.scaler()

    def update(learner_state: Any, inputs: tuple[Batch, Array]) -> tuple[Any, Metrics]:
        batch, key = inputs
        batch = Batch._make(steps and standardise(steps, scaler) for steps in batch)
        tick = Tick(jax.random.wrap_key_data(key, impl="threefry2x32"), progress)
        return learner.update(learner_state, batch, tick)

    learner_state, metrics = jax.lax.scan(update, state.learner, (batches, keys))
    observations = state.observations
    if track_observations:
        # After the updates, so that on-policy learners see the steps as their actor did.
        observations = observations.merged(batches.steps.obs[0].reshape(-1, len(scaler.mean)))
    return State(observations, learner_state), jax.tree.map(jnp.mean, metrics)
