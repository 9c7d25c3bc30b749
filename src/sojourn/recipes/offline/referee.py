"""What the log says of the policies that are learned from it."""

import time
from dataclasses import replace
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

MODELS_SHARE = 0.12
"""Of the time left, for each set of models. A short run's are poorer, which widens the interval."""


class Referee:
    """`evaluate --data` with its default estimator, set up before any learning.

    A method that chooses among policies does so by an estimator of its own. The best of several
    noisy estimates is too high, so the verdict must not come from the one that made the choice.
    """

    def __init__(
        self, run: Run, log: Logbook, settings: Model, gamma: float, limit: int | None, memory: bool
    ) -> None:
        self._run, self._settings, self._baseline = run, settings, None
        self._selector: World | Counts | None = None
        self.doubt: str | None = None
        """Why the log cannot tell one policy from another."""
        self.seconds = 0.0
        """What the latest appraisal took."""
        try:
            if log.spaces.observations.pixels:
                raise InputError(NO_IMAGES)
            self._baseline = Baseline.of(log, gamma, limit)
        except InputError as error:
            run.note(f"There will be no verdict. {error}")
            return
        if (spaces := countable(log.spaces)) != log.spaces and not memory:
            log = Logbook.over(log.recording, spaces, clips=log.clips)
        counted = log.is_tabular and not memory
        self._log, self._method = log, DEFAULTS[counted][0]
        self._evaluator = Counts(log) if counted else self._models()
        self.doubt = run.once(lambda: self._evaluator.doubt)

    def prepare_selection(self) -> None:
        """Fit other models for `appraise`. Counts are split: half of the episodes for each."""
        if self._baseline is None:
            return
        if isinstance(self._evaluator, World):
            self._selector = self._models()
            return
        log = self._log
        odd = log.groups[log.usable] % 2 == 1
        self._selector, self._evaluator = (Counts(log, log.usable[half]) for half in (odd, ~odd))

    def appraise(self, name: str, policy: Policy) -> Appraisal | None:
        """For choosing among policies."""
        if self._selector is None:
            return None
        return self._appraised(self._selector, "appraise", name, policy)

    def verdict(self, policy: Policy) -> Estimate | None:
        if self._baseline is None:
            return None
        found = self._appraised(self._evaluator, "verdict", "the saved policy", policy)
        found = found._replace(doubt=self.doubt)
        return found.verdict("Against the log", self._method, self._baseline, [])

    def _models(self) -> World:
        run, settings = self._run, self._settings
        updates = run.budget.at_most(settings.dynamics.updates)
        settings = replace(settings, dynamics=replace(settings.dynamics, updates=updates))
        run.display.show("model the log", None, [])
        return World(self._log, settings, run.rng, run.bench(MODELS_SHARE))

    def _appraised(
        self, estimator: World | Counts, stage: str, name: str, policy: Policy
    ) -> Appraisal:
        baseline = self._baseline
        assert baseline is not None

        def work() -> list[Any]:
            started = time.monotonic()
            *figures, _ = estimator.appraise(Candidate(policy, 0), baseline)
            found = dict(zip(Appraisal._fields, map(float, figures), strict=False))
            self._run.log(stage, {"policy": name} | found)
            return [found, time.monotonic() - started]

        found, self.seconds = self._run.once(work)
        return Appraisal(**found)
