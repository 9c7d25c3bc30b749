"""What recorded steps say of a tabular task."""

from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.tabular.task import TabularTask

ROUNDS = 200


def likeliest_policy(task: TabularTask, states: Any, actions: Any, successors: Any) -> np.ndarray:
    """The one that explains some steps best, and acts at random where there are none.

    If `actions` is None, it is found from the successors by expectation-maximisation.
    """
    taken = np.full(len(states), -1) if actions is None else actions
    (here, action, then), times = np.unique([states, taken, successors], axis=1, return_counts=True)
    choices = range(task.actions)
    explains = np.stack([task.transitions[here * task.actions + each, then] for each in choices], 1)
    explains *= (action[:, None] == choices) | (actions is None)
    if (impossible := ~explains.any(1)).any():
        step = impossible.argmax()
        raise InputError(
            f"The data goes from state {here[step]} to {then[step]}, which this task never does"
            f"{f' under action {action[step]}' * (actions is not None)}. "
            "Check the environment's id, version and arguments."
        )
    policy = np.full((task.states, task.actions), 1 / task.actions)
    for _ in range(ROUNDS if actions is None else 1):
        blame, counts = explains * policy[here], np.zeros_like(policy)
        np.add.at(counts, here, blame * (times / blame.sum(1))[:, None])
        policy[here] = counts[here] / counts[here].sum(1, keepdims=True)
    return policy
