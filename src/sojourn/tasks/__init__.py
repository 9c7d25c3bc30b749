"""Importing this registers Sojourn's own tasks with Gymnasium, under `sojourn/`."""

from typing import Any

import gymnasium

_TASKS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "MazeGapLeft": ("maze:Maze", 100, {"gap": "left"}),
    "MazeGapRight": ("maze:Maze", 100, {"gap": "right"}),
    "Ant": ("ant:Ant", 500, {"disabled": False}),
    "DisabledAnt": ("ant:Ant", 500, {"disabled": True}),
    "Line": ("line:Line", 20, {}),
    "Gridworld": ("grids:gridworld", 1000, {}),
}

for _name, (_maker, _limit, _kwargs) in _TASKS.items():
    gymnasium.register(
        f"sojourn/{_name}-v0", f"{__name__}.{_maker}", max_episode_steps=_limit, kwargs=_kwargs
    )
