"""Stationary distribution matching (SDM): SDM-GAN and SDM-WGAN."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sojourn.algorithms.offline.learner import Updated
from sojourn.algorithms.offline.model_based import ModelBasedOffline
from sojourn.algorithms.offline.problem import OfflineProblem
from sojourn.core import InputError, register, setting
from sojourn.core.settings import preset
from sojourn.data.samplers import Sampler, WithTargetSamples
from sojourn.estimators.dynamics_ensemble import DynamicsEnsemble
from sojourn.estimators.objectives import label_smoothed_loss, non_saturating_loss, wgan_gp_loss
from sojourn.evaluation.ope.model_based import ModelBasedSettings
from sojourn.learners import Critics, UpdateContext, q_values
from sojourn.maths.returns import Backup, n_step
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.networks import MLP, Actor, PolicySpec, TrainState
from sojourn.networks.multimodal import NOISE_LIMIT, energy_score
from sojourn.training.loop import run_stage
from sojourn.training.run import Run

STATE_NOISE = 3e-4
"""Standard deviation of the smoothing noise on standardised states."""
ADAM_BETA1 = 0.4
"""Adam's momentum for the actor and the discriminator."""
VALUE_SCALE_RATE = 0.005
"""Rate of the moving average of |Q| that normalises the actor's loss."""
EARLY_STEPS, MAX_EARLY_WEIGHT = 50, 20
"""The time constant of the extra sampling weight on an episode's first steps, and its cap."""
MIN_SPREAD = 0.02
"""Added to each action's residual standard deviation, by which the cloning loss divides."""
PAPER_PRESET = {
    "updates": 1_000_000,
    "batch_size": 512,
    "compared": 1.0,
    "hidden": (400, 300),
    "discriminator": (400, 300),
    "layer_norm": False,
    "learning_rate": 3e-4,
    "generator_rate": 2e-4,
    "tau": 0.005,
    "n_step": 1,
    "copies": 50,
    "alpha": 10.0,
    "warm_start": 0.04,
    "pretraining_rate": 2e-4,
    "pretrain_critics": False,
    "cloning": 0.0,
    "output_noise": False,
    "early": 0.0,
    "edge": 1 - 1e-7,
    "real": 0.5,
    "easing": 5000,
    "rollout_steps": 32_000,
    "capacity": 640_000,
    "models.hidden": (200,) * 4,
    "models.members": 7,
    "models.elites": 5,
    "models.learning_rate": 1e-3,
    "models.updates": 1_000_000,
}


class SDMState(NamedTuple):
    actor: TrainState[Actor]
    """Its `log_std`, if any, is that of the output noise, which only training adds."""
    target_actor: Actor
    critics: Critics
    discriminator: TrainState[MLP]
    value_scale: Array
    """A moving average of the size of the next states' values."""
    models: DynamicsEnsemble | None
    """Frozen. `solve` sets it before the first update."""


