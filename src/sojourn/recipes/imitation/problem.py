"""An imitation problem, and what every method does first with one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from sojourn.core.step import Step, join
from sojourn.data.demonstrations import Demonstrations
from sojourn.data.traces import with_past
from sojourn.estimators.distance import VisitationDistance
from sojourn.estimators.views import Scene
from sojourn.maths.moments import Moments
from sojourn.networks.blueprint import Blueprint
from sojourn.recipes.imitation.expert import Expert
from sojourn.simulators.rollouts import Episode
from sojourn.simulators.task import Task
from sojourn.training.judge import Judge
from sojourn.training.run import Run
from sojourn.training.simulation import appoint_judge, survey

SMALLEST_SCALE = 0.2
"""A feature's scale is at least this share of its spread under random actions. An expert may
hold a feature almost still, and the learner must not see its own states as off the chart."""
MARGIN = 0.02
"""A policy must be this much closer to the demonstrations to replace the one that is saved."""


@dataclass(frozen=True)
class Problem:
    demos: Demonstrations
    task: Task | None
    blueprint: Blueprint
    compared: np.ndarray | None = None
    expert: Expert | None = None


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
    blueprint: Blueprint
    scene: Scene


def prepare(
    run: Run, problem: Problem, known: Demonstrations, smallest_scale: float = SMALLEST_SCALE
) -> Arena:
    """Fix the observations' scale, and judge policies by their distance to the demonstrations.

    The scale comes from `known`, which is the demonstrations less any that are held out.
    """
    task, layout = problem.task, problem.demos.spaces.observations
    assert task is not None
    scales, random_play = problem.blueprint.time_scales, survey(run, task)
    target = with_past(problem.demos.transitions(), scales)
    seen = Moments.of(known.steps.obs)
    floor = smallest_scale**2 * Moments.of(random_play.obs).variance
    seen = seen._replace(variance=np.maximum(seen.variance, floor))
    scaler = seen.scaler(layout.pixels)
    weights = 1 if problem.compared is None else problem.compared / problem.compared.mean() ** 0.5
    distance = VisitationDistance(
        target, lambda obs: layout.coarse(weights * scaler(obs)), task.step_cap
    )

    def loss(episodes: Sequence[Episode]) -> float:
        return distance([with_past(episode.steps, scales) for episode in episodes])

    judge = appoint_judge(run, task, loss, "distance", MARGIN, problem.blueprint.start)
    observations = problem.blueprint.scale(seen)
    typical = join([known.typical(), random_play]).seen(observations.scaler(layout.pixels))
    typical = with_past(typical, scales)  # only its width matters
    blueprint = replace(problem.blueprint, typical=typical)
    return Arena(
        task, judge, target, observations, blueprint, Scene(task.spaces, typical, problem.compared)
    )
