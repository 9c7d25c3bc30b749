"""The methods of `coordinate`."""

from dataclasses import dataclass, replace
from typing import ClassVar

from sojourn.core.errors import InputError
from sojourn.core.settings import setting
from sojourn.core.spaces import MOST_COMBINATIONS
from sojourn.data.team_sources import Latest, OwnBest, Shown
from sojourn.learners.ppo import PPO
from sojourn.learners.qmix import QMIX
from sojourn.learners.teamwork import Apart
from sojourn.recipes.teams.matching import Matching
from sojourn.recipes.teams.problem import Method, Problem
from sojourn.training.run import Run

TEAM_PPO = PPO(
    envs=16, horizon=64, epochs=4, batch_size=256, learning_rate=2e-3, entropy_bonus=0.01, span=16
)


@dataclass(frozen=True)
class IPPO(Method):
    """Each agent runs PPO alone, with a critic of its own observation (de Witt et al. 2020)."""

    learner: PPO = TEAM_PPO

    def coordinate(self, run: Run, problem: Problem) -> None:
        states = [self.learner.init(each, run.rng) for each in problem.blueprints]
        team, state = Apart.of(self.learner, problem.task.roster, states, self.central)
        problem.train(run, self, team, state, Latest())


@dataclass(frozen=True)
class MAPPO(IPPO):
    """Recurrent PPO whose critics also see the global state (Yu et al. 2022).

    It departs in giving each agent networks of its own.
    """

    central: ClassVar = True
    recurrent: ClassVar = True


@dataclass(frozen=True)
class DM2(IPPO):
    """Each agent also matches its observations to its counterpart's (Wang et al. 2023)."""

    matching: Matching = Matching()

    needs_demos: ClassVar = True

    def source(self, problem: Problem) -> Shown:
        return Shown(problem.task.roster, self.matching.samples, problem.shown)

    def coordinate(self, run: Run, problem: Problem) -> None:
        agent = replace(self.matching, learner=self.learner)
        states = [agent.init(each, run.rng) for each in problem.blueprints]
        team, state = Apart.of(agent, problem.task.roster, states)
        problem.train(run, self, team, state, self.source(problem), paid=agent.task_reward > 0)


@dataclass(frozen=True)
class SelfImitation(DM2):
    """DM2 with each agent's own best episodes for its demonstrations."""

    episodes: int = setting(128, "How many of them it keeps.", least=1)

    needs_demos: ClassVar = False

    def source(self, problem: Problem) -> Shown:
        roster = problem.task.roster
        return OwnBest(roster, self.matching.samples, self.episodes, self.learner.gamma)


@dataclass(frozen=True)
class Mixing(Method):
    """Centralised Q-learning, for agents that choose among actions."""

    learner: QMIX = QMIX()

    central: ClassVar = True

    def check(self, problem: Problem) -> None:
        for member in problem.task.roster.members:
            if member.spaces.actions.unit_shape:
                few = f" with at most {MOST_COMBINATIONS} combinations"
                raise InputError(
                    f"qmix needs discrete actions{few if member.spaces.discrete else ''}, but "
                    f"those of {member.name} are {member.spaces.actions}. Use ippo or mappo."
                )

    def coordinate(self, run: Run, problem: Problem) -> None:
        learner = replace(self.learner, roster=problem.task.roster)
        state = learner.init(problem.blueprints, run.rng)
        problem.train(run, self, learner, state, learner.source())
