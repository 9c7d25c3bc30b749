"""The stage in which a learner acts in the task, with the demonstrations beside each batch."""

import math
from collections.abc import Callable
from typing import Any

from sojourn.core.errors import InputError
from sojourn.data.buffer import Buffer
from sojourn.data.sources import Compared, Source
from sojourn.learners.interface import Interactive, Learner
from sojourn.recipes.imitation.problem import Arena, Problem
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run
from sojourn.training.simulation import interact


def check_practice(problem: Problem, learner: Interactive) -> None:
    if problem.task is None:
        raise InputError("This method needs a simulator. Pass --env, or use match or bc.")
    learner.check(problem.blueprint)


def practise(
    run: Run,
    arena: Arena,
    learner: Interactive,
    outer: Learner,
    state: Any,
    shape: tuple[int, int],
    end_weight: int = 0,
    *,
    own: Source | None = None,
    length: float = math.inf,
    share: float = 1.0,
    until: Callable[[], bool] | None = None,
) -> State:
    """`outer` is wrapped around `learner`, and gets `shape` samples of each side in an update.

    `own` replaces the learner's source of its own steps.
    """
    blueprint = arena.blueprint
    acting = interact(run, arena.task, learner, warm=blueprint.start is not None)
    own, shown = own or learner.source(blueprint), None
    if learner.clones and blueprint.remembers:
        shown = learner.replay(Buffer.holding(arena.target), blueprint, own.updates, shape[1])
    source = Compared(own, arena.target, shape, end_weight, shown, blueprint.time_scales)
    stage = Stage("match", outer, source, acting, length, share=share, until=until)
    return run_stage(run, stage, State(arena.observations, state))
