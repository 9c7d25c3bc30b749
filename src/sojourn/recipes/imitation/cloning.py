"""Behaviour cloning."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from sojourn.core.step import Step
from sojourn.data.buffer import Buffer
from sojourn.data.demonstrations import Demonstrations, in_chunks
from sojourn.data.sources import Source
from sojourn.learners.cloning import Cloning
from sojourn.learners.perception import STREAMS
from sojourn.maths.moments import Moments
from sojourn.networks.blueprint import Blueprint
from sojourn.networks.policy import Policy
from sojourn.recipes.imitation.problem import Problem, prepare
from sojourn.training.holdout import Holdout
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State, calls_of_round, policy_of, train_round
from sojourn.training.run import Run

UPDATES_PER_ROUND = 100
DEARER = 4
"""A policy with images or recurrence plans this many times fewer updates, each far dearer."""
FEWEST_EPISODES = 5
"""With fewer, every episode is worth more for learning than for telling when to stop."""


@dataclass(frozen=True)
class BehaviourCloning(Cloning):
    """Fits the demonstrated actions. A simulator, if there is one, only scores the result."""

    needs_actions = True

    def check(self, problem: Problem) -> None:
        """Any demonstrations with actions will do."""

    def fit(self, run: Run, problem: Problem) -> None:
        known, held_out = self.split(run, problem.demos)
        if problem.task is None:
            observations = problem.blueprint.scale(Moments.of(known.steps.obs))
            scaler = observations.scaler(known.spaces.observations.pixels)
            blueprint = replace(problem.blueprint, typical=known.typical().seen(scaler))
        else:
            arena = prepare(run, problem, known)
            observations, blueprint = arena.observations, arena.blueprint
        self.clone(run, blueprint, observations, known.steps, held_out, charged=True)

    def split(self, run: Run, demos: Demonstrations) -> tuple[Demonstrations, Step | None]:
        """Whole episodes to learn from, and others to tell when to stop."""
        if not self.holdout:
            return demos, None
        if demos.episodes < FEWEST_EPISODES:
            run.note(f"With fewer than {FEWEST_EPISODES} episodes, none is held out.")
            return demos, None
        count = max(round(self.holdout * demos.episodes), 1)
        held = run.rng.permutation(demos.episodes) < count
        run.note(f"{count:,} of {demos.episodes:,} episodes are held out, to tell when to stop.")
        return demos.only(~held), demos.only(held).steps

    def clone(
        self,
        run: Run,
        blueprint: Blueprint,
        observations: Moments,
        steps: Step,
        held_out: Step | None = None,
        *,
        charged: bool,
        share: float = 1.0,
    ) -> Policy:
        """A stage of cloning. If it is `charged` to a budget in steps, that sets its length."""
        rows = len(steps.obs)
        if rows < self.batch_size:
            run.note(
                f"A batch of {self.batch_size} exceeds the {rows} steps at hand, so some repeat."
            )
        fewer = DEARER if blueprint.recurrent or blueprint.spaces.observations.pixels else 1
        seen = STREAMS * self.span if blueprint.recurrent else self.batch_size
        length = max(self.updates // fewer, self.epochs * rows // seen, 1)
        patience = min(length, self.updates) // 4
        if charged and run.budget.steps_left < float("inf"):
            length = int(run.budget.steps_left)
        updates = min(UPDATES_PER_ROUND // fewer, length)

        def source(steps: Step) -> Source:
            buffer = Buffer.holding(in_chunks(steps, blueprint.chunk))
            return self.replay(buffer, blueprint, updates, self.batch_size)

        holdout = held_out and Holdout(
            lambda state: self._error(state, source(held_out)), patience, blueprint.recurrent
        )
        stage = Stage(
            "clone",
            self,
            source(steps),
            length=length,
            charged=charged,
            share=share,
            holdout=holdout,
        )
        start = self.zoomed(self.init(blueprint, run.rng), steps.action)
        return policy_of(self, run_stage(run, stage, State(observations, start)))

    def _error(self, state: State, source: Source) -> float:
        """A round whose result is thrown away, at the end of the schedule, where the rate is zero.

        So the program that trains also validates, and there is no other to compile.
        """
        blank = jax.tree.map(np.zeros_like, state.learner.carries)
        state, errors = state._replace(learner=state.learner._replace(carries=blank)), []
        for batches, keys in calls_of_round(source, state, np.random.default_rng(0)):
            state, metrics = train_round(self, False, state, batches, keys, np.float32(1))
            errors.append(metrics["cloning_loss"])
        return float(np.mean(errors))
