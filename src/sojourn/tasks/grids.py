"""Tabular tasks, as environments."""

from typing import Any

from sojourn import tabular


def gridworld(side: int = 4, certainty: float = 1.0) -> Any:
    return tabular.gridworld(side, certainty).env()
