"""A policy's values and visitation from recorded steps alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sojourn.core.errors import InputError, unknown
from sojourn.core.settings import number
from sojourn.tabular.chains import Matrix, accumulate, reachable
from sojourn.tabular.steps import Steps
from sojourn.tabular.task import TabularTask, distributions

METHODS = ("td", "psec-td", "psec-td-estimate")


def shares(steps: Steps, policy: np.ndarray, method: str, behaviour: Any = None) -> np.ndarray:
    """How much of its state's value each step's target makes up, at the method's fixed point."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    pair = steps.states * policy.shape[1] + steps.actions
    weights = policy.ravel()[pair]
    if method != "td":
        weights = weights / np.bincount(pair)[pair]
    elif behaviour is None:
        weights = np.ones(len(pair))
    elif (chances := np.ravel(behaviour)[pair]).all():
        weights = weights / chances
    else:
        raise InputError("The log holds an action that the behaviour policy never takes.")
    if method == "psec-td-estimate":
        return weights
    return weights / np.maximum(np.bincount(steps.states, weights), 1e-300)[steps.states]


def backup(steps: Steps, share: np.ndarray, states: int) -> tuple[np.ndarray, Matrix]:
    """The rewards and the chain that some shares imply. Its rows sum to less than 1 at ends."""
    onward = share * ~steps.terminated, (steps.states, steps.successors)
    paid = np.bincount(steps.states, share * steps.rewards, states)
    return paid, sparse.csr_array(onward, (states, states))


def td(
    steps: Steps, policy: Any, gamma: float, method: str = "psec-td", behaviour: Any = None
) -> np.ndarray:
    """The values to which batch TD(0) converges, by one sparse solve. Unseen states get 0.

    `td` weights a step by `policy / behaviour`, or by 1 where no behaviour is given. The other two
    divide by the batch's own frequency of the action, which removes its luck (Pavse et al. 2020).
    For unseen actions, `psec-td` scales up those that were seen, and `psec-td-estimate` counts 0.
    """
    policy = _table(policy, steps)
    paid, chain = backup(steps, shares(steps, policy, method, behaviour), len(policy))
    if number("gamma", gamma, float, 0, 1) == 1:
        stuck = ~reachable(chain.T, chain.sum(1) < 1 - 1e-12)
        if stuck.any():
            raise InputError(f"In these steps state {stuck.argmax()} never ends. Lower gamma.")
    return accumulate(gamma * chain, paid)


def fqe(steps: Steps, policy: Any, gamma: float) -> np.ndarray:
    """The `[state, action]` values to which fitted Q evaluation converges. Unseen pairs get 0."""
    values, policy = td(steps, policy, gamma, "psec-td-estimate"), np.asarray(policy)
    pair = steps.states * policy.shape[1] + steps.actions
    targets = steps.rewards + gamma * ~steps.terminated * values[steps.successors]
    totals, counts = (np.bincount(pair, each, policy.size) for each in (targets, None))
    return (totals / np.maximum(counts, 1)).reshape(policy.shape)


def dualdice(steps: Steps, policy: Any, gamma: float, start: Any = None) -> np.ndarray:
    """`[state, action]`: the policy's discounted visitation over the share of the steps there.

    At DualDICE's saddle point (Nachum et al. 2019), the steps weighted by it obey the flow
    equation, which is solved directly. `start` is by default where the episodes start.
    """
    policy, gamma = _table(policy, steps), number("gamma", gamma, float, 0, 1 - 1e-9)
    if start is None:
        start = np.bincount(steps.states, steps.times == 0, len(policy)) / (steps.times == 0).sum()
    _, chain = backup(steps, shares(steps, policy, "psec-td-estimate"), len(policy))
    visits = accumulate(gamma * chain.T, (1 - gamma) * np.asarray(start))[:, None] * policy
    counts = np.zeros_like(policy)
    np.add.at(counts, (steps.states, steps.actions), 1 / len(steps.states))
    return np.divide(visits, counts, np.zeros_like(visits), where=counts > 0)


def mixture(task: TabularTask, policies: Sequence[Any], weights: Any = None) -> np.ndarray:
    """The one policy that visits as these do, if they run in shares `weights` of the episodes."""
    weights = np.ones(len(policies)) if weights is None else weights
    visits = (task.visitation(policy, "episodic") for policy in policies)
    pairs: Any = sum(
        w * each.mass * each.state_actions for w, each in zip(weights, visits, strict=True)
    )
    # Where none of them goes, any choice will do.
    pairs = np.where(pairs.any(1, keepdims=True), pairs, 1)
    return pairs / pairs.sum(1, keepdims=True)


def _table(policy: Any, steps: Steps) -> np.ndarray:
    least = max(steps.states.max(), steps.successors.max()) + 1, steps.actions.max() + 1
    return as_table(policy, least)


def as_table(policy: Any, least: tuple[int, int]) -> np.ndarray:
    table = np.asarray(policy, float)
    if table.ndim != 2 or np.less(table.shape, least).any():
        raise InputError(
            f"The policy's table has shape {table.shape}, but the log has {least[0]} states and "
            f"{least[1]} actions. Give a row for each state, and a column for each action."
        )
    return distributions("the policy", table, table.shape)
