"""Soft actor-critic (SAC), with an update rule that the offline learners share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core import register, setting
from sojourn.learners.base import UpdateContext
from sojourn.learners.critics import Critics, Penalty, QEnsemble, QSettings, policy_loss, q_values
from sojourn.learners.online import WARM_START_NOISE, OffPolicyLearner
from sojourn.maths.returns import Backup, n_step
from sojourn.mdp import Array, Batch, Metrics
from sojourn.networks import Actor, PolicySpec, TrainState

Prior = Callable[[Array, Array], Array]
"""A fixed term f(s, a) of the value, with Q = f + the critics' output, as in Fisher-BRC."""
ActorPenalty = Callable[[Actor], Array]


class SACState(NamedTuple):
    actor: TrainState[Actor]
    critics: Critics
    log_temperature: TrainState[Array]

    @property
    def temperature(self) -> Array:
        return jnp.exp(self.log_temperature.model)


class EntropyRule(NamedTuple):
    """How SAC's entropy bonus is tuned and used."""

    target: Array = -1.0
    """The entropy sought for each continuous action. Discrete ones seek half the maximum."""
    in_targets: bool = True
    """Whether the bonus is in the critics' targets, and not only in the actor's loss."""
    relative: bool = False
    """Whether the temperature is in units of `Critics.scale`, and not of the reward."""
    max_temperature: float = math.inf


PAPERS_RULE = EntropyRule()


def target_entropy(actor: Actor, obs: Array, rule: EntropyRule = PAPERS_RULE) -> Array:
    if actor.spaces.discrete:
        return 0.5 * actor.uniform(obs).entropy().mean()
    return rule.target * actor.spaces.actions.size


def update_temperature(
    state: TrainState[Array], entropy: Array, target: Array, rate: Array
) -> TrainState[Array]:
    """One gradient step of the log temperature on log(alpha) * (entropy - target)."""
    return state.apply_gradients(lambda log_alpha: (log_alpha * (entropy - target), ()), rate)[0]


def init_sac(
    learner: QSettings,
    temperature: float,
    spec: PolicySpec,
    rng: np.random.Generator,
    critics: int = 2,
) -> SACState:
    actor = spec.actor(rng, learner.hidden, "relu", "squashed", WARM_START_NOISE)
    log_alpha = np.array(math.log(temperature), np.float32)
    ensemble = learner.create_critics(spec, rng, critics)
    return SACState(TrainState.start(actor), ensemble, TrainState.start(log_alpha))


def sac_update(
    learner: QSettings,
    state: SACState,
    backup: Backup,
    context: UpdateContext,
    penalty: Penalty | None = None,
    prior: Prior | None = None,
    *,
    entropy_rule: EntropyRule = PAPERS_RULE,
    policy_delay: int = 1,
    actor_penalty: ActorPenalty | None = None,
) -> tuple[SACState, Metrics]:
    """One step of the critics, and at every `policy_delay`-th also of the actor and alpha.

        V(s')      = min_i Q_target_i(s', a') - alpha * log pi(a' | s')
        actor loss = E[alpha * log pi(a | s) - min_i Q_i(s, a)]

    `a` and `a'` are sampled from the actor. After a warm start `policy_loss` adds a constraint.
    """
    rate, actor, spaces = learner.rate(context), state.actor.model, state.actor.model.spaces
    alpha = state.temperature * (state.critics.scale if entropy_rule.relative else 1)
    next_noise, noise = jax.random.normal(context.key, (2, len(backup.obs), spaces.actions.size))
    value, entropy = soft_value(actor, state.critics.target, backup.next_obs, next_noise, prior)
    if entropy_rule.in_targets:
        value += alpha * entropy
    if prior is not None:
        backup = backup._replace(reward=backup.reward - prior(backup.obs, backup.action))
    critics, metrics = state.critics.fit(backup, value, rate, learner.tau, penalty)

    def actor_loss(actor: Actor) -> tuple[Array, Array]:
        value, entropy = soft_value(actor, critics.online, backup.obs, noise, prior)
        value = (value + alpha * entropy) / critics.scale
        loss = policy_loss(value, actor, backup.obs, context, learner.proximal_weight(context))
        return loss + (actor_penalty(actor) if actor_penalty else 0), entropy.mean()

    def update_actor() -> SACState:
        updated, entropy = state.actor.apply_gradients(actor_loss, rate * context.lr_scale)
        target = target_entropy(actor, backup.obs, entropy_rule)
        # A discrete warm start is far below the target, and cannot follow until it is released.
        alpha_rate = rate * context.lr_scale if spaces.discrete else rate
        log_alpha = update_temperature(state.log_temperature, entropy, target, alpha_rate)
        capped = jnp.minimum(log_alpha.model, math.log(entropy_rule.max_temperature))
        log_alpha = log_alpha._replace(model=capped)
        return SACState(updated, critics, log_alpha)

    metrics |= {"entropy": entropy.mean(), "temperature": alpha}
    if policy_delay == 1:
        return update_actor(), metrics
    due = critics.train_state.updates % policy_delay == 0
    return jax.lax.cond(due, update_actor, lambda: state._replace(critics=critics)), metrics


def initial_temperature(default: float) -> float:
    return setting(default, "Initial entropy coefficient, which is then tuned.", least=1e-8)


@register("train", "sac")
@dataclass(frozen=True)
class SAC(OffPolicyLearner):
    """Soft actor-critic; off-policy, and needs the fewest steps.

        maximise E[min_i Q_i(s, a) - alpha * log pi(a | s)],  a ~ pi(s)

    The temperature alpha is tuned to reach a target entropy. Choose it when simulator steps are
    expensive. The default networks learn as much as the paper's for a quarter of the arithmetic.

    Source: Haarnoja et al. 2018.

    Departures: 2x128 networks and batches of 128; critics with RMS normalisation, weight
    normalisation and PopArt; a cosine decay of the learning rate; a Polyak average of the actor as
    the saved policy; discrete actions are summed over, not sampled, with a target entropy of half
    the maximum.
    """

    temperature: float = initial_temperature(0.2)
    noise: float = setting(0.0, "Standard deviation of noise added to the policy's own.")

    @property
    def added_noise(self) -> float:
        return self.noise

    def create(self, spec: PolicySpec, rng: np.random.Generator) -> SACState:
        return init_sac(self, self.temperature, spec, rng)

    def learn(
        self, state: SACState, batch: Batch, context: UpdateContext
    ) -> tuple[SACState, Metrics]:
        return sac_update(self, state, n_step(batch.steps, self.gamma), context)


def soft_value(
    actor: Actor, q_networks: QEnsemble, obs: Array, noise: Array, prior: Prior | None
) -> tuple[Array, Array]:
    """`[batch]` estimates of E_pi[min_i Q_i(s, a)] and of the entropy; exact if discrete."""
    distribution = actor(obs)
    if actor.spaces.discrete:
        return distribution.expected_min_q(q_values(q_networks, obs)), distribution.entropy()
    action, log_prob = distribution.sample_and_log_prob(noise)
    # Not `min(0)`: its gradient divides by a count of ties, which is 0 if XLA rounds two ways.
    value = reduce(jnp.minimum, q_values(q_networks, obs, action))
    return value + (prior(obs, action) if prior else 0), -log_prob
