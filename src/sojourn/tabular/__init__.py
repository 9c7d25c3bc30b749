"""Tasks with finitely many states and actions, solved exactly in sparse float64."""

from sojourn.tabular.entropy import MaxEnt, maxent, soft_optimal
from sojourn.tabular.examples import gridworld, line, random_task
from sojourn.tabular.task import TabularTask
from sojourn.tabular.visitation import Visitation

__all__ = [
    "MaxEnt",
    "TabularTask",
    "Visitation",
    "gridworld",
    "line",
    "maxent",
    "random_task",
    "soft_optimal",
]
