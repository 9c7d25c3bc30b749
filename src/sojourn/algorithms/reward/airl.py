"""Adversarial inverse reinforcement learning (AIRL), for a reward that can train new policies."""

from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.algorithms.imitation.adversarial import Adversarial, AdversarialState
from sojourn.algorithms.imitation.matching import MatchingContext, prepare_matching
from sojourn.algorithms.reward.problem import RewardProblem
from sojourn.core import register, setting
from sojourn.data.samplers import LatestRollout
from sojourn.estimators.discriminator import RewardDiscriminator
from sojourn.estimators.relative_features import set_point_features
from sojourn.estimators.reward import Reward
from sojourn.learners import PPO, OnlineLearner, UpdateContext
from sojourn.mdp import Array, Batch, Metrics
from sojourn.networks import MLP, Actor
from sojourn.simulators.timing import OutOfTimeError
from sojourn.training.rl_trainer import RLTrainer
from sojourn.training.run import Run

SNAPSHOT_ROUNDS = np.unique(np.round(1.3 ** np.arange(36))).astype(np.int32)
"""The rounds after which a snapshot of g is kept. They are geometric, to suit any run's length."""
CANDIDATE_WINDOWS = ((0.1, 1.0), (0.1, 0.3), (1.0, 1.0))
"""Each candidate reward averages the snapshots between these fractions of the training."""
ADVERSARIAL_SHARE = 0.45
"""The share of the budget for adversarial training. Retraining on the candidates gets the rest."""
FAKE_TERMINAL_PERIOD, FAKE_TERMINAL_STD = 4, 1.5
"""One policy step in this many becomes a synthetic termination, with noise of this std."""
SECONDS_TO_RETRAIN = 4.0
"""With less time left, the remaining candidates are not tried."""


class AIRLState(NamedTuple):
    adversarial: AdversarialState
    snapshots: MLP
    """Of g, stacked along a leading axis: one for each of `SNAPSHOT_ROUNDS`.

    Those whose round is still to come hold the current g, and the last one always does.
    """
    rounds: Array


