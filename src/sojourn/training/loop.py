"""The one training loop: collect, then make a round of updates in one compiled call."""

import math
import time
from dataclasses import dataclass

import jax
import numpy as np

from sojourn.core.arrays import Metrics
from sojourn.data.sources import Source
from sojourn.learners.interface import Learner
from sojourn.networks.policy import Policy
from sojourn.simulators.rollouts import Collector
from sojourn.training.monitor import Monitor
from sojourn.training.round import State, train_round
from sojourn.training.run import Run
from sojourn.training.schedule import TrialSchedule

SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True)
class Interaction:
    """How a stage gathers steps."""

    collector: Collector
    horizon: int
    random_steps: int = 0
    overlap: bool = False
    """Collect the next round while this one trains. The lag is one round, so runs still repeat."""


@dataclass(frozen=True)
class Stage:
    """One use of the loop. It counts simulator steps, or updates if it has no `interaction`."""

    name: str
    learner: Learner
    source: Source
    interaction: Interaction | None = None
    length: float = math.inf
    """Where the stage ends, if the budget lasts that long."""
    charged: bool = True
    """Whether its count comes out of the budget's steps."""
    track_observations: bool = False
    """Keep updating the observations' statistics."""


def run_stage(run: Run, stage: Stage, state: State) -> State:
    """Train until the stage or the budget ends, offering policies to the run on the way."""
    return _Loop(run, stage, state).run()


class _Loop:
    def __init__(self, run: Run, stage: Stage, state: State) -> None:
        self._run, self._stage, self._state = run, stage, jax.device_put(state)
        self._length = min(stage.length, run.budget.steps_left if stage.charged else math.inf)
        self._open_ended = run.budget.open_ended and self._length == math.inf
        self._count = self._rounds = 0
        self._started = self._last_checkpoint = time.monotonic()
        self._pending: Metrics | None = {}
        acting = stage.interaction
        returns = acting.collector.recent_returns if acting else ()
        self._monitor = Monitor(run, stage.name, "steps" if acting else "updates", returns)
        self._trials = None
        if acting and run.judge:
            self._trials = TrialSchedule(
                run.judge, acting.horizon * acting.collector.simulator.size
            )
        self._settle()

    def run(self) -> State:
        share, trials = 0.0, self._trials
        while True:
            if self._collect():
                self._update(share)
            share = self._share_spent()
            if share >= 1 or (self._open_ended and trials and trials.stalled):
                break
            self._monitor.report(self._count, None if self._open_ended else share)
            if trials and self._rounds and trials.is_due(self._count):
                self._offer()
                trials.tried(self._count)
            if time.monotonic() - self._last_checkpoint > SECONDS_BETWEEN_CHECKPOINTS:
                self._checkpoint()
        self._settle()
        self._monitor.report(self._count, 1.0, force=True)
        self._checkpoint()
        if self._run.judge:
            self._offer()
        return jax.device_get(self._state)

    def _collect(self) -> bool:
        """Gather a round's steps. Returns whether it is time to learn from them."""
        acting, rng = self._stage.interaction, self._run.rng
        if acting is None:
            self._advance(self._stage.source.updates)
            return True
        # A short run still spends most of its steps learning.
        warmup, policy = min(acting.random_steps, self._length / 4), self._policy

        def act(obs: np.ndarray) -> np.ndarray:
            if self._count < warmup:
                return policy.spaces.actions.random(rng, len(obs))
            return policy.distribution(obs).explore(rng)

        steps = acting.collector.collect(act, acting.horizon)
        self._stage.source.add(steps)
        self._advance(steps.terminated.size)
        return self._count >= warmup

    def _advance(self, count: int) -> None:
        self._count += count
        if self._stage.charged:
            self._run.budget.spent_steps += count

    def _update(self, share: float) -> None:
        stage, rng = self._stage, self._run.rng
        batches = stage.source.sample(rng)
        keys = rng.integers(2**32, size=(stage.source.updates, 2), dtype=np.uint32)
        self._settle()
        # JAX returns at once and computes on its own threads.
        self._state, self._pending = train_round(
            stage.learner, stage.track_observations, self._state, batches, keys, np.float32(share)
        )
        if stage.interaction and not stage.interaction.overlap:
            self._settle()
        if self._rounds == 0:
            self._started = time.monotonic()  # compiling is no part of a schedule
        self._rounds += 1

    def _settle(self) -> None:
        """Wait for the round in flight, check it, and act on its policy from now on."""
        if self._pending is not None:
            self._policy, self._pending = self._latest_policy(), None

    def _latest_policy(self) -> Policy:
        """Looking does not change which policy acts, so trials and checkpoints leave no trace."""
        if self._pending:
            self._monitor.check(jax.device_get(self._pending))
        parts = self._state.observations, self._stage.learner.actor(self._state.learner)
        observations, actor = jax.device_get(parts)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(actor)):
            self._monitor.check({"the policy": math.nan})
        return Policy(observations.scaler(), actor)

    def _share_spent(self) -> float:
        used, left = time.monotonic() - self._started, self._run.seconds_to_learn
        return max(self._count / self._length, used / (used + left) if left > 0 else 1)

    def _offer(self) -> None:
        self._run.offer(self._stage.name, self._latest_policy())

    def _checkpoint(self) -> None:
        policy = self._latest_policy()
        position = {
            "stage": self._stage.name,
            "count": self._count,
            "spent_steps": self._run.budget.spent_steps,
            "rng": self._run.rng.bit_generator.state,
        }
        self._run.folder.save_checkpoint(self._state, position)
        if self._run.judge is None:
            self._run.offer(self._stage.name, policy)
        self._last_checkpoint = time.monotonic()