@register("offline", "sdm-gan", unsupported=("discrete", "images", "memory"))
@dataclass(frozen=True)
class SDMGAN(ModelBasedOffline):
    """Regularises the policy's stationary distribution with a GAN.

    If the log's state-action distribution were stationary under the policy, one step of the policy
    in the dynamics ensemble would leave it unchanged. A discriminator C tests that: it tells logged
    pairs from the policy's pairs, at a batch's states and at their successors in the ensemble. The
    actor is a generator pi(s, z) with noise z, and minimises

        -alpha E[min Q(s, pi(s, z))] / E|Q| - matching E[log C(policy's pairs)]

    The saved policy takes the action of highest Q among those from `candidates` fixed values of z.
    `preset=paper` gives the paper's recipe.

    Source: Yang et al. 2022.

    Departures: states and rewards are standardised; target values are clipped to the range that
    the rewards allow; no critic update is skipped; the critics' loss is squared, not Huber;
    activations are ReLU; z has at most half as many entries as the state, where the authors use 50
    on some tasks; its fixed values are divided by the number of action dimensions; the actor's
    learning rate decays. Without `preset=paper`, also: far fewer and smaller updates, with smaller
    networks; tau is 0.15, not 0.005; one copy of each next state, not 50; logged steps have n-step
    returns; the critics learn during pretraining; the actor has a cloning loss, which is weak after
    pretraining; the generator has Gaussian output noise in training; the first steps of episodes
    are sampled more often; a fifth of each batch is synthetic as soon as pretraining ends.
    """

    preset: str = preset()
    alpha: float = setting(10.0, "Weight of the normalised Q value; larger regularises less.")
    tau: float = setting(0.15, "Polyak averaging rate of the target networks.", most=1)
    n_step: int = setting(10, "The most rewards summed before bootstrapping.", least=1, most=100)
    early: float = setting(1.0, "Extra draws from episodes' first steps, per uniform one.", most=10)
    real: float = setting(0.8, "Fraction of a batch that is logged, not synthetic.", most=1)
    horizon: int = setting(3, "Length of a model rollout, in steps.", least=1)
    matching: float = setting(1.0, "Weight of the adversarial loss in the actor's loss.")
    noise_size: int = setting(10, "Entries of the noise z; at most half the state's.", least=1)
    output_noise: bool = setting(True, "In training, add learned Gaussian noise to each action.")
    candidates: int = setting(10, "Actions that the saved policy ranks by Q.", least=1, most=100)
    copies: int = setting(1, "Noisy copies of the next state in a TD target.", least=1)
    compared: float = setting(0.5, "Fraction of a batch that the discriminator sees.", most=1)
    discriminator: tuple[int, ...] = setting((128, 128), "Widths of its hidden layers.", least=1)
    generator_rate: float = setting(5e-4, "Learning rate of the actor and the discriminator.")
    warm_start: float = setting(0.2, "Fraction of the budget that pretrains the GAN.", most=1)
    pretraining_rate: float = setting(3e-3, "The actor's initial learning rate in pretraining.")
    pretrain_critics: bool = setting(True, "Train the critics in pretraining too.")
    cloning: float = setting(3.0, "Weight of the energy-score cloning loss in pretraining.")
    cloning_kept: float = setting(0.02, "Fraction of that weight that stays afterwards.", most=1)
    edge: float = setting(0.99, "Bound on logged actions before their atanh.", most=1 - 1e-7)
    easing: int = setting(0, "Updates per 0.1 fall of the logged fraction to `real`; 0 is at once.")
    # Few episodes, since each action costs a pass of the actor and the critic for every candidate.
    verdict: ModelBasedSettings = ModelBasedSettings(episodes=50)

    presets: ClassVar = {"paper": PAPER_PRESET}
    ignores: ClassVar = ("span",)

    def check(self, problem: OfflineProblem) -> None:
        super().check(problem)
        if (start := problem.spec.start) and start.actor.head != "ranked":
            raise InputError("SDM can only go on from a run of sdm-gan or sdm-wgan.")

    @property
    def pretraining_share(self) -> float:
        return self.warm_start

    @property
    def _compared_rows(self) -> int:
        return max(round(self.compared * self.batch_size), 1)

    def real_rows(self, updates: int) -> int:
        fraction = 1 - 0.1 * (updates // self.easing) if self.easing else 0
        return round(max(fraction, self.real) * self.batch_size)

    def sampled_rows(self, problem: OfflineProblem) -> np.ndarray:
        """Early steps repeat: they are rare in a log of long episodes, yet decide every one."""
        rows = problem.log.usable
        weight = np.exp(-problem.log.age[rows] / EARLY_STEPS)
        extra = np.minimum(self.early * weight / weight.mean(), MAX_EARLY_WEIGHT)
        return rows.repeat(1 + np.rint(extra).astype(int))

    def sampler(self, problem: OfflineProblem, steps: Step | None = None) -> Sampler:
        """Batches whose `target` holds the logged pairs that the discriminator takes as real."""
        pairs, rows = problem.steps._replace(reward=None, next_obs=None), self.sampled_rows(problem)
        inner = self.sampler_of_rows(problem.spec, problem.steps, rows)
        return WithTargetSamples(inner, pairs, rows, 2 * self._compared_rows)

    def solve(self, run: Run, problem: OfflineProblem) -> None:
        models, learner = self.fit_dynamics(run, problem), self.with_limited_n_step(problem)
        state = learner.initial_state(run, problem, models=models)
        state = learner.pretrain(run, learner.sampler(problem), state, saves_policy=True)
        run_stage(run, learner.model_stage(run, problem, models), state)

    def create(self, spec: PolicySpec, rng: np.random.Generator) -> SDMState:
        states, actions = spec.features, spec.spaces.actions.size
        noise_size = min(self.noise_size, max(states // 2, 1))
        noise = rng.standard_normal((self.candidates, noise_size), "f4")
        # The truncation trick. The best of several outlying actions would exploit Q's errors.
        noise = (noise / actions).clip(-NOISE_LIMIT, NOISE_LIMIT)
        network = MLP.create(rng, (states + noise_size, *self.hidden, actions), output_gain=0.5)
        actor = Actor(network, None, "ranked", spec.spaces, fixed_noise=noise)
        if spec.start:
            actor = replace(spec.start.actor, critic=None)
        if self.output_noise:
            actor = replace(actor, log_std=np.full(actions, -1, "f4"))
        critics = self.create_critics(spec, rng)
        classifier = TrainState.start(MLP.create(rng, (states + actions, *self.discriminator, 1)))
        return SDMState(TrainState.start(actor), actor, critics, classifier, np.float32(1), None)

    def inner_actor(self, state: SDMState) -> Actor:
        return replace(state.actor.model, log_std=None, critic=state.critics.online[0])

    def learn(self, state: SDMState, batch: Batch, context: UpdateContext) -> Updated[SDMState]:
        assert batch.target is not None
        backup = n_step(batch.steps, self.gamma)
        critic_key, model_key, actor_key, cloning_key, gan_key = jax.random.split(context.key, 5)
        metrics: Metrics = {}
        if self.pretrain_critics or not context.pretraining:
            next_value = self._next_value(state, backup, critic_key)
            critics, metrics = state.critics.fit(backup, next_value, self.learning_rate, self.tau)
            change = VALUE_SCALE_RATE * (abs(next_value).mean() - state.value_scale)
            state = state._replace(critics=critics, value_scale=state.value_scale + change)

        obs, noise, weight = self._fake_states(state, backup, model_key)
        logged, limit = batch.target, math.atanh(self.edge)
        real = jnp.hstack([logged.obs, jnp.arctanh(logged.action.clip(-self.edge, self.edge))])

        def fake_pairs(actor: Actor) -> Array:
            """Clipped as the real ones are, or saturated actions would tell them apart."""
            return jnp.hstack([obs, _pre_tanh(actor, obs, noise).clip(-limit, limit)])

        def actor_loss(actor: Actor) -> tuple[Array, None]:
            score = state.discriminator.model(fake_pairs(actor))[:, 0]
            loss = self.matching * jnp.mean(weight * self.generator_loss(score))
            cloning = self.cloning * _cloning_loss(actor, logged, cloning_key)
            if context.pretraining:
                return loss + cloning, None
            action = jnp.tanh(_pre_tanh(actor, backup.obs, _noise(actor, backup.obs, actor_key)))
            value = q_values(state.critics.online, backup.obs, action).min(0).mean()
            return loss + self.cloning_kept * cloning - self.alpha * value / state.value_scale, None

        def update_actor() -> tuple[TrainState[Actor], Actor]:
            rate = self.pretraining_rate if context.pretraining else self.generator_rate
            rate *= context.lr_scale
            actor, _ = state.actor.apply_gradients(actor_loss, rate, momentum=ADAM_BETA1)
            return actor, optax.incremental_update(actor.model, state.target_actor, self.tau)

        due = state.discriminator.updates % 2 == 0
        actor, target = jax.lax.cond(due, update_actor, lambda: (state.actor, state.target_actor))
        fake = fake_pairs(state.actor.model)
        discriminator, loss = state.discriminator.apply_gradients(
            lambda network: (self.discriminator_loss(network, fake, real, weight, gan_key),) * 2,
            self.generator_rate,
            momentum=ADAM_BETA1,
        )
        state = state._replace(actor=actor, target_actor=target, discriminator=discriminator)
        return state, metrics | {"discriminator_loss": loss}

    def generator_loss(self, score: Array) -> Array:
        """The adversarial loss of each of the policy's pairs, from the discriminator's output."""
        return non_saturating_loss(score)

    def discriminator_loss(
        self, network: MLP, fake: Array, real: Array, weight: Array, key: Array
    ) -> Array:
        return label_smoothed_loss(network, fake, real, weight, key)

    def _next_value(self, state: SDMState, backup: Backup, key: Array) -> Array:
        """V(s'): the mean over noisy copies of s' of 0.75 min Q' + 0.25 max Q', clipped."""
        assert state.models is not None
        state_key, action_key = jax.random.split(key)
        obs = jnp.broadcast_to(backup.next_obs, (self.copies, *backup.next_obs.shape))
        if self.copies > 1:
            obs = obs.at[1:].add(STATE_NOISE * jax.random.normal(state_key, obs[1:].shape))
        actor = state.target_actor
        action = jnp.tanh(_pre_tanh(actor, obs, _noise(actor, obs, action_key)))
        values = q_values(state.critics.target, obs, action)
        low, high = state.models.reward_range / (1 - self.gamma)
        value = (0.75 * values.min(0) + 0.25 * values.max(0)).mean(0)
        return value.clip(jnp.minimum(low, 0), jnp.maximum(high, 0))

    def _fake_states(self, state: SDMState, backup: Backup, key: Array) -> tuple[Array, ...]:
        """Some of the batch's states, followed by their successors under the policy in the models.

        Also returns the generator's noise for each, and weights that mask the terminal steps.
        """
        assert state.models is not None
        state_key, action_key, model_key = jax.random.split(key, 3)
        # Evenly spaced rows keep the batch's mix of logged and synthetic steps.
        rows = np.linspace(0, len(backup.obs), self._compared_rows, endpoint=False).astype(int)
        actor, obs = state.actor.model, backup.obs[rows]
        obs += STATE_NOISE * jax.random.normal(state_key, obs.shape)
        noise = _noise(actor, jnp.vstack([obs, obs]), action_key)
        action = jnp.tanh(_pre_tanh(actor, obs, noise[: len(obs)]))
        model_noise = jax.random.normal(model_key, (len(obs), obs.shape[1] + 1))
        step = state.models.step(obs, action, model_noise)
        non_terminal = backup.discount[rows] > 0
        mask = jnp.concatenate([non_terminal, non_terminal & ~step.terminated])
        return jnp.vstack([obs, step.next_obs]), noise, mask / jnp.maximum(mask.mean(), 1e-3)


@register("offline", "sdm-wgan", unsupported=("discrete", "images", "memory"))
@dataclass(frozen=True)
class SDMWGAN(SDMGAN):
    """SDM-GAN with a Wasserstein critic.

    The actor's adversarial loss is -E[C(policy's pairs)]. With the gradient penalty taken at random
    interpolates, C minimises

        E[C(policy's pairs)] - E[C(logged pairs)] + slope_penalty E[(‖∇C‖ - 1)²]

    Source: Yang et al. 2022.

    Departures: as `sdm-gan`.
    """

    slope_penalty: float = setting(10.0, "Weight of the gradient penalty.")

    def generator_loss(self, score: Array) -> Array:
        return -score

    def discriminator_loss(
        self, network: MLP, fake: Array, real: Array, weight: Array, key: Array
    ) -> Array:
        return wgan_gp_loss(network, fake, real, weight, key, self.slope_penalty)


def _noise(actor: Actor, obs: Array, key: Array) -> Array:
    """For each state, z followed by the output noise, if there is any."""
    outputs = 0 if actor.log_std is None else len(actor.log_std)
    shape = (*obs.shape[:-1], actor.noise_size + outputs)
    return jax.random.normal(key, shape).clip(-NOISE_LIMIT, NOISE_LIMIT)


def _pre_tanh(actor: Actor, obs: Array, noise: Array) -> Array:
    """The generator's actions before their tanh, which is how the discriminator sees them.

    Output noise explains a log's independent exploration noise, which leaves z for its modes.
    Without it, a z with fewer entries than the action cannot match the log.
    """
    z, output_noise = jnp.split(noise, [actor.noise_size], axis=-1)
    action = actor.network(jnp.concatenate([obs, z], axis=-1))
    if actor.log_std is None:
        return action
    return action + jnp.exp(actor.log_std) * output_noise


def _cloning_loss(actor: Actor, logged: Step, key: Array) -> Array:
    """The energy score of two generated actions against the logged one, in units of the residuals.

    Like a log-likelihood, it grows with the number of action dimensions, and holds most firmly
    those that vary least in the log, where Q's gradient is least reliable.
    """
    obs = jnp.stack([logged.obs, logged.obs], axis=1)
    samples = jnp.tanh(_pre_tanh(actor, obs, _noise(actor, obs, key)))
    residual = jax.lax.stop_gradient(samples[:, 0] - logged.action)
    spread = jnp.sqrt((residual**2).mean(0)) + MIN_SPREAD
    return math.sqrt(len(spread)) * energy_score(samples / spread, logged.action / spread).mean()
