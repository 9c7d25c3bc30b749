"""Action transformers learned from a log, with the simulator as a black box: GARAT, RGAT and GAT.

An action transformer g maps the state s and the agent's action a to the action ã that the simulator
executes, so that the simulator's next state s' is distributed as the real system's.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sojourn.algorithms.imitation.adversarial import Adversarial
from sojourn.algorithms.imitation.matching import MatchingContext, prepare_matching
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.algorithms.sim2real.context import GroundingContext
from sojourn.algorithms.sim2real.method import GroundingMethod
from sojourn.algorithms.sim2real.transform_env import ActionTransformEnv
from sojourn.core import register, setting
from sojourn.core.settings import prefixed, preset
from sojourn.data.demonstrations import Demonstrations
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.features import ResidualView, View, state_action
from sojourn.estimators.grounding import ActionTransformer, Grounding
from sojourn.estimators.regression import MLPRegressor
from sojourn.estimators.system_id.multi_step import rms_change
from sojourn.learners import PPO, OnlineLearner
from sojourn.mdp import Step
from sojourn.mdp.spaces import Actions
from sojourn.networks import MLP, PolicySpec
from sojourn.simulators.interface import StepResult
from sojourn.training.rl_trainer import RLTrainer
from sojourn.training.round import policy_of

DEFAULT_STEPS = 200_000
"""Simulator steps of a transformer's training, when no budget is given."""
MAX_OFFSET = 2.0
"""The width of [-1, 1], so that a transformer can turn any unit action into any other."""
TRANSFORMER_PPO = PPO(horizon=32, epochs=4, learning_rate=2e-3, activation="relu")
"""ReLU extrapolates where tanh saturates, and a fine-tuned policy leaves the log's range."""
MIN_RESIDUAL = 0.05
"""The least unit of a forward model's residuals, as a share of the deviation of s' - s."""
GARAT_PAPER = {"residuals": False, "keeps_noise": True, "game.fits_per_update": 2}
GARAT_PAPER |= prefixed(
    "game.learner",
    envs=10,
    horizon=500,
    epochs=1,
    batch_size=2500,
    clip=0.1,
    gamma=0.99,
    learning_rate=3e-4,
    entropy_bonus=0.01,
    activation="tanh",
)
GARAT_PAPER |= prefixed(
    "game.discriminator",
    hidden=(64, 64, 64),
    batch_size=256,
    learning_rate=3e-3,
    penalty=10,
    target_norm=1,
)


