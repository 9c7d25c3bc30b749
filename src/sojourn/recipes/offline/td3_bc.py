"""TD3 held near the logged actions: TD3+BC and ReBRAC."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from sojourn.core.arrays import Array, Metrics
from sojourn.core.settings import setting
from sojourn.core.step import Batch, Step
from sojourn.data.demonstrations import in_chunks
from sojourn.data.sources import Source
from sojourn.learners.critics import Twins, q_values
from sojourn.learners.perception import Tick
from sojourn.learners.td3 import Delayed, TD3State
from sojourn.maths.returns import n_step
from sojourn.networks.actor import Actor
from sojourn.recipes.offline.problem import Offline, Problem


def _relative(value: Array) -> Array:
    return value.mean() / (jax.lax.stop_gradient(abs(value).mean()) + 1e-8)


@dataclass(frozen=True)
class TD3BC(Offline, Delayed):
    """The actor minimises (pi(s) - a)^2 - alpha Q / |Q| (Fujimoto and Gu 2021)."""

    alpha: float = setting(2.5, "Weight of the value against cloning.")

    def learn(self, state: TD3State, batch: Batch, tick: Tick) -> tuple[TD3State, Metrics]:
        backup = n_step(batch.steps, self.gamma)

        def loss(actor: Actor, twins: Twins) -> Array:
            action = actor(backup.obs).mode()
            value = _relative(q_values(twins[:1], backup.obs, action))
            return jnp.mean((action - backup.action) ** 2) - self.alpha * value

        return self.step(state, backup, tick, loss)


@dataclass(frozen=True)
class ReBRAC(Offline, Delayed):
    """TD3+BC whose value targets also pay for leaving the logged action (Tarasov et al. 2023).

    The paper tunes both penalties for each task. These defaults lie within its range.
    """

    n_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1)
    actor_penalty: float = setting(0.02, "On the squared distance from the logged action.")
    critic_penalty: float = setting(0.005, "The same, in value targets.")

    def logged(self, problem: Problem, steps: Step | None = None) -> Source:
        """Each action comes with the one after it."""
        pairs = in_chunks(problem.log.steps, 2).action
        return super().logged(problem, problem.steps._replace(action=pairs))

    def learn(self, state: TD3State, batch: Batch, tick: Tick) -> tuple[TD3State, Metrics]:
        backup = n_step(batch.steps, self.gamma)
        logged, next_logged = jnp.split(backup.action, 2, axis=-1)

        def loss(actor: Actor, twins: Twins) -> Array:
            action = actor(backup.obs).mode()
            value = _relative(q_values(twins, backup.obs, action).min(0))
            return self.actor_penalty * ((action - logged) ** 2).sum(-1).mean() - value

        def cost(action: Array) -> Array:
            return self.critic_penalty * ((action - next_logged) ** 2).sum(-1)

        return self.step(state, backup._replace(action=logged), tick, loss, cost)
