"""What the log says of the policies that are learned from it."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.networks.policy import Policy
from sojourn.recipes.judging.appraisal import Appraisal
from sojourn.recipes.judging.baseline import Baseline
from sojourn.recipes.judging.candidate import Candidate
from sojourn.recipes.judging.counting import Counts
from sojourn.recipes.judging.judge import DEFAULTS
from sojourn.recipes.judging.logbook import NO_IMAGES, Logbook, countable
from sojourn.recipes.judging.simulation import Model, World
from sojourn.training.run import Run

MODELS_SHARE = 0.15
"""A short run fits its models for less long, which widens the verdict's interval."""


class Referee:
    """`evaluate --data` with its default estimator, set up once and before any learning."""

    def __init__(
        self, run: Run, log: Logbook, settings: Model, gamma: float, limit: int | None, memory: bool
    ) -> None:
        self._run, self._baseline = run, None
        self.seconds = 0.0
        """What the latest appraisal took."""
        try:
            if log.spaces.observations.pixels:
                raise InputError(NO_IMAGES)
            baseline = Baseline.of(log.recording, gamma, limit)
        except InputError as error:
            run.note(f"There will be no verdict. {error}")
            return
        if (spaces := countable(log.spaces)) != log.spaces and not memory:
            log = Logbook.over(log.recording, spaces, clips=log.clips)
        counted = log.is_tabular and not memory
        self._baseline, self._method = baseline, DEFAULTS[counted][0]
        if counted:
            self._appraise = partial(Counts(log).appraise, method=self._method, behaviour=None)
            return
        updates = run.budget.at_most(settings.dynamics.updates)
        settings = replace(settings, dynamics=replace(settings.dynamics, updates=updates))
        run.display.show("model the log", None, [])
        self._appraise = partial(World(log, settings, run.rng, run.bench(MODELS_SHARE)).appraise)

    def appraise(self, name: str, policy: Policy) -> Appraisal | None:
        if (baseline := self._baseline) is None:
            return None

        def work() -> list[Any]:
            started = time.monotonic()
            *figures, doubt = self._appraise(Candidate(policy, 0), baseline)
            found = Appraisal._make([*map(float, figures), doubt])
            self._run.log("appraise", {"policy": name} | found._asdict())
            return [found, time.monotonic() - started]

        found, self.seconds = self._run.once(work)
        return Appraisal._make(found)

    def verdict(self, appraisal: Appraisal | None) -> Estimate | None:
        if self._baseline is None or appraisal is None:
            return None
        return appraisal.verdict("Against the log", self._method, self._baseline, [])
