"""Methods that ask an expert what it would do in the states that the learner reaches."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.settings import setting
from sojourn.core.step import Step
from sojourn.learners.following import Following
from sojourn.networks.policy import Policy
from sojourn.networks.policy_file import put_together, take_apart
from sojourn.recipes.imitation.cloning import BehaviourCloning
from sojourn.recipes.imitation.expert import Expert
from sojourn.recipes.imitation.problem import Problem, prepare
from sojourn.simulators.rollouts import Act, Labelled
from sojourn.training.acting import Interaction
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import interact

LEAST_SHARE = 1e-3
"""A policy that the mixture would pick less often than this is forgotten."""


@dataclass(kw_only=True)
class Coached(Interaction):
    """At each step the expert or a policy drives, and the expert's action is the label.

    In each round the newest policy takes `handover` of the driving from whoever had it.
    """

    expert: Expert
    handover: float
    keeps_earlier: bool
    """Whether earlier policies keep their shares. Otherwise the newest has all but the expert's."""
    rounds: int = 0
    drivers: list[Policy] = field(default_factory=list)

    def collect(self, policy: Policy, rng: np.random.Generator, *, at_random: bool) -> Step:
        return super().collect(policy, rng, at_random=at_random)._replace(reward=None)

    def chooser(self, policy: Policy, rng: np.random.Generator, *, at_random: bool) -> Act:
        self.rounds += 1
        self.drivers = [policy, *self.drivers][: self.rounds if self.keeps_earlier else 1]
        shares = self.handover * (1 - self.handover) ** np.arange(len(self.drivers))
        self.drivers = self.drivers[: max((shares >= LEAST_SHARE).sum(), 1)]
        shares = shares[: len(self.drivers)] / shares[: len(self.drivers)].sum()

        def choose(obs: np.ndarray, starting: np.ndarray) -> Labelled:
            driver = self.drivers[rng.choice(len(shares), p=shares) if len(shares) > 1 else 0]
            self.memory, taken = driver.act(self.memory, obs)
            label = self.expert.label(obs, starting)
            yields = rng.random(len(obs)) < (1 - self.handover) ** self.rounds
            taken[yields] = label[yields]
            return Labelled(taken, label)

        return choose

    def snapshot(self) -> dict[str, Any]:
        drivers = list(map(take_apart, self.drivers))
        return super().snapshot() | {
            "rounds": self.rounds,
            "drivers": drivers,
            "expert": self.expert.memory,
        }

    def restore(self, saved: dict[str, Any], seed: Any) -> bool:
        self.rounds, self.expert.memory = saved["rounds"], saved["expert"]
        self.drivers = [put_together(*driver) for driver in saved["drivers"]]
        return super().restore(saved, seed)


@dataclass(frozen=True)
class DAgger:
    """Ross et al. 2011: clone, then keep learning from all the labels gathered so far.

    One network goes on learning; it is not fitted afresh in each round.
    """

    cloning: BehaviourCloning = BehaviourCloning(updates=4000, holdout=0)
    learner: Following = Following(warmup=0)
    handover: float = setting(
        0.3, "The share of the driving that a round hands over.", least=1e-3, most=1
    )

    needs_actions, needs_expert, keeps_earlier = True, True, False

    def check(self, problem: Problem) -> None:
        self.learner.check(problem.blueprint)
        if self.keeps_earlier and problem.blueprint.remembers:
            raise InputError(
                "searn mixes several policies, which cannot share one memory. Use dagger."
            )

    def fit(self, run: Run, problem: Problem) -> None:
        assert problem.expert is not None
        arena = prepare(run, problem, problem.demos)
        steps, learner = problem.demos.steps, self.learner
        start = self.cloning.clone(run, arena.blueprint, arena.observations, steps, charged=False)
        if problem.expert.one_at_a_time:
            learner = replace(learner, envs=1, horizon=learner.envs * learner.horizon)
        blueprint = replace(arena.blueprint, start=start)
        plain = interact(run, arena.task, learner, warm=True)
        acting = Coached(
            plain.collector,
            plain.exploration,
            plain.horizon,
            overlap=plain.overlap and not self.keeps_earlier,
            expert=problem.expert,
            handover=self.handover,
            keeps_earlier=self.keeps_earlier,
        )
        source = learner.source(blueprint)
        if not self.keeps_earlier and len(arena.target.obs) >= acting.collector.simulator.size:
            source.add(_side_by_side(arena.target, acting.collector.simulator.size))
        state = State(arena.observations, learner.init(blueprint, run.rng))
        run_stage(run, Stage("coach", learner, source, acting), state)


@dataclass(frozen=True)
class SEARN(DAgger):
    """Daumé et al. 2009: each policy learns from the newest round alone, and joins a mixture.

    The mixture gathers the states. What is saved is its best member, since it is one network,
    and each member starts from the weights of the one before.
    """

    learner: Following = Following(warmup=0, horizon=512, capacity=1, updates_per_step=0.25)

    keeps_earlier = True


def _side_by_side(steps: Step, envs: int) -> Step:
    """Episodes end to end, cut into equal columns as if environments had run them."""
    times = len(steps.obs) // envs
    columns = steps._replace(past=None).map(
        lambda field: (
            field[: times * envs].reshape(envs, times, *field.shape[1:]).swapaxes(0, 1).copy()
        )
    )
    columns.truncated[-1] = ~columns.terminated[-1]
    return columns
