"""Early stopping, of two kinds. `loop._Loop` acts on both.

- `EarlyStopping` watches the error on a validation set, for behaviour cloning.
- `EvaluationSchedule` watches the evaluations in a simulator, for online runs.

Both stop once the count since the last improvement reaches max(patience, count at that
improvement), so a run that took long to improve is given as long again. They count updates or
steps, and not seconds, so a seed and a step budget determine the result.

A dynamics ensemble is fitted outside the loop, and has its own: see `estimators.dynamics_ensemble`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sojourn.training.checkpoint import arrays_of, shaped_like
from sojourn.training.evaluator import Evaluator
from sojourn.training.round import TrainingState

MIN_VALIDATION_GAIN, MIN_EVALUATION_GAIN = 0.01, 0.03
"""The relative falls in the validation error and the evaluation loss that count as improvement."""
OVERFIT_RATIO = 1.25
"""The validation error over its minimum that `ignores_plateaus` takes as overfitting."""
TOLERANCE = 0.05
"""A later state is kept unless its error exceeds the minimum by this share of the initial error.

The error is noisy, and longer training often gives a better policy even as it rises a little."""
MIN_EVALUATION_INTERVAL = 2000
"""In simulator steps."""
EVALUATION_STEP_SHARE = 0.08
"""Evaluation steps for each training step. So their share of the time is bounded on a simulator of
any speed, though the schedule never reads the clock."""
PATIENCE_STEPS, PATIENCE_ROUNDS = 40_000, 150
"""The patience for evaluations is the longer of these."""
FAR_DISTANCE = 1.0
"""Above this visitation distance, a policy has yet to find the demonstrated behaviour."""


@dataclass
class _ValidationHistory:
    min_error: float = math.inf
    last_check: int = 0
    last_improvement: int = 0
    error_at_improvement: float = math.inf
    latest_error: float = math.inf


@dataclass
class EarlyStopping:
    """Early stopping on a validation set. It counts gradient updates.

    An improvement is an error 1% below that of the last improvement. Once `should_stop`, the loop
    runs a quarter longer, so that the learning rate decays to zero. It then returns `kept_state`.
    """

    validation_error: Callable[[TrainingState], float]
    patience: int
    """The fewest updates to wait for an improvement."""
    ignores_plateaus: bool = False
    """Stop only once the error has risen: a recurrent network can stall for long, then learn."""
    kept_state: TrainingState | None = None
    """The latest state whose error was within `TOLERANCE` of the minimum so far."""
    initial_error: float = 0.0
    """The validation error before training."""
    _history: _ValidationHistory = field(default_factory=_ValidationHistory)

    def is_due(self, updates: int) -> bool:
        """Checks are frequent at first, since a small data set overfits within a few rounds."""
        interval = min(updates / 3, max(self.patience / 4, updates / 8))
        return updates - self._history.last_check >= interval

    def check(self, state: TrainingState, updates: int) -> float:
        """Measure, record and return the validation error."""
        error, history = self.validation_error(state), self._history
        if error < (1 - MIN_VALIDATION_GAIN) * history.error_at_improvement:
            history.last_improvement, history.error_at_improvement = updates, error
        history.min_error = min(history.min_error, error)
        history.last_check, history.latest_error = updates, error
        if error <= history.min_error + TOLERANCE * max(self.initial_error, history.min_error):
            self.kept_state = state
        return error

    @property
    def should_stop(self) -> bool:
        history = self._history
        if self.ignores_plateaus and history.latest_error < OVERFIT_RATIO * history.min_error:
            return False
        return _out_of_patience(history.last_check, history.last_improvement, self.patience)

    def snapshot(self) -> dict[str, Any]:
        best = arrays_of(self.kept_state) if self.kept_state else None
        return {"marks": vars(self._history), "kept": best}

    def restore(self, saved: dict[str, Any], template: TrainingState) -> None:
        self._history = _ValidationHistory(*saved["marks"].values())  # by order: names have changed
        self.kept_state = shaped_like(template, saved["kept"]) if saved["kept"] else None


@dataclass
class EvaluationSchedule:
    """When to evaluate, and early stopping when evaluations stop improving. It counts steps.

    An improvement is a fall of 3% in the evaluator's best loss since the last improvement. The loop
    heeds `should_stop` only if the stage has no length, and the run no budget or an evaluator with
    a `floor_loss`. It then ends the stage at once, and the evaluator's best policy stays saved. The
    patience is four times as long while the best loss is above `FAR_DISTANCE`, and again so while a
    run with a time budget is above that floor.
    """

    evaluator: Evaluator
    steps_per_round: int
    spacing: float
    """The least interval between evaluations, as a share of the steps so far."""
    interval: int = 0
    """If positive, a fixed interval in steps, which replaces all the rules of `is_due`."""
    ends_stage: bool = False
    """Whether an evaluation can end the stage. There is then one whenever the steps double."""
    patience: int = PATIENCE_STEPS
    has_budget: bool = False
    last_evaluation: int = 0
    last_improvement: int = 0

    def __post_init__(self) -> None:
        self._loss_at_improvement = self.evaluator.best_loss

    def is_due(self, steps: int) -> bool:
        """The interval grows with the cost of an evaluation, and with the steps so far."""
        cost = self.evaluator.evaluation_steps / EVALUATION_STEP_SHARE
        if self.ends_stage:
            cost = min(cost, self.last_evaluation)
        elif not self.last_evaluation:  # an earlier stage's evaluation ran all of its batches
            cost /= max(len(self.evaluator.best_losses), 1)
        interval = self.interval or max(MIN_EVALUATION_INTERVAL, cost, steps * self.spacing)
        return steps - self.last_evaluation >= interval

    def record(self, steps: int) -> None:
        """Call after each evaluation."""
        self.last_evaluation, best = steps, self.evaluator.best_loss
        if best + MIN_EVALUATION_GAIN * abs(best) < self._loss_at_improvement:
            self.last_improvement, self._loss_at_improvement = steps, best

    @property
    def should_stop(self) -> bool:
        patience = max(self.patience, PATIENCE_ROUNDS * self.steps_per_round)
        if self.evaluator.best_loss > FAR_DISTANCE:  # long plateaus are normal at that point
            patience *= 4
        if self.has_budget and not self.evaluator.is_near_floor:
            patience *= 4
        return _out_of_patience(self.last_evaluation, self.last_improvement, patience)

    def snapshot(self) -> list[Any]:
        return [self.last_evaluation, self.last_improvement, self._loss_at_improvement]

    def restore(self, saved: list[Any]) -> None:
        self.last_evaluation, self.last_improvement, self._loss_at_improvement = saved


def _out_of_patience(count: int, last_improvement: int, patience: int) -> bool:
    return count - last_improvement >= max(patience, last_improvement)
