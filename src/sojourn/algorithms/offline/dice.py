"""Offline RL by distribution correction estimation (DICE): AlgaeDICE and OptiDICE.

Both work with the density ratio w(s, a) of a policy's discounted visitation to the log's.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sojourn.algorithms.offline.conservative import OfflineSAC
from sojourn.algorithms.offline.learner import OfflineLearner, Updated
from sojourn.algorithms.offline.problem import OfflineProblem
from sojourn.core import register, setting
from sojourn.core.settings import preset
from sojourn.data.samplers import Sampler, WithTargetSamples
from sojourn.estimators.behaviour import ActionDensity
from sojourn.learners import Critics, QEnsemble, UpdateContext, q_values
from sojourn.learners.sac import SACState, target_entropy, update_temperature
from sojourn.maths.returns import n_step
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.networks import MLP, Actor, PolicySpec, TrainState


@dataclass(frozen=True)
class DICELearner(OfflineLearner):
    """A learner whose `batch.target` holds a sample of the log's initial states."""

    n_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1)

    def sampler(self, problem: OfflineProblem, steps: Step | None = None) -> Sampler:
        inner = super().sampler(problem)
        return WithTargetSamples(inner, problem.steps, problem.starts, self.batch_size)


@register("offline", "algaedice", unsupported=("discrete", "images", "memory"))
@dataclass(frozen=True)
class AlgaeDICE(DICELearner, OfflineSAC):
    """An off-policy policy gradient through density ratios.

    With delta the soft Bellman error of the critic nu, and s0 an initial state, nu minimises

        E|delta|^p / p + alpha (E[delta] + (1 - gamma) E[nu(s0, pi(s0))])

    The actor maximises the same objective, with delta clipped below at 0 in the first term. There
    the next value is 0.05 of the online critic's and 0.95 of the smaller target critic's. E[delta]
    uses the online critic alone. It lowers the values of the policy's actions and raises those of
    the logged ones, which is how the divergence keeps the policy near the log.

    Source: Nachum et al. 2019.

    Departures: it learns from a fixed log, where the authors' script collects data online; the
    shared offline defaults, as `td3-bc`. Without `preset=paper`, also: alpha is 0.1, not 0.01; the
    divergence is centred on a density ratio of 1, not 0, which adds E[delta]. Without that term,
    the target critics block 95% of the gradient that regularises the policy.
    """

    preset: str = preset()
    power: float = setting(1.5, "The exponent p on the Bellman error.", least=1.01)
    alpha: float = setting(0.1, "Weight of the divergence; a typical reward is 1.")
    centred: bool = setting(True, "Centre the divergence on a density ratio of 1.")
    policy_delay: int = setting(2, "Critic updates for each update of the actor.", least=1)

    presets: ClassVar = {"paper": {"alpha": 0.01, "centred": False}}
    ignores: ClassVar = ("span",)

    def learn(self, state: SACState, batch: Batch, context: UpdateContext) -> Updated[SACState]:
        assert batch.target is not None
        obs, action, reward, discount, next_obs = n_step(batch.steps, self.gamma)
        starts, rate = batch.target.obs, self.learning_rate
        next_noise, start_noise = jax.random.normal(context.key, (2, *action.shape))

        def terms(actor: Actor, nu: QEnsemble) -> tuple[Array, Array, Array]:
            """delta, `[critic, batch]`; the terms that alpha weights; and the policy's entropy."""
            next_action, log_prob = actor(next_obs).sample_and_log_prob(next_noise)
            online = q_values(nu, next_obs, next_action)
            target = q_values(state.critics.target, next_obs, next_action).min(0)
            value = q_values(nu, obs, action)

            def bellman_error(next_value: Array) -> Array:
                return reward + discount * (next_value - state.temperature * log_prob) - value

            start_value = q_values(nu, starts, actor(starts).sample(start_noise)).mean()
            linear = (1 - self.gamma) * start_value
            if self.centred:
                linear += bellman_error(online).mean()
            delta = bellman_error(0.05 * online + 0.95 * target)
            return delta, self.alpha * linear, -log_prob.mean()

        def critic_loss(nu: QEnsemble) -> tuple[Array, Metrics]:
            delta, linear, _ = terms(state.actor.model, nu)
            loss = jnp.mean(abs(delta) ** self.power) / self.power + linear
            return loss, {"critic_loss": loss}

        trained, metrics = state.critics.train_state.apply_gradients(critic_loss, rate)
        target = optax.incremental_update(trained.model, state.critics.target, self.tau)
        state = state._replace(critics=Critics(trained, target))

        def actor_loss(actor: Actor) -> tuple[Array, Array]:
            delta, linear, entropy = terms(actor, trained.model)
            ratio = jax.lax.stop_gradient(jax.nn.relu(delta)) ** (self.power - 1)
            return -jnp.mean(ratio * delta) - linear, entropy

        def update_actor() -> SACState:
            actor, entropy = state.actor.apply_gradients(actor_loss, rate * context.lr_scale)
            log_temperature = update_temperature(
                state.log_temperature, entropy, target_entropy(actor.model, obs), rate
            )
            return SACState(actor, state.critics, log_temperature)

        due = trained.updates % self.policy_delay == 0
        return jax.lax.cond(due, update_actor, lambda: state), metrics