@register("reward", "airl", needs=("data", "actions", "env"), unsupported=("memory",))
@dataclass(frozen=True)
class AIRL:
    """Adversarial inverse RL: a reward of states, from demonstrations.

        f(s, s') = g(s) + gamma h(s') - h(s),    D = sigmoid(f - log pi(a|s) - log Z)

    D minimises the logistic loss of the demonstrations against the policy's steps, the policy
    maximises the return of f, and g is saved. Once the policy matches the demonstrations, D has no
    training signal and g degrades. So two averages of earlier snapshots of g are candidates beside
    the final g. Each trains a new policy, and the one whose policy is closest to the demonstrations
    is saved.

    Source: Fu et al. 2018.

    Departures: PPO for TRPO; the policy's reward is f, not the logit; log Z is learned; log π is
    divided by the number of action dimensions; absorbing terminal states; a group-lasso penalty on
    the input gradients of g; synthetic terminations as negative examples; the saved reward is
    chosen among averages of snapshots, by retraining; g and h also get the errors from set points.
    """

    learner: OnlineLearner = PPO(gamma=0.98)
    discriminator: RewardDiscriminator = RewardDiscriminator("s", penalty=1.0, activation="relu")
    fits_per_update: int = setting(16, "Discriminator updates per round.", least=1)
    recall: int = setting(20, "Rounds of policy steps that the discriminator replays.", least=1)
    candidates: int = setting(3, "Candidate rewards; 1 skips the retraining.", least=1, most=3)

    ignores: ClassVar = ("learner.span",)

    @property
    def _adversarial(self) -> Adversarial:
        # A terminal step is weighted by the effective horizon, the time spent in its absorbing
        # state. Otherwise circling near that state would earn as much as entering it.
        end_weight = round(1 / (1 - self.learner.gamma))
        return Adversarial(self.learner, self.discriminator, self.fits_per_update, end_weight)

    def check(self, problem: RewardProblem) -> None:
        self._adversarial.check(problem.as_imitation)

    def solve(self, run: Run, problem: RewardProblem) -> None:
        imitation = problem.as_imitation
        # The reward will be evaluated far from the expert's states, so random play scales it too.
        matching = prepare_matching(
            run, imitation, imitation.demos, min_scale=1.0, relative_reward=True
        )
        spec = matching.feature_spec
        errors = set_point_features(spec.relative_features, spec.typical)
        matching = matching._replace(feature_spec=spec._replace(relative_features=errors))
        rewards = self._learn_candidates(run, matching)[: self.candidates]
        run.save_reward(rewards[0])
        if len(rewards) > 1:
            run.save_reward(self._select_by_retraining(run, matching, rewards))

    def _learn_candidates(self, run: Run, matching: MatchingContext) -> list[Reward]:
        """Train adversarially, and return a reward for each of `CANDIDATE_WINDOWS`."""
        learner, count = self.learner, len(SNAPSHOT_ROUNDS)
        adversarial = self._adversarial.init(matching, run.rng)
        g = adversarial.discriminator.parameters.model.g
        state = AIRLState(
            adversarial, jax.tree.map(lambda x: np.stack([x] * count), g), np.int32(0)
        )
        shape = self.fits_per_update, self.discriminator.batch_size
        recent = LatestRollout(self.recall * learner.horizon * learner.envs)
        sampler = matching.sampler(learner, shape, self._adversarial.end_weight, recent)
        share = ADVERSARIAL_SHARE if self.candidates > 1 else 1.0
        trained = matching.train(run, learner, self, state, sampler, share=share)
        adversarial, snapshots, rounds = jax.device_get(trained.learner)
        if not rounds:  # an untrained reward would be noise
            raise OutOfTimeError
        examples, view = matching.feature_spec.typical, adversarial.discriminator.view
        scaler = matching.obs_stats.scaler(matching.task.spaces.observations.pixels)
        saw_ends = bool(examples.terminated.any() or matching.target.terminated.any())
        fractions = np.minimum(SNAPSHOT_ROUNDS / rounds, 1)

        def average(window: tuple[float, float]) -> Reward:
            first, last = np.searchsorted(fractions, window).clip(max=count - 1)
            members = [jax.tree.map(itemgetter(at), snapshots) for at in range(first, last + 1)]
            members = [view.folded(member) for member in members]
            plain = replace(view, relative_features=None)
            return Reward.normalised(scaler, plain, members, examples, saw_ends=saw_ends)

        return [average(window) for window in CANDIDATE_WINDOWS]

    def _select_by_retraining(
        self, run: Run, matching: MatchingContext, rewards: list[Reward]
    ) -> Reward:
        """The reward on which a new policy comes closest to the demonstrations.

        With no budget, each policy gets half as many steps as adversarial training took.
        """
        steps = run.budget.spent_steps / 2 if run.budget.open_ended else np.inf
        distances = []
        trainer = RLTrainer(run, matching.task, matching.spec.from_scratch, self.learner)
        for index, reward in enumerate(rewards):
            if not run.has_time(SECONDS_TO_RETRAIN):
                break
            trainer.reinitialise()
            policy = trainer.train(reward, 1 / (len(rewards) - index), length=steps, selects=False)
            distances.append(run.once(partial(run.score, "retrain", policy)))
        best = int(np.argmin(distances)) if distances else 0
        tried = ", ".join(f"{distance:.3g}" for distance in distances) or "none, for lack of time"
        run.note(f"Distances after retraining on each candidate: {tried}. Kept number {best + 1}.")
        return rewards[best]

    def actor(self, state: AIRLState) -> Actor:
        return self._adversarial.actor(state.adversarial)

    def update(
        self, state: AIRLState, batch: Batch, context: UpdateContext
    ) -> tuple[AIRLState, Metrics]:
        """One round of adversarial imitation; then g is copied to the snapshots not yet frozen."""
        batch = _with_fake_terminals(batch, context.key)
        adversarial, metrics = self._adversarial.update(state.adversarial, batch, context)
        unfrozen = (state.rounds < SNAPSHOT_ROUNDS) | (SNAPSHOT_ROUNDS[-1] == SNAPSHOT_ROUNDS)

        def refresh(stacked: Array, current: Array) -> Array:
            return jnp.where(unfrozen.reshape(-1, *[1] * current.ndim), current, stacked)

        g = adversarial.discriminator.parameters.model.g
        snapshots = jax.tree.map(refresh, state.snapshots, g)
        return AIRLState(adversarial, snapshots, state.rounds + 1), metrics


def _with_fake_terminals(batch: Batch, key: Array) -> Batch:
    """If the demonstrations terminate, add noise to some policy samples and mark them terminal.

    A policy that has caught up no longer fails. Without these negative examples, the reward would
    then be high for terminating anywhere.
    """
    assert batch.visited is not None
    assert batch.target is not None
    obs, terminated = batch.visited.obs, batch.visited.terminated
    periodic = np.arange(terminated.shape[-1]) % FAKE_TERMINAL_PERIOD == 0
    fake = periodic & batch.target.terminated.any()
    noisy = obs + FAKE_TERMINAL_STD * jax.random.normal(jax.random.fold_in(key, 2), obs.shape)
    # A constant feature is standardised to exactly zero, and must stay so.
    obs = jnp.where(fake[:, None] & (obs != 0), noisy, obs)
    return batch._replace(visited=batch.visited._replace(obs=obs, terminated=terminated | fake))
