"""Connecting a run to a task's simulators."""

from contextlib import closing

import numpy as np

from sojourn.core.machine import cores
from sojourn.core.step import Step
from sojourn.learners.interface import Interactive
from sojourn.networks.policy import Policy
from sojourn.simulators.rollouts import Collector
from sojourn.simulators.task import Task
from sojourn.simulators.workers import WorkerSimulator
from sojourn.training.acting import Interaction
from sojourn.training.exploration import Exploration
from sojourn.training.judge import Judge, Loss
from sojourn.training.run import Run

SURVEY_ENVS, SURVEY_HORIZON = 4, 200
HEAT_STEPS = 4000
"""A heat has enough episodes for about this many steps, within 4 to 16 episodes."""
TRIAL_SHARE = 0.12
"""The most of a budget in seconds that one trial should take."""


def survey(run: Run, task: Task) -> Step:
    """A few steps of random actions, which show the scale of the observations."""
    return random_play(task, run.draw_seed(), SURVEY_HORIZON, run.rng)


def random_play(
    task: Task, seed: int, horizon: int, rng: np.random.Generator | None = None
) -> Step:
    actions, draws = task.spaces.actions, rng or np.random.default_rng(seed)
    with closing(task.open(SURVEY_ENVS)) as simulator:
        collector = Collector(simulator, actions, seed)
        steps = collector.collect(lambda obs, _: actions.random(draws, len(obs)), horizon)
    return steps.map(lambda field: field.reshape(-1, *field.shape[2:]))._replace(reward=None)


def interact(run: Run, task: Task, learner: Interactive, *, warm: bool = False) -> Interaction:
    """Open the environments that `learner` asks for. A `warm` start takes no random steps."""
    spare_cores = max(cores() - learner.overlaps, 1)
    simulator = task.open(learner.envs, spare_cores, long_lived=True)
    run.resources.enter_context(closing(simulator))
    where = "mujoco.batch" if task.native else "Gymnasium"
    if isinstance(getattr(simulator, "inner", simulator), WorkerSimulator):
        where += ", with worker processes"
    if (note := f"Running {simulator.size} copies of {task.name} on {where}.") not in run.notes:
        run.note(note)
    collector = Collector(simulator, task.spaces.actions, run.draw_seed())
    random_steps = 0 if warm else learner.random_steps()
    exploration = Exploration(
        task.spaces.actions,
        simulator.size,
        task.step_cap,
        learner.colour,
        learner.added_noise,
        learner.random_share,
    )
    return Interaction(collector, exploration, learner.horizon, random_steps, learner.overlaps)


def appoint_judge(
    run: Run, task: Task, loss: Loss, name: str, margin: float = 0.0, start: Policy | None = None
) -> Judge:
    """From now on the run keeps the policy whose episodes have the least `loss`.

    A policy to `start` from is the first to beat, so the run never ends with a worse one.
    """
    episodes = min(max(HEAT_STEPS // task.step_cap, 4), 16)
    simulator = run.resources.enter_context(closing(task.open(episodes, cores())))
    run.judge = Judge(
        simulator, loss, name, run.draw_seed(), margin, TRIAL_SHARE * run.budget.seconds
    )
    if start is not None:
        run.once(lambda: run.offer("start", start))
    return run.judge
