"""DM2: decentralised multi-agent RL by distribution matching."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.algorithms.multiagent.methods import IPPO
from sojourn.algorithms.multiagent.problem import MultiAgentProblem
from sojourn.core import register, setting
from sojourn.core.settings import prefixed, preset
from sojourn.data.samplers import Sampler, WithAgentDemonstrations, WithBestEpisodes
from sojourn.estimators.discriminator import Discriminator, DiscriminatorState, scan_fit
from sojourn.estimators.features import FeatureSpec
from sojourn.learners import PPO, LearnerState, UpdateContext
from sojourn.learners.independent import IndependentLearners
from sojourn.learners.on_policy import weighted_mean
from sojourn.maths.moments import RunningMeanStd
from sojourn.maths.returns import gae
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.mdp.multiagent import mask_width
from sojourn.networks import Actor, PolicySpec
from sojourn.training.run import Run

PAPER_LEARNER = prefixed(
    "learner",
    envs=256,
    horizon=100,
    batch_size=25_600,
    epochs=10,
    clip=0.05,
    learning_rate=5e-4,
    max_gradient_norm=10,
)
# The authors' weight is 0.3, where a win returns ten times as much as in SMAX.
PAPER_MATCHING = prefixed("matching", updates=120, adaptive=False, weight=0.03) | prefixed(
    "matching.discriminator", batch_size=6400, activation="tanh", penalty=10, target_norm=1
)


class DM2State(NamedTuple):
    learner: LearnerState
    discriminator: DiscriminatorState
    return_stats: RunningMeanStd
    """Of two discounted returns: the task reward's, and the matching reward's."""


@dataclass(frozen=True)
class DistributionMatching:
    """The settings of DM2's matching reward."""

    discriminator: Discriminator = Discriminator("s", batch_size=128, learning_rate=1e-3)
    updates: int = setting(8, "Discriminator updates in each round.", least=1)
    weight: float = setting(1.0, "Weight of the matching reward, once scaled to the task's.")
    task_reward: float = setting(1.0, "Weight of the task's reward; 0 is pure imitation.")
    adaptive: bool = setting(True, "Centre the matching reward, scale it, and let it decay.")

    @property
    def batch_shape(self) -> tuple[int, int]:
        return self.updates, self.discriminator.batch_size


@dataclass(frozen=True)
class DM2Learner:
    """One agent's PPO and discriminator. `DM2` gives the objective."""

    settings: DistributionMatching
    learner: PPO

    def init(self, spec: PolicySpec, rng: np.random.Generator) -> DM2State:
        obs = np.zeros((1, spec.spaces.observations.size), np.float32)
        example = Step(obs, None, None, obs, np.zeros(1, bool), None)
        compared = np.arange(obs.size) >= mask_width(spec.spaces)  # all but the action mask
        features = FeatureSpec(spec.spaces, example, compared)
        states = self.learner.init(spec, rng), self.settings.discriminator.init(features, rng)
        return DM2State(*states, RunningMeanStd.of(np.zeros((1, 2))))

    def actor(self, state: DM2State) -> Actor:
        return self.learner.actor(state.learner)

    def update(self, state: DM2State, batch: Batch, context: UpdateContext) -> tuple[Any, Metrics]:
        steps, settings, discriminator = batch.steps, self.settings, self.settings.discriminator
        key = jax.random.fold_in(context.key, 1)
        fitted, fit_metrics = scan_fit(
            discriminator.fit, state.discriminator, batch.visited, batch.target, key
        )
        # The discriminator is trained on observations alone, with no terminal flag set.
        logit = discriminator.score(fitted, steps._replace(terminated=jnp.zeros_like(steps.ended)))
        task_reward = settings.task_reward * steps.reward
        match_reward, return_stats, scale = steps.weight * logit, state.return_stats, jnp.ones(())
        if settings.adaptive:
            match_reward -= steps.weight * weighted_mean(logit, steps.weight)
            returns = [self._returns(steps, reward) for reward in (task_reward, match_reward)]
            return_stats = return_stats.merged(jnp.stack(returns, -1))
            task_std, match_std = return_stats.deviation
            ratio = task_std / (match_std + 1e-6) * (1 - context.progress)
            # Until the task has given any reward, the scale does not matter.
            scale = jnp.where(task_std > 0, ratio, 1)
        weight = settings.weight * scale
        relabelled = steps._replace(reward=task_reward + weight * match_reward)
        learner, metrics = self.learner.update(state.learner, Batch(relabelled), context)
        metrics = metrics | fit_metrics | {"matching_weight": weight}
        return DM2State(learner, fitted, return_stats), metrics

    def _returns(self, steps: Step, reward: Array) -> Array:
        """Discounted by gamma * lambda, which is the horizon of the advantages."""
        gamma, gae_lambda = self.learner.gamma, self.learner.gae_lambda
        return gae(steps._replace(reward=reward), 0, 0, gamma, gae_lambda).ravel()


@register("coordinate", "dm2", needs=("demos",))
@dataclass(frozen=True)
class DM2(IPPO):
    """Independent PPO, plus imitation of each agent's observations.

    Agent i has a discriminator, with logit f_i, between its demonstrated observations and its own.
    It runs `ippo` on the reward

        r_task + c (f_i(o_i) - mean f_i),  c = weight (1 - progress) std(R_task) / std(R_match)

    R is each term's discounted return, and progress is the share of the budget spent. The
    demonstrations need no actions, but should come from agents that were trained together.

    Source: Wang et al. 2023.

    Departures: as `ippo`; the logit is centred, so that it favours neither surviving nor dying; c
    is scaled to the task's returns, and decays to zero so that a team can surpass its
    demonstrators; 8 discriminator updates a round in place of 120, with a zero-centred gradient
    penalty; small rollouts and minibatches; `preset=paper` undoes these, with the authors' settings
    for 5m_vs_6m, and their memory needs --recurrent; episodes are not padded to the time limit; an
    agent sees neither its index nor its last action.
    """

    matching: DistributionMatching = DistributionMatching()
    preset: str = preset()

    presets: ClassVar = {"paper": PAPER_LEARNER | PAPER_MATCHING}

    def sampler(self, problem: MultiAgentProblem) -> Sampler:
        team_spec, shape = problem.task.team_spec, self.matching.batch_shape
        return WithAgentDemonstrations(team_spec, shape, problem.expert_obs)

    def solve(self, run: Run, problem: MultiAgentProblem) -> None:
        problem.task.uses_reward = self.matching.task_reward > 0
        agent = DM2Learner(self.matching, self.learner)
        states = [agent.init(spec, run.rng) for spec in problem.specs]
        team, state = IndependentLearners.of(agent, problem.task.team_spec, states)
        self.train(run, problem, team, state, self.sampler(problem))


@register("coordinate", "dm2-sil")
@dataclass(frozen=True)
class DM2SelfImitation(DM2):
    """DM2 with self-imitation; needs no demonstrations.

    The objective is `dm2`'s. Each agent's demonstrations are its own episodes with the highest
    discounted task return so far.

    Source: Wang et al. 2023.

    Departures: as `dm2`; it keeps 128 episodes, and 1,024 under `preset=paper`.
    """

    episodes: int = setting(128, "How many of its best episodes each agent keeps.", least=1)

    presets: ClassVar = {"paper": DM2.presets["paper"] | {"episodes": 1024}}

    def sampler(self, problem: MultiAgentProblem) -> Sampler:
        team_spec, shape = problem.task.team_spec, self.matching.batch_shape
        return WithBestEpisodes(team_spec, shape, self.episodes, self.learner.gamma)
