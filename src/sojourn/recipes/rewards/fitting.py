"""The stage that fits a reward to comparisons."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from sojourn.core.arrays import Metrics
from sojourn.core.settings import setting
from sojourn.core.spaces import Spaces
from sojourn.core.step import Batch, Step
from sojourn.data.contests import Contests, Stretches
from sojourn.estimators.comparisons import BradleyTerry, EnsembleState
from sojourn.estimators.reward import Reward
from sojourn.estimators.views import Scene
from sojourn.learners.perception import Tick
from sojourn.maths.moments import Moments
from sojourn.recipes.rewards.problem import Evidence
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import State
from sojourn.training.run import Run

UPDATES_PER_ROUND, TYPICAL_STEPS = 25, 4096


@dataclass(frozen=True)
class Fitting(BradleyTerry):
    updates: int = setting(1500, "The updates to plan for, unless a budget says.", least=1)
    segment: int = setting(50, "Steps in each stretch that is compared.", least=1, most=10_000)

    def spaces(self, state: EnsembleState) -> Spaces:
        return state.view.spaces

    def update(
        self, state: EnsembleState, batch: Batch, tick: Tick
    ) -> tuple[EnsembleState, Metrics]:
        return self.fit(state, batch.steps, tick.progress)

    def reward(
        self,
        run: Run,
        evidence: Evidence,
        steps: Step,
        pairs: Stretches,
        chance: np.ndarray,
        *,
        charged: bool,
        share: float = 1.0,
    ) -> Reward:
        """If the stage is `charged` to a budget in steps, that sets its length."""
        spaces, observations = evidence.blueprint.spaces, Moments.of(steps.obs)
        scaler = observations.scaler(spaces.observations.pixels)
        steps = steps._replace(reward=None, next_obs=None)
        if "a" not in self.view:
            steps = steps._replace(action=None)
        typical = steps.map(lambda field: field[:: len(field) // TYPICAL_STEPS + 1]).seen(scaler)
        scene = Scene(spaces, typical._replace(next_obs=typical.obs), evidence.compared)
        budgeted = charged and run.budget.steps_left < np.inf
        length = run.budget.steps_left if budgeted else self.updates
        resamples = run.rng.integers(len(chance), size=(self.members, len(chance)))
        shape = self.batch_size, self.segment
        updates = int(min(UPDATES_PER_ROUND, length))
        source = Contests(steps, pairs, chance, resamples, updates, shape)
        saw_ends = bool(steps.terminated[pairs.last].any())
        # Telling a good end from a bad one can take features that the ranking hardly needs.
        fitter = replace(self, sparsity=0.0) if saw_ends else self
        stage = Stage("fit", fitter, source, length=length, charged=charged, share=share)
        start = State(observations, self.init(scene, run.rng))
        members, view = jax.device_get(run_stage(run, stage, start).learner)
        return Reward.levelled(scaler, view, members.model, typical, saw_ends=saw_ends)
