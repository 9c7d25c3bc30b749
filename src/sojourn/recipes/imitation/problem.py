"""An imitation problem, and what every method does first with one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from sojourn.core.step import Step, join
from sojourn.data.demonstrations import Demonstrations
from sojourn.estimators.distance import VisitationDistance
from sojourn.maths.moments import Moments
from sojourn.simulators.rollouts import Episode
from sojourn.simulators.task import Task
from sojourn.training.judge import Judge
from sojourn.training.round import standardise
from sojourn.training.run import Run
from sojourn.training.simulation import appoint_judge, survey

SMALLEST_SCALE = 0.2
"""A feature's scale is at least this share of its spread under random actions. An expert may
hold a feature almost still, and the learner must not see its own states as off the chart."""
MARGIN = 0.02
"""A policy must be this much closer to the demonstrations to replace the one that is saved."""


@dataclass(frozen=True)
class Problem:
    name: str
    demos: Demonstrations
    task: Task | None


class Imitator(Protocol):
    """An imitation method: a frozen dataclass of settings, with these three members."""

    @property
    def needs_actions(self) -> bool: ...

    def check(self, problem: Problem) -> None:
        """Refuse a problem that cannot work, before the run starts."""

    def fit(self, run: Run, problem: Problem) -> None: ...


class Arena(NamedTuple):
    """What a method needs to match visitations in a simulator."""

    task: Task
    judge: Judge
    target: Step
    observations: Moments
    typical: Step
    """Standardised steps of the demonstrator and of random play, for sizing networks' inputs."""


def prepare(run: Run, demos: Demonstrations, task: Task) -> Arena:
    """Fix the observations' scale, and judge policies by their distance to the demonstrations."""
    target, random_play = demos.transitions(), survey(run, task)
    observations = Moments.of(demos.steps.obs)
    floor = SMALLEST_SCALE**2 * Moments.of(random_play.obs).variance
    observations = observations._replace(variance=np.maximum(observations.variance, floor))
    scaler = observations.scaler()
    distance = VisitationDistance(target, scaler, task.step_cap)

    def loss(episodes: Sequence[Episode]) -> float:
        return distance([episode.steps for episode in episodes])

    judge = appoint_judge(run, task, loss, "distance", MARGIN)
    some = target.map(lambda field: field[:: len(field) // 4096 + 1])
    typical = join([some, random_play])
    return Arena(task, judge, target, observations, standardise(typical, scaler))
