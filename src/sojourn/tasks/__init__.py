"""Importing this registers Sojourn's own tasks with Gymnasium, under `sojourn/`."""

from typing import Any

import gymnasium

_TASKS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "MazeGapLeft": ("maze:Maze", 100, {"gap": "left"}),
    "MazeGapRight": ("maze:Maze", 100, {"gap": "right"}),
    "Ant": ("ant:Ant", 500, {"disabled": False}),
    "DisabledAnt": ("ant:Ant", 500, {"disabled": True}),
    "Minitaur": ("minitaur:Minitaur", 500, {}),
    "Line": ("line:Line", 20, {}),
    "Gridworld": ("grids:gridworld", 1000, {}),
    "WalledGrid": ("grids:GoalGrid", 100, {"kind": "walled"}),
    "WindyGrid": ("grids:GoalGrid", 100, {"kind": "windy"}),
    "TorusGrid": ("grids:GoalGrid", 40, {"kind": "torus"}),
}
FETCH = {"Reach": "reach", "Push": "push", "PickAndPlace": "pick_and_place", "Slide": "slide"}
for _name, _kind in FETCH.items():
    _TASKS[f"Fetch{_name}"] = ("fetch:Fetch", 50, {"kind": _kind})
    _TASKS[f"Fetch{_name}Dense"] = ("fetch:Fetch", 50, {"kind": _kind, "reward_type": "dense"})

for _name, (_maker, _limit, _kwargs) in _TASKS.items():
    gymnasium.register(
        f"sojourn/{_name}-v0", f"{__name__}.{_maker}", max_episode_steps=_limit, kwargs=_kwargs
    )
