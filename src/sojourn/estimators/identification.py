"""Estimating a MuJoCo model's masses, friction, motors and delay from a log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sojourn.core.settings import setting
from sojourn.core.step import Step
from sojourn.estimators.replays import Replays, delayed
from sojourn.estimators.shooting import LIMIT, QUIET, Shooting
from sojourn.simulators.dynamics import DELAY, PARTS, parts_of, totals
from sojourn.simulators.twin import Twin

SCREENING_STEPS, SCREENING_PASSES, CONTENDERS = 150, 2, 2
SETTLED, RESOLUTION, DETERMINED = 2e-3, 2e-3, 0.1
"""As logarithms: a pass that moves no further is the last; no deviation is taken as less; and a
parameter is determined if its interval reaches no further either way."""
EVIDENCE = 12.0
"""The fall in chi-squared that earns a parameter its change."""
NOISY, CAUTION = 3 * QUIET, 2.0
"""Contacts make the cost rugged, so that its curvature overstates what is known."""
CLEARLY_WORSE = 1.1
"""A delay is ruled out by an error this many times the best."""

Afford = Callable[[int], bool]
"""Is told the steps simulated since the last call, and says whether to go on."""


class Parameter(NamedTuple):
    """A factor on the simulator's own value, with its 95% interval. The delay is in steps."""

    estimate: float
    low: float
    high: float
    determined: bool


@dataclass(frozen=True)
class Identification:
    """Finds the best fit, and then the fewest changes that the log cannot tell from it.

    So what the log says nothing of keeps the simulator's own value.
    """

    steps: int = setting(1200, "The most logged steps that are replayed.", least=10)
    span: int = setting(6, "Steps in each stretch that is replayed, if the log is noisy.", least=2)
    passes: int = setting(10, "The most passes of each of the two fits.", least=1)
    longest_delay: int = setting(4, "In steps.", most=100)

    def estimate(self, twin: Twin, log: Step, afford: Afford) -> dict[str, Parameter]:
        names, wholes = _unknowns(twin.model)

        def fit(
            delay: int, logs: Any, steps: int, passes: int, span: int = 1, moves: Any = None
        ) -> Shooting:
            replays, counted = Replays.of(delayed(log, delay), twin, span, steps), 0
            shooting = Shooting(twin, replays, names, logs, free_starts=span > 1, moves=moves)
            for _ in range(passes):
                moved, spent = shooting.refine(), shooting.simulated - counted
                counted += spent
                if not afford(spent) or moved < SETTLED:
                    break
            return shooting

        rough = {
            delay: fit(delay, np.zeros(len(names)), SCREENING_STEPS, SCREENING_PASSES)
            for delay in range(self.longest_delay + 1)
        }
        contenders = sorted(rough, key=lambda delay: rough[delay].error)[:CONTENDERS]
        rough |= {d: fit(d, rough[d].logs, SCREENING_STEPS, self.passes) for d in contenders}
        least = min(each.error for each in rough.values())
        delays = [d for d, each in rough.items() if each.error <= CLEARLY_WORSE * least + QUIET]
        best = fit(delays[0], rough[delays[0]].logs, self.steps, self.passes)
        if (span := self.span if best.noise.max() > NOISY and afford(0) else 1) > 1:
            best = fit(delays[0], best.logs, self.steps, self.passes, span)

        covariance = CAUTION * best.covariance() + RESOLUTION**2 * np.eye(len(names))
        moves, simplest = fewest_changes(best.logs, covariance, wholes)
        if moves.size and span == 1:  # new starts would cost as much as the whole fit
            simplest = fit(delays[0], simplest, self.steps, self.passes, span, moves).logs
        simplest = np.where(abs(simplest) < RESOLUTION, 0, simplest).clip(-LIMIT, LIMIT)
        reach = 1.96 * np.sqrt(covariance.diagonal())
        ends = np.minimum(best.logs, simplest) - reach, np.maximum(best.logs, simplest) + reach
        figures = np.exp([simplest, *ends]).T.tolist()
        return {
            name: Parameter._make([*each, bool(width < DETERMINED)])
            for name, each, width in zip(names, figures, (ends[1] - ends[0]) / 2, strict=True)
        } | {DELAY: Parameter(delays[0], delays[0], delays[-1], len(delays) == 1)}


def fewest_changes(
    fitted: np.ndarray, covariance: np.ndarray, wholes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A few moves, as columns, and a point near `fitted` that they reach. A move is of one entry,
    or along a row of `wholes`. They are added, swapped or dropped one at a time.
    """
    moves = np.vstack([wholes, np.eye(len(fitted))]).T
    whiten = np.linalg.cholesky(np.linalg.inv(covariance)).T

    def point(chosen: frozenset[int]) -> np.ndarray:
        used = moves[:, sorted(chosen)]
        return used @ np.linalg.lstsq(whiten @ used, whiten @ fitted)[0]

    def cost(chosen: frozenset[int]) -> float:
        return float(np.sum((whiten @ (point(chosen) - fitted)) ** 2)) + EVIDENCE * len(chosen)

    chosen: frozenset[int] = frozenset()
    while True:
        near = [chosen ^ {move} for move in range(moves.shape[1])]
        near += [each - {move} for each in near for move in chosen]
        if cost(better := min(near, key=cost)) > cost(chosen) - 1e-6:
            return moves[:, sorted(chosen)], point(chosen)
        chosen = better


def _unknowns(model: Any) -> tuple[list[str], np.ndarray]:
    """Their names, and for each kind of part, which of them it is made of."""
    names = [name for kind in PARTS for name in parts_of(model, kind)]
    names += [name for name in ("contact_friction", "gravity") if totals(model)[name]]
    return names, np.array([[name.startswith(f"{kind}.") for name in names] for kind in PARTS])
