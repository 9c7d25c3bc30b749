"""How far a tabular estimate can be trusted."""

from typing import NamedTuple

import numpy as np

from sojourn.tabular.evaluation import backup, shares
from sojourn.tabular.steps import Steps


class Bounded(NamedTuple):
    values: np.ndarray
    """From each start, with nothing earned once the policy does what the log never did."""
    deviation: float
    """Of their mean, from the luck of the logged transitions."""
    lost: np.ndarray
    """For each time, the discounted chance of first doing so then."""
    covered: float
    """The discounted number of steps before that."""


def within_horizon(
    steps: Steps, share: np.ndarray, states: int, gamma: float, horizon: int
) -> np.ndarray:
    """`[steps left, state]` values, from none left to `horizon`."""
    paid, chain = backup(steps, share, states)
    values = np.zeros((horizon + 1, states))
    for left in range(horizon):
        values[left + 1] = paid + gamma * (chain @ values[left])
    return values


def bounded(
    steps: Steps, policy: np.ndarray, starts: np.ndarray, gamma: float, horizon: int
) -> Bounded:
    """The deviation is the delta method's: each step's surprise, times how much it matters."""
    states, share = len(policy), shares(steps, policy, "psec-td-estimate")
    values, chain = (
        within_horizon(steps, share, states, gamma, horizon),
        backup(steps, share, states)[1],
    )
    unseen = (1 - np.bincount(steps.states, share, states)).clip(0)
    pair = np.unique(steps.states * policy.shape[1] + steps.actions, return_inverse=True)[1]
    # Steps that agree in all but their reward lead to the same values, and are followed as one.
    moves, kind = np.unique(
        (steps.states * states + steps.successors) * 2 + steps.terminated, return_inverse=True
    )
    origin, then = np.divmod(moves // 2, states)
    here = np.bincount(starts, minlength=states) / len(starts)
    visits, ahead, lost = np.zeros(states), np.zeros(len(moves)), np.zeros(horizon)
    for time in range(horizon):
        visits += here
        ahead += here[origin] * values[horizon - time - 1][then]
        lost[time], here = here @ unseen, gamma * (here @ chain)
    weight = share * visits[steps.states]
    influence = weight * steps.rewards + share * gamma * ~steps.terminated * ahead[kind]
    counts = np.bincount(pair)
    surprise = influence - (np.bincount(pair, influence) / counts)[pair]
    # A pair that was seen once shows no surprise, so each is given one more of the usual size.
    spare = (weight**2 * (1 - 1 / counts[pair])).sum()
    usual = (surprise**2).sum() / spare if spare else np.var(values[-1][steps.successors])
    variance = (surprise**2).sum() + usual * (weight**2 / counts[pair]).sum()
    return Bounded(values[-1][starts], float(variance**0.5), lost, float(visits @ (1 - unseen)))
