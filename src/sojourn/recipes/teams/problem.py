"""A team's task, ready to train in."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.machine import cores
from sojourn.core.pictures import Picture
from sojourn.core.roster import mask_width
from sojourn.core.settings import setting
from sojourn.data.sources import Source
from sojourn.learners.interface import Learner
from sojourn.maths.moments import Moments
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.policy import Policy
from sojourn.recipes.portraits import in_observations
from sojourn.simulators.compiled import CompiledCollector
from sojourn.simulators.deadline import OutOfTimeError, stop_at
from sojourn.simulators.rollouts import (
    Collector,
    mean_return,
)
from sojourn.simulators.teams import TeamTask
from sojourn.training.acting import CompiledInteraction, Interaction
from sojourn.training.exploration import Exploration
from sojourn.training.judge import HEATS, Judge
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State, policy_of
from sojourn.training.run import Run
from sojourn.training.simulation import TRIAL_SHARE, hurried

COMPILED_STEPS, HOST_STEPS = 2_000_000, 300_000
"""The budget when none is given."""
PORTRAYED = 8
HOST_HEAT, RACE = 32, 128
"""Episodes in a heat on the host, and in a whole race."""


@dataclass(frozen=True)
class Method:
    """A subclass has a `learner` with `envs`, `horizon` and `colour`, and writes `coordinate`."""

    learner: Any = None
    trial_steps: int = setting(0, "Steps between trials of the team; 0 keeps them cheap.")

    central: ClassVar[bool] = False
    """Whether training reads the global state."""
    recurrent: ClassVar[bool] = False
    needs_demos: ClassVar[bool] = False

    def check(self, problem: "Problem") -> None:
        """Refuse a team that it cannot train."""


@dataclass(frozen=True)
class Problem:
    task: TeamTask
    blueprints: tuple[Blueprint, ...]
    shown: Sequence[np.ndarray] = ()
    """Each agent's demonstrated observations, encoded."""
    start: Policy | None = None
    trial_seed: int = 0

    def train(
        self,
        run: Run,
        method: Method,
        team: Learner,
        state: Any,
        source: Source,
        *,
        paid: bool = True,
    ) -> None:
        """A team that is not `paid` by the task is not chosen by it either: the last is kept."""
        rhythm, self.task.uses_reward = method.learner, paid
        run.budget.default_to(COMPILED_STEPS if self.task.battle else HOST_STEPS)
        acting = self._interaction(run, rhythm)
        size = rhythm.envs if self.task.battle else HOST_HEAT  # one size compiles once
        simulator = run.resources.enter_context(closing(self.task.open(size)))
        if self.task.battle:  # or the judge would take compiling for the length of a heat
            simulator.reset(0)
            simulator.step(np.zeros((size, len(self.blueprints)), np.float32))
        seconds = TRIAL_SHARE * run.budget.seconds
        judge = Judge(
            simulator, lambda heat: -mean_return(heat), "loss", self.trial_seed, 0, seconds
        )
        judge.keeps_last, run.judge = not paid, judge
        judge.most_heats = min(max(RACE // size, 1), HEATS)
        if (start := self.start) is not None:
            run.once(lambda: run.offer("start", start))
        trials = method.trial_steps
        stage = Stage("train", team, source, acting, trial_steps=trials, track_observations=True)
        run_stage(run, stage, State(self._scale(run, acting, team, state), state))

    def portray(self, run: Run) -> Iterator[Picture]:
        if not run.played:
            return
        obs = np.concatenate([episode.steps.obs for episode in run.played])
        for member, shown in zip_longest(
            self.task.roster.members[:PORTRAYED], self.shown[:PORTRAYED]
        ):
            if not len(own := obs[member.acts(obs), member.obs]):
                continue
            sides = {member.name: own} | ({} if shown is None else {"its demonstrations": shown})
            # The data may lack the masks.
            masks = mask_width(member.spaces)
            sides = {
                name: rows * (np.arange(rows.shape[1]) >= masks) for name, rows in sides.items()
            }
            title = f"Where {member.name} goes" + ", against where it should" * (shown is not None)
            yield from in_observations(title, member.spaces, sides)

    def _interaction(self, run: Run, rhythm: Any) -> Interaction:
        task, actions = self.task, self.task.roster.actions
        if task.battle and rhythm.colour not in ("white", 0):
            raise InputError(f"{task.name} explores with white noise only. Leave out colour.")
        simulator = task.open(rhythm.envs, cores(), long_lived=True)
        run.resources.enter_context(closing(simulator))
        where = "in compiled code" if task.battle else "on PettingZoo"
        run.note(f"Running {simulator.size} copies of {task.name} {where}.")
        driver, collector = (
            (CompiledInteraction, CompiledCollector) if task.battle else (Interaction, Collector)
        )
        exploration = Exploration(actions, simulator.size, task.step_cap, rhythm.colour, 0.0)
        return driver(collector(simulator, actions, run.draw_seed()), exploration, rhythm.horizon)

    def _scale(self, run: Run, acting: Interaction, team: Learner, state: Any) -> Moments:
        """From a round of the untrained team, and the demonstrations.

        Flags and a given team's own columns get endless rows behind them, and so never move.
        """
        roster = self.task.roster
        ones = np.ones(len(roster.flags), np.float32)
        given = Moments.behind(self.start.scaler) if self.start else Moments(0 * ones, ones, ones)
        policy, steps = policy_of(team, State(given, state)), None
        with (
            suppress(OutOfTimeError),
            stop_at(run.budget.cutoff()),
            hurried(acting.collector, run.budget),
        ):
            steps = acting.collect(policy, run.rng, at_random=False)
        acting.collector.restart(run.draw_seed())
        acting.memory = 0 * acting.memory
        if steps is None:
            run.budget.cut_short = True
            return given
        obs = steps.obs.reshape(steps.ended.size, -1).copy()
        for member, shown in zip(roster.members, self.shown, strict=False):
            obs[::2, member.obs] = run.rng.choice(shown, len(obs[::2]))
        held = np.arange(len(ones)) < len(ones) - roster.world if self.start else roster.flags
        pairs = zip(given._replace(rows=np.inf * ones), Moments.of(obs), strict=True)
        return Moments(*(np.where(held, fixed, seen) for fixed, seen in pairs))
