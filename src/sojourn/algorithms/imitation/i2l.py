"""Indirect imitation learning (I2L), from states alone and under other dynamics."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from sojourn.algorithms.imitation.adversarial import Adversarial, AdversarialState
from sojourn.algorithms.imitation.matching import MatchingContext, prepare_matching
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.core import register, setting
from sojourn.core.settings import prefixed, preset
from sojourn.data.best_episodes import BestEpisodes
from sojourn.estimators.discriminator import (
    ClippedCritic,
    Discriminator,
    DiscriminatorState,
    RewardDiscriminator,
    scan_fit,
)
from sojourn.estimators.distance import occupancy_weights
from sojourn.estimators.features import FeatureSpec
from sojourn.learners import PPO, OnlineLearner, UpdateContext
from sojourn.mdp import Batch, Metrics, Step
from sojourn.networks import Actor
from sojourn.training.round import TrainingState
from sojourn.training.run import Run

CRITIC_INPUT_SCALE = 0.6
"""Larger inputs saturate a critic with clipped weights, which then scores all episodes alike."""
PAPER = {"fits_per_update": 5, "critic_epochs": 4, "raw_states": True, "trim": 0}
PAPER |= prefixed(
    "discriminator", batch_size=410, learning_rate=3e-4, activation="tanh", per_dimension=True
)
PAPER |= prefixed(
    "learner",
    envs=1,
    horizon=2048,
    learning_rate=1e-4,
    epochs=5,
    batch_size=64,
    noise=1.0,
    min_noise=0,
)


class I2LState(NamedTuple):
    adversarial: AdversarialState
    critic: DiscriminatorState


@register("imitate", "i2l", needs=("env",), unsupported=("memory",))
@dataclass(frozen=True)
class I2L:
    """Indirect imitation: imitates its own most expert-like episodes.

    A priority buffer B of the learner's own episodes replaces the demonstrations in AIRL. A
    Wasserstein critic c of states ranks episodes for B by their sum of c(s), where

        W(B, expert) = max over 1-Lipschitz c of E_expert[c(s)] - E_B[c(s)]

    B shares the learner's dynamics and action space, so the expert's may differ from both. The
    error of using B is at most the reward's Lipschitz constant times W, which is logged as
    `wasserstein`.

    Source: Gangwani and Peng 2020.

    Departures: PPO has 8 environments, larger minibatches, a higher rate, and less noise, with a
    floor; the critic sees standardised states, weighted towards those that separate the
    demonstrations from random actions; the discriminator has ReLU and a higher rate, and does not
    divide log π by the number of actions; both have smaller batches; the steps before a fall are
    left out of the buffer; `preset=paper` undoes these; PPO's rate decays; the buffer is ranked
    again whenever an episode ends; if demonstrations terminate, a terminated episode is ranked as
    if it stayed at its last step until the horizon; fixed statistics standardise the other
    networks' inputs; actions are clipped, not squashed; no policy with memory.
    """

    learner: OnlineLearner = PPO(envs=8, horizon=256, gamma=0.99, min_noise=0.25)
    """The reward holds log π, which would shrink the noise until no better episode is found."""
    discriminator: RewardDiscriminator = RewardDiscriminator(
        shaped=False, positivity=2.0, activation="relu", per_dimension=False
    )
    critic: Discriminator = ClippedCritic()
    capacity: int = setting(5, "Episodes in the priority buffer.", least=1)
    fits_per_update: int = setting(16, "Discriminator updates per round.", least=1)
    critic_epochs: int = setting(1, "Critic updates for each of the discriminator.", least=1)
    raw_states: bool = setting(False, "The critic sees states in the task's own units.")
    trim: int = setting(100, "Steps before a fall that are left out of the priority buffer.")
    preset: str = preset()

    presets: ClassVar = {"paper": PAPER}
    ignores: ClassVar = ("learner.span", "critic.batch_size")

    @property
    def _adversarial(self) -> Adversarial:
        return Adversarial(self.learner, self.discriminator, self.fits_per_update, absorbing=False)

    def check(self, problem: ImitationProblem) -> None:
        self._adversarial.check(problem)

    def solve(self, run: Run, problem: ImitationProblem) -> None:
        matching = prepare_matching(run, problem, problem.demos, relative_reward=True)
        scaler = matching.obs_stats.scaler(matching.task.spaces.observations.pixels)
        shape = self.fits_per_update, self.discriminator.batch_size
        inner, expert = self.learner.sampler(matching.spec), matching.target._replace(action=None)
        # Terminating is a fall, unless the demonstrations show an end to reach.
        horizon, trim = (matching.task.max_steps, 0) if expert.terminated.any() else (0, self.trim)
        sampler = BestEpisodes(inner, expert, self.capacity, shape, trim)

        def priority(critic: DiscriminatorState, episode: Step) -> float:
            scores = self.critic.score(critic, episode.map_obs(scaler))
            weights = occupancy_weights(episode, horizon)
            total = float(scores @ weights)
            return total if total > 0 else total / weights.sum()  # no gain from ending early

        def update_priority(state: TrainingState) -> None:
            sampler.priority = partial(priority, jax.device_get(state.learner.critic))

        adversarial = self._adversarial.init(matching, run.rng)
        state = I2LState(adversarial, self.critic.init(self._critic_inputs(matching), run.rng))
        matching.train(run, self.learner, self, state, sampler, before_round=update_priority)

    def _critic_inputs(self, matching: MatchingContext) -> FeatureSpec:
        """Half of their weight is on the discriminative features, and half is spread over all.

        Episodes differ more in posture than in speed, so equal weights would rank by posture.
        """
        spec = matching.feature_spec
        if self.raw_states:
            units = spec.spaces.observations.low_resolution(matching.obs_stats.deviation)
            return spec._replace(relative_features=np.diag(units))
        assert spec.discriminative is not None
        weights = spec.discriminative.weights
        gains = np.diag(CRITIC_INPUT_SCALE * (len(weights) ** -0.5 + np.sqrt(weights)))
        if spec.relative_features is not None:
            gains = spec.relative_features @ gains
        return spec._replace(relative_features=gains)

    def actor(self, state: I2LState) -> Actor:
        return self._adversarial.actor(state.adversarial)

    def update(
        self, state: I2LState, batch: Batch, context: UpdateContext
    ) -> tuple[I2LState, Metrics]:
        """`batch.target` samples the priority buffer, and `batch.reference` the demonstrations."""
        critic_key, adversarial_key = jax.random.split(context.key)
        order = np.tile(np.arange(self.fits_per_update), self.critic_epochs)
        kept, expert = jax.tree.map(lambda field: field[order], (batch.target, batch.reference))
        critic, critic_metrics = scan_fit(self.critic.fit, state.critic, kept, expert, critic_key)
        context = context._replace(key=adversarial_key)
        adversarial, metrics = self._adversarial.update(state.adversarial, batch, context)
        return I2LState(adversarial, critic), metrics | critic_metrics
