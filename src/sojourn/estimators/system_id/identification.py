"""System identification of a MuJoCo model: its masses, friction, motors and delay, from a log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sojourn.core import setting
from sojourn.estimators.system_id.multi_step import MultiStepPrediction, delayed
from sojourn.estimators.system_id.shooting import MAX_LOG_FACTOR, MIN_NOISE, Shooting
from sojourn.mdp import Array, Step
from sojourn.simulators.dynamics import DELAY, can_scale, scalable_parts
from sojourn.simulators.model_parameters import PARTS
from sojourn.simulators.resettable_physics import ResettablePhysics

SCREENING_STEPS, SCREENING_PASSES, SHORTLISTED_DELAYS = 150, 5, 2
REJECTION_RATIO = 1.1
"""A delay is ruled out if its error is over this many times the best delay's."""
TOLERANCE = 2e-3
"""A fit has converged once an iteration changes no log factor by this much."""
RESOLUTION = 2e-3
"""The floor on a log factor's standard error. A smaller log factor is set to zero."""
MAX_HALF_WIDTH = 0.1
"""A parameter is determined if half the width of its log factor's interval is less than this."""
SPARSITY_PENALTY = 12.0
"""The fall in chi-squared that justifies changing one more parameter."""
NOISY = 3 * MIN_NOISE
"""The sensor noise above which the start states are estimated too."""
COARSE_STD = 0.1
"""The standard error assumed of each log factor, when a noisy fit's second start is chosen."""
COVARIANCE_INFLATION = 2.0
"""A safety factor on the covariance of a noisy fit."""


class Parameter(NamedTuple):
    """A factor on the simulator's own value, with its 95% interval. The delay is in steps."""

    estimate: float
    low: float
    high: float
    determined: bool


@dataclass(frozen=True)
class Identification:
    """Prediction-error identification, with a sparse change from the simulator's own parameters.

    1. Each candidate delay gets a rough fit to a small sample, and the best delay is chosen.
    2. All the parameters are fitted to one-step predictions, by `Shooting`.
    3. If the sensors are noisy, they are fitted again to multi-step predictions, on each half of
       the data, and the two fits are pooled.
    4. `sparsest_fit` keeps only the changes for which there is evidence, so a parameter that the
       log cannot identify stays at the simulator's value.
    """

    steps: int = setting(1200, "The most logged steps that the fit simulates.", least=10)
    span: int = setting(6, "Steps in each multi-step prediction, if the log is noisy.", least=2)
    passes: int = setting(10, "The most Levenberg-Marquardt iterations of each fit.", least=1)
    longest_delay: int = setting(4, "The longest action delay that is tried, in steps.", most=100)

    def estimate(
        self, physics: ResettablePhysics, log: Step, spend: Callable[[int], bool]
    ) -> dict[str, Parameter]:
        """`spend` is given the steps simulated since its last call, and says whether to go on."""
        names, kinds = _parameters(physics.model)

        def segments(delay: int, steps: int, length: int = 1) -> MultiStepPrediction:
            return MultiStepPrediction.of(delayed(log, delay), physics, length, steps)

        def fit(
            data: MultiStepPrediction, start: Array, passes: int, basis: Array | None = None
        ) -> Shooting:
            shooting = Shooting(physics, data, names, start, basis)
            charged = 0
            for _ in range(passes):
                change = shooting.refine()
                if not spend(shooting.simulated - charged) or change < TOLERANCE:
                    break
                charged = shooting.simulated
            return shooting

        samples = [segments(delay, SCREENING_STEPS) for delay in range(self.longest_delay + 1)]
        # One factor per kind comes first, or many small changes would imitate one shared change.
        tied = np.vstack([kinds[kinds.any(1)], np.eye(len(names))[~kinds.any(0)]]).T
        rough = [fit(sample, np.zeros(len(names)), SCREENING_PASSES, tied) for sample in samples]
        rough = [fit(sample, rough[at].log_factors, 1) for at, sample in enumerate(samples)]
        shortlist = np.argsort([each.error for each in rough])[:SHORTLISTED_DELAYS]
        # Far from the truth a delay can fit sooner, so a delay of 0 always gets the full fit too.
        for at in np.union1d(shortlist, [0]):
            rough[at] = fit(samples[at], rough[at].log_factors, self.passes)
        delay_estimate = _best_delay(np.array([each.error for each in rough]))
        delay = int(delay_estimate.estimate)

        one_step = segments(delay, self.steps)
        best = fit(one_step, rough[delay].log_factors, self.passes)
        fitted, covariance = best.log_factors, best.covariance()
        if noisy := best.noise.max() > NOISY and spend(0):
            multi_step = segments(delay, self.steps, self.span)
            # The second half starts nearer the simulator's own values, so that the two halves
            # disagree wherever a fit stalls.
            starts = fitted, sparsest_fit(fitted, np.eye(len(names)) * COARSE_STD**2, kinds)[1]
            halves = [fit(multi_step.half(i), start, self.passes) for i, start in enumerate(starts)]
            fitted, covariance = _pooled(*halves)
        covariance += RESOLUTION**2 * np.eye(len(names))
        basis, sparse = sparsest_fit(fitted, covariance, kinds)
        if basis.size and not noisy:  # with noise, a refit would cost as much as the whole fit
            sparse = fit(one_step, sparse, self.passes, basis).log_factors
        estimates = _intervals(sparse, fitted, covariance)
        return dict(zip(names, estimates, strict=True)) | {DELAY: delay_estimate}


