"""Learning from the task's own reward."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sojourn.core.settings import values
from sojourn.core.spaces import Columns, ContinuousActions, Spaces
from sojourn.learners.interface import Interactive
from sojourn.maths.moments import Moments
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.policy_file import read_policy
from sojourn.recipes.catalogue import configure
from sojourn.recipes.design import design, outline
from sojourn.recipes.launching import Plan
from sojourn.recipes.options import Environment, PathLike
from sojourn.simulators.rollouts import Episode, mean_return
from sojourn.simulators.task import Task
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import appoint_judge, interact, survey

ON_POLICY_STEPS, OFF_POLICY_STEPS = 1_000_000, 100_000
"""The budget when none is given."""


def plan(
    env: Environment,
    env_kwargs: Any,
    max_episode_steps: int | None,
    simulator: str,
    method: Any,
    settings: Any,
    init: PathLike | None,
    dynamics: Any = None,
    **shape: Any,
) -> Plan:
    task = Task(env, env_kwargs, max_episode_steps, simulator, dynamics)
    start = None if init is None else read_policy(init)
    blueprint = design(task.spaces, task, start, shape)
    task.narrow(blueprint.spaces)
    default, reason = _choose_learner(task.spaces)
    name, learner = configure("train", method or default, settings)
    learner.check(blueprint)
    description = {
        "method": name,
        "env": task.description,
        "policy": outline(blueprint),
        "settings": values(learner),
    }
    columns = start.columns if start else Columns()
    fit = partial(_reinforce, task, blueprint, learner)
    return Plan(description, [] if method else [reason], columns, fit)


def _choose_learner(spaces: Spaces) -> tuple[str, str]:
    """The default method's name, and why."""
    if spaces.observations.pixels:
        return "ppo", "Method: ppo, which needs the least arithmetic for images."
    if isinstance(spaces.actions, ContinuousActions) and spaces.actions.bounded:
        return "sac", "Method: sac, which needs the fewest steps for bounded continuous actions."
    return "ppo", "Method: ppo, which suits discrete and unbounded actions."


def _reinforce(task: Task, blueprint: Blueprint, learner: Interactive, run: Run) -> None:
    run.budget.default_to(OFF_POLICY_STEPS if learner.overlaps else ON_POLICY_STEPS)
    random_play = survey(run, task)
    observations = blueprint.scale(Moments.of(random_play.obs))
    typical = random_play.seen(observations.scaler(task.spaces.observations.pixels))
    state = State(observations, learner.init(replace(blueprint, typical=typical), run.rng))
    appoint_judge(run, task, _negated_return, "loss", start=blueprint.start)
    acting = interact(run, task, learner, warm=blueprint.start is not None)
    tracks = blueprint.start is None  # new statistics would change what a given policy does
    source = learner.source(blueprint)
    run_stage(run, Stage("train", learner, source, acting, track_observations=tracks), state)


def _negated_return(episodes: Sequence[Episode]) -> float:
    return -mean_return(episodes)
