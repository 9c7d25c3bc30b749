"""Adversarial imitation learning: GAIL, GAIfO, DAC and AIRL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.algorithms.imitation.matching import MatchingContext, StageOptions, prepare_matching
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.core import Capabilities, InputError, register, setting
from sojourn.core.registry import DEFAULT_SUPPORT
from sojourn.estimators.discriminator import (
    Discriminator,
    RewardDiscriminator,
    Shaped,
    scan_fit,
)
from sojourn.learners import PPO, Learner, OnlineLearner, UpdateContext
from sojourn.learners.on_policy import OnPolicyLearner
from sojourn.learners.sac import SAC
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.mdp.step import checked_reward
from sojourn.networks import Actor
from sojourn.training.round import TrainingState
from sojourn.training.run import Run

FITS_PER_ROUND = 16
"""Discriminator updates for each update of an on-policy learner, which spans a whole round."""


class _Derived(int):
    """A default that came from the learner, and so follows it through `dataclasses.replace`."""


class AdversarialState(NamedTuple):
    """The states of the two parts. Their types depend on the parts."""

    learner: Any
    discriminator: Any


@dataclass(frozen=True)
class Adversarial:
    """Adversarial imitation, from any RL learner and any discriminator.

    Each update fits the discriminator to separate the demonstrations from the learner's steps, and
    then updates the learner on the discriminator's reward r. Rewards are computed when a batch is
    used, so those of replayed steps are never stale.

    A terminal step is absorbing: its reward is r / (1 - gamma). The discriminator also gets a
    terminal flag as an input. So the demonstrations decide whether terminating is good, and the
    sign of r does not: there is no survival bias.
    """

    learner: OnlineLearner = PPO()
    discriminator: Discriminator | RewardDiscriminator | Shaped = Discriminator()
    fits_per_update: int = setting(0, "Discriminator updates per update of the learner.", least=1)
    """The default of 0 becomes `FITS_PER_ROUND` with an on-policy learner, and otherwise 1."""
    end_weight: int = setting(10, "Extra sampling weight of terminal steps in the discriminator.")
    absorbing: bool = setting(True, "Absorbing terminal states: their reward is r / (1 - gamma).")

    job: ClassVar[str] = "imitate"
    supports: ClassVar[Capabilities] = DEFAULT_SUPPORT

    def __post_init__(self) -> None:
        if isinstance(self.discriminator, OnlineLearner):
            raise InputError("Adversarial takes the learner first, and then the discriminator.")
        if self.fits_per_update == 0 or isinstance(self.fits_per_update, _Derived):
            fits = FITS_PER_ROUND if isinstance(self.learner, OnPolicyLearner) else 1
            object.__setattr__(self, "fits_per_update", _Derived(fits))

    @property
    def needs(self) -> Capabilities:
        if "a" in self.discriminator.view or isinstance(self.discriminator, RewardDiscriminator):
            return "actions", "env"
        return ("env",)

    def check(self, problem: ImitationProblem) -> None:
        self.learner.check(problem.spec)
        has_log_policy = isinstance(self.learner, OnPolicyLearner) and not problem.spec.has_memory
        if isinstance(self.discriminator, RewardDiscriminator) and not has_log_policy:
            raise InputError(
                "This method's discriminator needs the probability of each action on its own, so "
                "it takes ppo or trpo, and no memory. For a policy with memory, use gail or gaifo."
            )

    def solve(self, run: Run, problem: ImitationProblem) -> None:
        matching = prepare_matching(run, problem, problem.demos)
        self.train_adversarial(run, matching, self.init(matching, run.rng))

    def train_adversarial(
        self,
        run: Run,
        matching: MatchingContext,
        state: Any,
        wrapper: Learner | None = None,
        **options: Unpack[StageOptions],
    ) -> TrainingState:
        """Run the online stage from `state`. The loop calls `update`, as for any `Learner`.

        Given a `wrapper` around this object, it calls the wrapper's, and `state` is the wrapper's.
        """
        shape = self.fits_per_update, self.discriminator.batch_size
        sampler = matching.sampler(self.learner, shape, self.end_weight)
        return matching.train(run, self.learner, wrapper or self, state, sampler, **options)

    def init(self, matching: MatchingContext, rng: np.random.Generator) -> AdversarialState:
        learner = self.learner.init(matching.spec, rng)
        return AdversarialState(learner, self.discriminator.init(matching.feature_spec, rng))

    def actor(self, state: AdversarialState) -> Actor:
        return self.learner.actor(state.learner)

    def update(
        self, state: AdversarialState, batch: Batch, context: UpdateContext
    ) -> tuple[AdversarialState, Metrics]:
        """Fit the discriminator, compute the batch's rewards with it, and update the learner."""
        fit: Callable[..., Any] = self.discriminator.fit
        if isinstance(self.discriminator, RewardDiscriminator):
            fit = partial(fit, log_policy=partial(_log_policy, self.actor(state)))
        fit_key, learner_key = jax.random.split(context.key)
        fitted, fit_metrics = scan_fit(
            fit, state.discriminator, batch.visited, batch.target, fit_key
        )
        batch = batch._replace(steps=batch.steps._replace(reward=self.reward(fitted, batch.steps)))
        context = context._replace(key=learner_key)
        learner, learner_metrics = self.learner.update(state.learner, batch, context)
        return AdversarialState(learner, fitted), fit_metrics | learner_metrics

    def reward(self, discriminator_state: Any, steps: Step) -> Array:
        reward = checked_reward(self.discriminator.reward(discriminator_state, steps), steps)
        if not self.absorbing:
            return reward
        return jnp.where(steps.terminated, reward / (1 - self.learner.gamma), reward)