def _best_delay(errors: np.ndarray) -> Parameter:
    """From the prediction error under each delay. Its interval spans those not ruled out."""
    plausible = np.flatnonzero(errors <= REJECTION_RATIO * errors.min() + MIN_NOISE).tolist()
    # Where no delay at all fits as well, as under constant actions, none is added.
    delay = 0 if 0 in plausible else int(np.argsort(errors)[0])
    return Parameter(delay, plausible[0], plausible[-1], len(plausible) == 1)


def _intervals(sparse: np.ndarray, full: np.ndarray, covariance: np.ndarray) -> list[Parameter]:
    """The sparse fit's factors, with intervals that cover both it and the full fit."""
    sparse = np.where(abs(sparse) < RESOLUTION, 0, sparse).clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
    margin = 1.96 * np.sqrt(covariance.diagonal())
    low, high = np.minimum(full, sparse) - margin, np.maximum(full, sparse) + margin
    determined = (high - low) / 2 < MAX_HALF_WIDTH
    return list(map(Parameter, *np.exp([sparse, low, high]).tolist(), determined.tolist()))


def _pooled(first: Shooting, second: Shooting) -> tuple[np.ndarray, np.ndarray]:
    """The mean of two fits, and its covariance.

    Contacts make the cost rugged, so its curvature overstates the precision. The covariance is
    therefore scaled up by the reduced chi-squared of the two fits' difference.
    """
    covariance = (first.covariance() + second.covariance()) / 4
    gap = (first.log_factors - second.log_factors) / 2
    excess = max(gap @ np.linalg.solve(covariance, gap) / len(gap), 1)
    return (first.log_factors + second.log_factors) / 2, COVARIANCE_INFLATION * excess * covariance


def sparsest_fit(
    fitted: np.ndarray, covariance: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Stepwise selection of the directions along which the log factors θ may differ from zero.

    A direction is one parameter, or a row of `kinds`. They are added, swapped or dropped one at a
    time, to minimise (θ - fitted)ᵀ covariance⁻¹ (θ - fitted) + SPARSITY_PENALTY * their number.
    Returns the directions, as columns, and θ.
    """
    directions = np.vstack([kinds, np.eye(len(fitted))]).T
    whiten = np.linalg.cholesky(np.linalg.inv(covariance)).T

    def projection(chosen: frozenset[int]) -> np.ndarray:
        basis = directions[:, sorted(chosen)]
        return basis @ np.linalg.lstsq(whiten @ basis, whiten @ fitted)[0]

    def cost(chosen: frozenset[int]) -> float:
        chi_squared = float(np.sum((whiten @ (projection(chosen) - fitted)) ** 2))
        return chi_squared + SPARSITY_PENALTY * len(chosen)

    chosen: frozenset[int] = frozenset()
    while True:
        neighbours = [chosen ^ {index} for index in range(directions.shape[1])]
        neighbours += [each - {index} for each in neighbours for index in chosen]
        if cost(best := min(neighbours, key=cost)) > cost(chosen) - 1e-6:
            return directions[:, sorted(chosen)], projection(chosen)
        chosen = best


def _parameters(model: Any) -> tuple[list[str], np.ndarray]:
    """A MuJoCo model's parameter names, and a `[kind, parameter]` mask, as of all the masses."""
    names = [name for kind in PARTS for name in scalable_parts(model, kind)]
    names += [name for name in ("contact_friction", "gravity") if can_scale(model, name)]
    return names, np.array([[name.startswith(f"{kind}.") for name in names] for kind in PARTS])