class DICEState(NamedTuple):
    """OptiDICE's networks."""

    actor: TrainState[Actor]
    log_temperature: TrainState[Array]
    dual: TrainState[tuple[MLP, Array]]
    """The Lagrange multipliers: nu(s) of the Bellman flow equation, and lambda of E[w] = 1."""
    advantage: TrainState[MLP]
    """Predicts x(s, a), from which the density ratio of any action follows."""
    behaviour: TrainState[ActionDensity]


def log_ratio(x: Array) -> Array:
    """log w for the w that maximises w x - f(w), where f is the soft chi-squared divergence's."""
    return jnp.where(x < 0, x, jnp.log1p(jax.nn.relu(x)))


def conjugate(x: Array) -> Array:
    """The convex conjugate f*(x) = max_w (w x - f(w))."""
    return jnp.where(x < 0, jnp.expm1(jnp.minimum(x, 0)), x + x**2 / 2)


@register("offline", "optidice", unsupported=("discrete", "images", "memory"))
@dataclass(frozen=True)
class OptiDICE(DICELearner):
    """Solves for the best visitation near the log's.

    It maximises E_d[r] - alpha D_f(d ‖ d_log) over discounted visitations d, through the dual:

        min over nu, lambda of  (1 - gamma) E[nu(s0)] + alpha E[f*(x)] + lambda
        x = (r + gamma nu(s') - nu(s) - lambda) / alpha

    D_f is the soft chi-squared divergence. The optimal density ratio w is exp(x) for x < 0, and
    otherwise 1 + x. The policy minimises KL(pi ‖ w mu) under an entropy constraint, where mu is
    the behaviour policy, fitted by maximum likelihood.

    Source: Lee et al. 2021.

    Departures: the network for x is fitted by regression, which is not the authors' default; the
    shared offline network sizes, batch size, reward scale and learning rate decay, as `td3-bc`.
    """

    alpha: float = setting(0.1, "Weight of the divergence; a typical reward is 1.", least=1e-6)
    head_start: float = setting(0.15, "Fraction of the budget before the actor learns.", most=0.9)

    ignores: ClassVar = ("span", "layer_norm", "tau")

    @property
    def pretraining_share(self) -> float:
        return self.head_start

    def create(self, spec: PolicySpec, rng: np.random.Generator) -> DICEState:
        states, actions = spec.features, spec.spaces.actions.size
        nu = MLP.create(rng, (states, *self.hidden, 1), output_gain=0.1)
        advantage = MLP.create(rng, (states + actions, *self.hidden, 1), output_gain=0.1)
        actor = spec.actor(rng, self.hidden, "relu", "squashed", 0.15)
        behaviour = ActionDensity.create(rng, spec, self.hidden)
        parts = actor, np.zeros((), "f4"), (nu, np.zeros((), "f4")), advantage, behaviour
        return DICEState._make(map(TrainState.start, parts))

    def learn(self, state: DICEState, batch: Batch, context: UpdateContext) -> Updated[DICEState]:
        assert batch.target is not None
        obs, action, reward, discount, next_obs = n_step(batch.steps, self.gamma)
        states, rate = jnp.stack([obs, next_obs, batch.target.obs]), self.learning_rate

        def dual_loss(dual: tuple[MLP, Array]) -> tuple[Array, tuple[Array, Array]]:
            # Adding lambda to nu as a constant also counts the absorbing state after a termination.
            value, next_value, start_value = dual[0](states)[..., 0] + dual[1] / (1 - self.gamma)
            x = (reward + discount * next_value - value) / self.alpha
            loss = (1 - self.gamma) * start_value.mean() + self.alpha * conjugate(x).mean()
            return loss, (x, loss)

        def predict_x(network: MLP, action: Array) -> Array:
            return network(jnp.hstack([obs, action]))[:, 0]

        dual, (x, loss) = state.dual.apply_gradients(dual_loss, rate)
        advantage, _ = state.advantage.apply_gradients(
            lambda network: (jnp.mean((predict_x(network, action) - x) ** 2), ()), rate
        )
        behaviour, _ = state.behaviour.apply_gradients(lambda mu: mu.loss(obs, action), rate)
        state = state._replace(dual=dual, advantage=advantage, behaviour=behaviour)
        metrics = {"critic_loss": loss, "ratio": jnp.exp(log_ratio(x)).mean()}
        if context.pretraining:
            return state, metrics

        def actor_loss(actor: Actor) -> tuple[Array, Array]:
            noise = jax.random.normal(context.key, action.shape)
            sampled, log_prob = actor(obs).sample_and_log_prob(noise)
            log_mu = behaviour.model.log_prob(obs, sampled)
            log_target = log_mu + log_ratio(predict_x(advantage.model, sampled))
            entropy_weight = 1 + jnp.exp(state.log_temperature.model)
            return jnp.mean(entropy_weight * log_prob - log_target), -log_prob.mean()

        actor, entropy = state.actor.apply_gradients(actor_loss, rate * context.lr_scale)
        log_temperature = update_temperature(
            state.log_temperature, entropy, target_entropy(actor.model, obs), rate
        )
        return state._replace(actor=actor, log_temperature=log_temperature), metrics