@register("ground", "garat", needs=("data",), unsupported=("images",))
@dataclass(frozen=True)
class GARAT(GroundingMethod):
    """An action transformer trained by adversarial imitation of the log.

    Grounding as imitation from observation, with the transformer g as the policy:

        min over g, max over D of E_log[log D(s, a, s')] + E_g[log(1 - D(s, a, s'))]

    PPO trains g on the reward -log(1 - D). D sees the agent's action a, never the transformed one.
    It handles discrete and unbounded actions. `sojourn transfer` runs it in rounds.

    Source: Desai et al. 2020.

    Departures: D sees s' less the prediction of a forward model of the log; it is smaller, with a
    zero-centred gradient penalty; many small updates in place of fifty large ones, with a discount
    of 0; the agent retrains without the transformer's noise; `preset=paper` undoes these; D has
    Adam and no skip connection, and its samples include the transformer's exploration noise; the
    agent retrains with PPO; a control cost applies to the transformed action.
    """

    game: Adversarial = Adversarial(
        # An offset shows in the very next state, so later rewards would only add variance.
        replace(TRANSFORMER_PPO, gamma=0.0, noise=0.08),
        Discriminator("ss", batch_size=128, learning_rate=2e-3, penalty=0.3),
        fits_per_update=8,
        end_weight=0,
        absorbing=False,
    )
    """The adversarial imitation. Its "states" are the pairs (s, a)."""
    forward: MLPRegressor = MLPRegressor(updates=16_000)
    residuals: bool = setting(True, "The discriminator sees s' less a forward model's prediction.")
    keeps_noise: bool = setting(False, "Keep the transformer's exploration noise in the grounding.")
    preset: str = preset()

    presets: ClassVar = {"paper": GARAT_PAPER}
    ignores: ClassVar = ("game.learner.span",)

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        run, actions, log = context.run, context.spaces.actions, context.training_steps(start)
        env = ActionTransformEnv(context.problem.task.modified(start), context.agent, MAX_OFFSET)
        demos = Demonstrations.of(env.spaces, _with_actions(log, actions))
        spec = PolicySpec(env.spaces, envs=env.vector_size)
        matching = prepare_matching(run, ImitationProblem(demos, env, spec), demos)
        run.set_evaluator(None)  # it would select by states alone; the last transformer is kept
        state = self.game.init(matching, run.rng)
        view = self._view(context, matching, state.discriminator.view)
        state = state._replace(discriminator=state.discriminator._replace(view=view))
        length = DEFAULT_STEPS if run.budget.open_ended else np.inf
        trained = self.game.train_adversarial(run, matching, state, length=length)
        policy, noise = policy_of(self.game, trained), 0.0
        if self.keeps_noise and policy.actor.log_std is not None:
            noise = MAX_OFFSET * float(np.exp(policy.actor.log_std).mean())
        return replace(start, transformer=env.as_transformer(policy), noise=noise)

    def _view(
        self, context: GroundingContext, matching: MatchingContext, view: View
    ) -> ResidualView:
        """The discriminator's input: (s, a, s'), without the agent's next action."""
        scaler = matching.obs_stats.scaler()
        log = matching.target.map_obs(scaler)
        is_state = np.arange(log.obs.shape[1]) < context.spaces.observations.size
        if not self.residuals:
            return ResidualView(view, is_state * view.change_gain)
        simulated = _with_actions(context.simulated_steps, context.spaces.actions).map_obs(scaler)
        model = self._forward_model(context, log, simulated)
        change = log.next_obs - log.obs
        scale = abs(change - model(log.obs)).mean(0) + MIN_RESIDUAL * change.std(0)
        return ResidualView(view, is_state / (scale + 1e-6), model)

    def _forward_model(self, context: GroundingContext, log: Step, simulated: Step) -> MLP:
        """Of the log's s' - s. A short log does not show all the dynamics, so the simulator's steps
        train it too, with an input that tells them apart.
        """
        sources = [log] * max(len(simulated.obs) // (2 * len(log.obs)), 1) + [simulated]
        obs = np.vstack([each.obs for each in sources])
        change = np.vstack([each.next_obs for each in sources]) - obs
        is_simulated = np.arange(len(obs)) >= len(obs) - len(simulated.obs)
        model = context.regress(self.forward, np.column_stack([obs, is_simulated]), change)
        return model.after(np.eye(obs.shape[1], obs.shape[1] + 1, dtype=np.float32))


def _with_actions(steps: Step, actions: Actions) -> Step:
    """The steps of the transformer's task, whose observations are the pairs (s, a)."""
    pairs = steps.map_obs(lambda obs: state_action(obs, steps.action, actions))
    return pairs._replace(action=None)


@register("ground", "rgat", needs=("data",), unsupported=("images",))
@dataclass(frozen=True)
class RGAT(GroundingMethod):
    """An action transformer trained by RL to match a forward model.

    A forward model f of the real system's s' - s is fitted to the log. PPO then trains the
    transformer in the simulator, on the reward

        r = -RMS((s' - s - f(s, a)) / c)

    where c is each state variable's RMS change per step in the log.

    Source: Karnan et al. 2020.

    Departures: the discount is 0, since with negative rewards a transformer that looked further
    ahead would gain by ending the episode.
    """

    forward: MLPRegressor = MLPRegressor()
    learner: OnlineLearner = replace(TRANSFORMER_PPO, gamma=0.0, noise=0.15)

    ignores: ClassVar = ("learner.span",)

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        run, task, log = context.run, context.problem.task, context.training_steps(start)
        model = context.fit_forward_model(self.forward, log)
        scale = rms_change(log.obs, log.next_obs)

        def reward(pairs: np.ndarray, result: StepResult) -> np.ndarray:
            predicted = pairs[:, : len(scale)] + model.network(model.scaler(pairs))
            return -np.sqrt(np.mean(((result.next_obs - predicted) / scale) ** 2, axis=1))

        env = ActionTransformEnv(task.modified(start), context.agent, MAX_OFFSET, reward)
        trainer = RLTrainer(run, env, PolicySpec(env.spaces, envs=env.vector_size), self.learner)
        length = DEFAULT_STEPS if run.budget.open_ended else np.inf
        policy = trainer.train(None, length=length, selects=False)
        return replace(start, transformer=env.as_transformer(policy), noise=0.0)


@register("ground", "gat", needs=("data",), unsupported=("discrete", "images"))
@dataclass(frozen=True)
class GAT(GroundingMethod):
    """A forward model of the log, then an inverse dynamics model.

    Two regressions by squared error: f(s, a) predicts the real system's s' - s, and the inverse
    dynamics model h(s, s' - s) predicts the simulator's action. The transformer is

        ã = (1 - alpha) a + alpha h(s, f(s, a))

    It needs no RL, but the errors of the two models compound.

    Source: Hanna and Stone 2017.

    Departures: none known.
    """

    forward: MLPRegressor = MLPRegressor()
    inverse: MLPRegressor = MLPRegressor()
    alpha: float = setting(0.95, "Weight of the models' action; the agent's has the rest.", most=1)

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        log, simulated = context.training_steps(start), context.simulated_steps
        model = context.fit_forward_model(self.forward, log)
        gain = 1 / rms_change(log.obs, log.next_obs)
        pairs = model.scaler(state_action(simulated.obs, simulated.action, model.actions))
        inputs = np.hstack([pairs[:, : len(gain)], (simulated.next_obs - simulated.obs) * gain])
        inverse = context.regress(self.inverse, inputs, simulated.action)
        forward = model.network.rescaled(0, gain)
        transformer = ActionTransformer(model.scaler, inverse, self.alpha, 1 - self.alpha, forward)
        return replace(start, transformer=transformer, noise=0.0)
