"""`NStepSAC`, the default learner for continuous actions: SAC, tuned for wall time."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from sojourn.core import discount, register, setting
from sojourn.learners.base import UpdateContext
from sojourn.learners.sac import SAC, ActorPenalty, EntropyRule, SACState, init_sac, sac_update
from sojourn.maths.returns import n_step
from sojourn.mdp import Array, Batch, Metrics
from sojourn.networks import PolicySpec, TrainState

FIRST_ENTROPY, FINAL_ENTROPY = -0.5, -1.0
"""Target entropies for each continuous action. A uniform action's is 0.69."""
ENTROPY_UPDATES = 15_000
"""The time constant with which the target falls from the first to the final one."""
MAX_TEMPERATURE = 0.1
"""The bonus is relative to the values and also adds to them, so a large one makes them diverge."""


@register("train", "n-step-sac")
@dataclass(frozen=True)
class NStepSAC(SAC):
    """SAC with n-step returns and fewer updates; the quickest to a good policy.

    The objective is `sac`'s. Each update does more, through 2-step returns and a higher learning
    rate, so one for every four steps is enough. The first rounds make up to four times as many,
    for the sake of short runs. The temperature is relative to the size of the values, so the
    reward's unit does not matter.

    The horizon 1 / (1 - gamma) grows from 100 steps to 200. With 200 throughout, a body may settle
    for standing still. With 100, a fall costs too little, and the policy swings.

    Source: Sojourn's own, from Haarnoja et al. 2018.

    Departures: as `sac`; 2-step returns, with no off-policy correction and with the entropy bonus
    of the last step only; the actor has RMS normalisation, and learns at every second update; the
    target entropy and the discount are annealed; the temperature is capped; one critic where
    random actions terminate no episode, as in Lee et al. 2025.
    """

    learning_rate: float = setting(2e-3, "Adam's learning rate.")
    horizon: int = setting(32, "Steps of each environment in a rollout.", least=1)
    gamma: float = discount(0.995)
    updates_per_step: float = setting(0.25, "Updates per simulator step (update-to-data ratio).")
    n_step: int = setting(2, "The n of n-step returns.", least=1, most=100)
    layer_norm: bool = setting(True, "RMS normalisation in the critics and the actor.")

    initial_gamma: float = setting(0.99, "A higher gamma is annealed from this one.", most=0.9999)
    temperature: float = setting(0.03, "Initial entropy coefficient, relative to Q.", least=1e-8)
    critics: int = setting(0, "Q-networks; 0 for two if episodes terminate, or else one.", most=10)
    policy_delay: int = setting(2, "Critic updates for each update of the actor.", least=1)
    boost: int = setting(40_000, "The ratio is multiplied by boost / steps so far, within 1 to 4.")

    default_steps: ClassVar = 1_000_000

    @property
    def boost_steps(self) -> int:
        return self.boost

    def create(self, spec: PolicySpec, rng: np.random.Generator) -> SACState:
        terminates = spec.example_steps is None or spec.example_steps.terminated.any()
        critics = self.critics or (2 if terminates else 1)
        state = init_sac(self, self.temperature, spec, rng, critics)
        if spec.start is not None:
            return state
        network = replace(state.actor.model.network, layer_norm=self.layer_norm)
        return state._replace(actor=TrainState.start(replace(state.actor.model, network=network)))

    def annealed_gamma(self, context: UpdateContext) -> Array:
        """Its horizon grows linearly over the budget. A warm start has the whole one at once."""
        if context.reference_actor is not None or self.gamma <= self.initial_gamma:
            return self.gamma
        first, last = 1 / (1 - self.initial_gamma), 1 / (1 - self.gamma)
        return 1 - 1 / (first + (last - first) * context.progress)

    def learn(
        self, state: SACState, batch: Batch, context: UpdateContext
    ) -> tuple[SACState, Metrics]:
        return self.regularised_update(state, batch, context, None)

    def regularised_update(
        self, state: SACState, batch: Batch, context: UpdateContext, penalty: ActorPenalty | None
    ) -> tuple[SACState, Metrics]:
        """`learn`, with a term added to the actor's loss."""
        remaining = jnp.exp(-state.critics.train_state.updates / ENTROPY_UPDATES)
        target = FINAL_ENTROPY + (FIRST_ENTROPY - FINAL_ENTROPY) * remaining
        backup = n_step(batch.steps, self.annealed_gamma(context))
        rule = EntropyRule(
            target, relative=True, max_temperature=max(MAX_TEMPERATURE, self.temperature)
        )
        return sac_update(
            self,
            state,
            backup,
            context,
            entropy_rule=rule,
            policy_delay=self.policy_delay,
            actor_penalty=penalty,
        )
