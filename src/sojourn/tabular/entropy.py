"""Maximum causal entropy: the policy that a reward implies, and the reward that visits imply."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from sojourn.core.errors import InputError
from sojourn.core.settings import number
from sojourn.tabular.task import TabularTask

MOST_ITERATIONS = 1000


class Soft(NamedTuple):
    policy: np.ndarray
    """`[time, state, action]`: with a horizon, the policy depends on the time that is left."""
    visitation: np.ndarray
    """The discounted share of the horizon spent in each state."""
    value: float
    """Reward plus entropy from the start, as a discounted mean over the steps."""


class MaxEnt(NamedTuple):
    reward: np.ndarray
    """For each step spent in a state. A terminal state is paid until the horizon."""
    policy: np.ndarray
    visitation: np.ndarray
    gap: float
    """The largest difference from the visitation that was asked for."""


def soft_optimal(task: TabularTask, reward: Any, horizon: int, gamma: float = 1.0) -> Soft:
    """The policy with the most reward plus entropy. `reward` is by state, or state and action."""
    horizon, gamma = number("horizon", horizon, int, 1), number("gamma", gamma, float, 0, 1)
    paid, values = np.reshape(reward, (task.states, -1)), np.zeros(task.states)
    policy = np.empty((horizon, task.states, task.actions))
    for now in policy[::-1]:
        q = (paid + gamma * task.ahead(values)).T.copy()  # NumPy is slow along a short last axis
        best = q.max(0)
        weights = np.exp(q - best)
        total = weights.sum(0)
        values, now[:] = best + np.log(total), (weights / total).T
    total = np.sum(gamma ** np.arange(horizon, dtype=float))
    return Soft(policy, task.visits_within(policy, horizon, gamma), values @ task.start / total)


def maxent(
    task: TabularTask,
    visitation: Any,
    horizon: int,
    gamma: float = 1.0,
    *,
    penalty: float = 0.0,
    tolerance: float = 1e-5,
    seconds: float = math.inf,
) -> MaxEnt:
    """The state reward whose soft-optimal policy has this visitation (Ziebart 2010).

    The problem is convex, with the visitations' difference as its gradient. For a deterministic
    expert, only a `penalty` on the squared reward, or the `tolerance`, bounds it.
    """
    target = np.asarray(visitation, float)
    if target.shape != (task.states,) or not np.isclose(target.sum(), 1):
        raise InputError(f"visitation must hold {task.states} shares that sum to 1.")

    def dual(reward: np.ndarray) -> tuple[float, np.ndarray]:
        soft = soft_optimal(task, reward, horizon, gamma)
        loss = soft.value - reward @ target + penalty / 2 * reward @ reward
        return loss, soft.visitation - target + penalty * reward

    def watch_clock(_: Any) -> None:
        if time.monotonic() > deadline:
            raise StopIteration

    deadline, start = time.monotonic() + seconds, np.zeros(task.states)
    limits = {"gtol": tolerance, "ftol": 0, "maxiter": MOST_ITERATIONS, "maxcor": 30}
    reward = minimize(dual, start, (), "L-BFGS-B", True, callback=watch_clock, options=limits).x
    policy, visits, _ = soft_optimal(task, reward, horizon, gamma)
    return MaxEnt(reward, policy, visits, float(abs(visits - target).max()))