def _log_policy(actor: Actor, steps: Step) -> Array:
    features = actor.encoder.encode_images(steps.obs) if actor.encoder else steps.obs
    return actor(features).log_prob(steps.action)


@register("imitate", "airl", needs=("actions", "env"), unsupported=("memory",))
def airl() -> Adversarial:
    """Adversarial inverse RL: PPO on a learned, shaped reward.

        f(s, a, s') = g(s, a) + gamma h(s') - h(s),    D = sigmoid(f - log pi(a|s) - log Z)

    D minimises the logistic loss of the demonstrations against the policy's steps, and PPO
    maximises the return of f. Only the policy is saved; `sojourn reward` saves a reward.

    Source: Fu et al. 2018.

    Departures: PPO for TRPO; g depends on the action too; the policy's reward is f, not the logit;
    log Z is learned; log π is divided by the number of action dimensions; absorbing terminal
    states; no policy with memory.
    """
    return Adversarial(PPO(gamma=0.98), RewardDiscriminator())


@register("imitate", "gail", needs=("actions", "env"))
def gail(view: str = "sa") -> Adversarial:
    """Generative adversarial imitation: PPO on a discriminator D(s, a).

        max over D of  E_expert[log D(s, a)] + E_policy[log(1 - D(s, a))]

    PPO maximises the return of r = -log(1 - D). It is on-policy, so it suits a fast simulator.

    Source: Ho and Ermon 2016.

    Departures: PPO for TRPO; absorbing terminal states, which the discriminator samples 11 times as
    often; a zero-centred gradient penalty on the discriminator.
    """
    discriminator = Discriminator(view, batch_size=128, learning_rate=1e-3)
    return Adversarial(PPO(gamma=0.98), discriminator)


@register("imitate", "gail-s", needs=("env",))
def gail_s() -> Adversarial:
    """GAIL from states alone: PPO on a discriminator D(s).

    As `gail`, with r = -log(1 - D(s)). It matches which states are visited, but not their order.

    Source: Ho and Ermon 2016.

    Departures: as `gail`; the discriminator does not see actions.
    """
    return gail("s")


@register("imitate", "gaifo", needs=("env",))
def gaifo() -> Adversarial:
    """GAIL from observation: PPO on a discriminator D(s, s').

    As `gail`, with r = -log(1 - D(s, s')). It matches state transitions, and needs no actions.

    Source: Torabi et al. 2018.

    Departures: as `gail`; the discriminator gets s' as the scaled change s' - s.
    """
    return gail("ss")


@register("imitate", "dac", needs=("actions", "env"))
def dac() -> Adversarial:
    """Discriminator-actor-critic: off-policy GAIL, with SAC.

    SAC maximises the return of r = -log(1 - D(s, a)), where D separates the demonstrations from the
    replay buffer. Replay reuses steps, so it suits a slow simulator.

    Source: Kostrikov et al. 2019.

    Departures: SAC for TD3; the reward is -log(1 - D); the absorbing state keeps the last step's
    features, and its value, r / (1 - gamma), is computed in closed form; the discriminator samples
    terminal steps 11 times as often.
    """
    learner = SAC(gamma=0.98, hidden=(64, 64), updates_per_step=0.5, n_step=3, temperature=0.05)
    return Adversarial(learner, Discriminator("sa"))
