"""Recovering recorded actions by trying them in the physics."""

from typing import NamedTuple

import numpy as np

from sojourn.core.step import Step
from sojourn.simulators.twin import Twin

PROBE_SIZES = (0.5, 0.25, 0.15, 0.1)
"""How far each action is nudged to measure its effect: widely at first, to see past contacts."""
SOLVED = 0.01
"""A miss, in typical changes of state, below which a step needs no more work."""


class Guess(NamedTuple):
    action: np.ndarray
    miss: np.ndarray
    """How far from the recorded successor each action lands, in typical changes of state."""


class ActionSolver:
    """Finds for each step the bounded action that best reproduces its successor.

    It is Levenberg-Marquardt on all steps at once, with slopes from finite differences.
    """

    def __init__(self, twin: Twin, steps: Step) -> None:
        self.simulated = self.passes = 0
        self._twin = twin
        self._state, self._goal = (
            obs[:, twin.columns].astype(float) for obs in (steps.obs, steps.next_obs)
        )
        self._scale = np.sqrt(np.mean((self._goal - self._state) ** 2, axis=0))
        self._scale = np.where(self._scale > 0, self._scale, np.inf)
        self._follows = np.roll(~steps.ended, 1) & (np.arange(len(steps.obs)) > 0)
        self._limits = _sensor_limits(self._goal, twin.is_velocity)
        self._saturated = (self._state <= self._limits[0]) | (self._state >= self._limits[1])
        self._action = np.zeros((len(self._state), twin.actions.size))
        self._damping = np.full(len(self._state), 1e-3)
        self._reached = self._simulate(np.arange(len(self._state)), self._action)

    @property
    def guess(self) -> Guess:
        miss = np.sqrt(np.mean(self._error(slice(None), self._reached) ** 2, axis=1))
        return Guess(self._action.astype(np.float32), miss)

    def refine(self) -> None:
        """One pass over the steps that are not solved yet."""
        rows = np.flatnonzero(self.guess.miss > SOLVED)
        action, error = self._action[rows], self._error(rows, self._reached[rows])
        nudge = np.where(action > 0, -1, 1) * PROBE_SIZES[min(self.passes, len(PROBE_SIZES) - 1)]
        slopes = [
            self._error(rows, self._simulate(rows, action + nudge * axis)) - error
            for axis in np.eye(action.shape[1])
        ]
        jacobian = np.stack(slopes, axis=2) / nudge[:, None]
        gradient = np.einsum("nij,ni->nj", jacobian, error)
        free = (abs(action) < 1) | (gradient * action > 0)
        jacobian *= free[:, None]
        curvature = jacobian.mT @ jacobian + self._damping[rows, None, None] * np.eye(
            action.shape[1]
        )
        proposal = (action - np.linalg.solve(curvature, (gradient * free)[..., None])[..., 0]).clip(
            -1, 1
        )

        reached = self._simulate(rows, proposal)
        better = (self._error(rows, reached) ** 2).sum(1) < (error**2).sum(1)
        self._action[rows[better]], self._reached[rows[better]] = proposal[better], reached[better]
        self._damping[rows] = np.where(
            better, self._damping[rows] / 3, 10 * self._damping[rows] + 0.01
        )
        self._recover_speeds()
        self.passes += 1

    def _recover_speeds(self) -> None:
        """A reading at its sensor's limit hides the true speed; the step before may reveal it."""
        carried = np.roll(self._reached, 1, axis=0)
        beyond = (carried < self._limits[0]) | (carried > self._limits[1])
        hidden = self._saturated & self._follows[:, None] & beyond & (carried * self._state > 0)
        rows = np.flatnonzero((hidden & (carried != self._state)).any(1))
        self._state[hidden] = carried[hidden]
        self._reached[rows] = self._simulate(rows, self._action[rows])

    def _simulate(self, rows: np.ndarray, action: np.ndarray) -> np.ndarray:
        self.simulated += len(rows)
        return self._twin.successors(self._state[rows], action)

    def _error(self, rows: np.ndarray | slice, reached: np.ndarray) -> np.ndarray:
        return (reached.clip(*self._limits) - self._goal[rows]) / self._scale


def _sensor_limits(states: np.ndarray, is_velocity: np.ndarray) -> np.ndarray:
    """The low and high limit of each column. A speed that keeps hitting one value is clipped."""
    extremes = np.stack([states.min(0), states.max(0)])
    repeated = (states == extremes[:, None]).sum(1) > 2
    return np.where(repeated & is_velocity & (extremes != 0), extremes, [[-np.inf], [np.inf]])
