"""Adversarial imitation: any learner, paid by a discriminator."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.core.arrays import Array, Metrics
from sojourn.core.errors import InputError
from sojourn.core.settings import setting
from sojourn.core.step import Batch, Step
from sojourn.data.buffer import Buffer
from sojourn.data.sources import Compared
from sojourn.estimators.discriminator import Discriminator, DiscriminatorState
from sojourn.learners.interface import Interactive, Learner
from sojourn.learners.perception import Tick
from sojourn.learners.ppo import PPO
from sojourn.learners.sac import SAC
from sojourn.networks.actor import Actor
from sojourn.recipes.imitation.problem import Arena, Problem, prepare
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import interact


class AdversarialState(NamedTuple):
    learner: Any
    discriminator: DiscriminatorState


@dataclass(frozen=True)
class Adversarial:
    """Trains `learner` on the reward -log(1 - D), while D learns to tell it from the demonstrator.

    Rewards are computed when a batch is used, so replayed steps get current ones. A terminal step
    is absorbing: its reward repeats for ever. The discriminator sees termination like any other
    feature, so it is the demonstrations, not the reward's sign, that make ending good or bad.
    """

    learner: Interactive = PPO()
    discriminator: Discriminator = Discriminator()
    fits_per_update: int = setting(1, "Discriminator updates for each of the learner's.", least=1)
    end_weight: int = setting(10, "Extra times that the discriminator counts a terminal step.")

    @property
    def needs_actions(self) -> bool:
        return "a" in self.discriminator.view

    def check(self, problem: Problem) -> None:
        if problem.task is None:
            raise InputError("This method needs a simulator. Pass --env, or use match or bc.")
        self.learner.check(problem.blueprint)

    def fit(self, run: Run, problem: Problem) -> None:
        arena = prepare(run, problem, problem.demos)
        self.compete(run, arena, self, self.init(arena, run.rng))

    def compete(self, run: Run, arena: Arena, outer: Learner, state: Any) -> None:
        """Run the matching stage. `outer` is this, or a learner wrapped around it."""
        learner, blueprint, size = self.learner, arena.blueprint, self.discriminator.batch_size
        acting = interact(run, arena.task, learner, warm=blueprint.start is not None)
        own, shown = learner.source(blueprint), None
        if learner.clones and blueprint.remembers:
            shown = learner.replay(Buffer.holding(arena.target), blueprint, own.updates, size)
        source = Compared(
            own,
            arena.target,
            (self.fits_per_update, size),
            self.end_weight,
            shown,
            blueprint.time_scales,
        )
        run_stage(run, Stage("match", outer, source, acting), State(arena.observations, state))

    def init(self, arena: Arena, rng: np.random.Generator) -> AdversarialState:
        return AdversarialState(
            self.learner.init(arena.blueprint, rng),
            self.discriminator.init(arena.task.spaces, arena.typical, rng),
        )

    def actor(self, state: AdversarialState) -> Actor:
        return self.learner.actor(state.learner)

    def update(
        self, state: AdversarialState, batch: Batch, tick: Tick
    ) -> tuple[AdversarialState, Metrics]:
        def fit(state: DiscriminatorState, inputs: Any) -> tuple[DiscriminatorState, Metrics]:
            return self.discriminator.fit(state, *inputs)

        keys = jax.random.split(tick.key, self.fits_per_update + 1)
        discriminator, told = jax.lax.scan(
            fit, state.discriminator, (batch.ours, batch.target, keys[1:])
        )
        paid = batch.steps._replace(reward=self.reward(discriminator, batch.steps))
        learner, learned = self.learner.update(
            state.learner, batch._replace(steps=paid), tick._replace(key=keys[0])
        )
        return AdversarialState(learner, discriminator), told | learned

    def reward(self, discriminator: DiscriminatorState, steps: Step) -> Array:
        reward = jax.nn.softplus(self.discriminator.score(discriminator, steps))
        return jnp.where(steps.terminated, reward / (1 - self.learner.gamma), reward)


def gail(view: str = "sa") -> Adversarial:
    """Ho and Ermon 2016, with PPO for TRPO, absorbing ends and a penalty on the slope."""
    discriminator = Discriminator(view, batch_size=128, learning_rate=1e-3)
    return Adversarial(PPO(gamma=0.98), discriminator, fits_per_update=16)


def gail_s() -> Adversarial:
    """GAIL on states alone."""
    return gail("s")


def gaifo() -> Adversarial:
    """GAIL on state transitions (Torabi et al. 2018)."""
    return gail("ss")


def dac() -> Adversarial:
    """Kostrikov et al. 2019, with SAC for TD3, and the absorbing state's value in closed form."""
    learner = SAC(
        gamma=0.98, hidden=(64, 64), updates_per_step=0.5, tau=0.02, n_step=3, temperature=0.05
    )
    return Adversarial(learner, Discriminator("sa"))
