"""Action transformers that learn from a log, with the simulator as a black box."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sojourn.core.settings import setting
from sojourn.data.demonstrations import Demonstrations
from sojourn.estimators.curves import Curve, paired
from sojourn.estimators.discriminator import Discriminator
from sojourn.estimators.grounding import Grounding, Transformer
from sojourn.estimators.replays import change_sizes
from sojourn.learners.interface import Interactive
from sojourn.learners.ppo import PPO
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.policy import Policy
from sojourn.recipes.grounding.method import WHOLE_RANGE, Method
from sojourn.recipes.grounding.problem import Workshop
from sojourn.recipes.grounding.steering import SteeredTask
from sojourn.recipes.imitation.adversarial import Adversarial
from sojourn.recipes.imitation.problem import Problem, prepare
from sojourn.recipes.trainee import Trainee
from sojourn.simulators.interface import Outcome
from sojourn.training.round import policy_of

STEPS = 200_000
"""Of a transformer's training, when no budget is given."""
STEERING = PPO(horizon=32, epochs=4, learning_rate=2e-3, activation="relu")
"""A retrained policy leaves the log's range, where tanh would stop correcting it."""


@dataclass(frozen=True)
class GARAT(Method):
    """Imitation from observation, with the transformer as the policy (Desai et al. 2020).

    The discriminator sees (s, a, s') with the agent's own action. Unlike the paper's, this has
    absorbing ends, and many small updates in place of fifty large ones.
    """

    game: Adversarial = Adversarial(
        replace(STEERING, gamma=0.9, noise=0.15),
        Discriminator("ss", batch_size=128, learning_rate=2e-3, penalty=0.003),
        fits_per_update=8,
    )
    keeps_noise: bool = setting(True, "Leave the transformer's own noise in the grounding.")

    takes_choices: ClassVar = True

    def ground(self, shop: Workshop, start: Grounding) -> Grounding:
        run, actions, log = shop.run, shop.spaces.actions, shop.as_applied(shop.known, start)
        task = SteeredTask(shop.task(start), shop.driver, WHOLE_RANGE)
        pairs = log.seen(lambda obs: paired(obs, log.action, actions))._replace(action=None)
        demos = Demonstrations.of(task.spaces, pairs)
        blueprint = Blueprint(task.spaces, envs=task.vector_size)
        arena = prepare(run, Problem(demos, task, blueprint), demos)
        run.judge = None  # it would choose by states alone; the last transformer is kept
        state = self.game.init(arena, run.rng)
        # The agent's next action is no part of the transition.
        state.discriminator.view.change_gain[-actions.size :] = 0
        length = STEPS if run.budget.open_ended else np.inf
        learned = policy_of(
            self.game, self.game.compete(run, arena, self.game, state, length=length)
        )
        noise = _noise_of(learned) if self.keeps_noise else 0.0
        return replace(start, transformer=task.transformer(learned), noise=noise)


@dataclass(frozen=True)
class RGAT(Method):
    """The transformer is paid for landing where a model of the log predicts (Karnan et al. 2020).

    It looks no further ahead, since it would gain by ending the episode.
    """

    forward: Curve = Curve()
    learner: Interactive = replace(STEERING, gamma=0.0, noise=0.15)

    takes_choices: ClassVar = True

    def ground(self, shop: Workshop, start: Grounding) -> Grounding:
        run, log = shop.run, shop.as_applied(shop.known, start)
        real, sizes = shop.learned(self.forward, log), change_sizes(log.obs, log.next_obs)

        def pay(pairs: np.ndarray, outcome: Outcome) -> np.ndarray:
            expected = pairs[:, : len(sizes)] + real.network(real.scaler(pairs))
            return -np.sqrt(np.mean(((outcome.next_obs - expected) / sizes) ** 2, axis=1))

        task = SteeredTask(shop.task(start), shop.driver, WHOLE_RANGE, pay)
        trainee = Trainee(run, task, Blueprint(task.spaces, envs=task.vector_size), self.learner)
        learned = trainee.train(
            None, length=STEPS if run.budget.open_ended else np.inf, judged=False
        )
        return replace(start, transformer=task.transformer(learned), noise=0.0)


@dataclass(frozen=True)
class GAT(Method):
    """A forward model of the log, then an inverse model of the simulator (Hanna and Stone 2017)."""

    forward: Curve = Curve()
    inverse: Curve = Curve()
    alpha: float = setting(0.95, "The models' share of the action.", most=1)

    def ground(self, shop: Workshop, start: Grounding) -> Grounding:
        log, simulated = shop.as_applied(shop.known, start), shop.simulated
        real, gain = shop.learned(self.forward, log), 1 / change_sizes(log.obs, log.next_obs)
        states = real.scaler(paired(simulated.obs, simulated.action, real.actions))[:, : len(gain)]
        inputs = np.hstack([states, (simulated.next_obs - simulated.obs) * gain])
        inverse = shop.fitted(self.inverse, inputs, simulated.action)
        forward = real.network.rescaled(0, gain)
        transformer = Transformer(real.scaler, inverse, self.alpha, 1 - self.alpha, forward)
        return replace(start, transformer=transformer, noise=0.0)


def _noise_of(learned: Policy) -> float:
    log_std = learned.actor.log_std
    return 0.0 if log_std is None else WHOLE_RANGE * float(np.exp(log_std).mean())
