"""Arguments that several jobs share. Each is described once, for Python and the command line."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias


class Option(NamedTuple):
    """An argument's help, and how it is typed on the command line."""

    help: str
    metavar: str = ""
    form: str = "text"
    """text, number, flag, pairs, bounds or count."""
    positional: bool = False


PathLike: TypeAlias = str | os.PathLike[str]
Environment: TypeAlias = str | Callable[..., Any]

_ENV = Option("A Gymnasium id, module:Id or module:factory.", "ID")
Env: TypeAlias = Annotated[Environment, _ENV]
OptionalEnv: TypeAlias = Annotated[Environment | None, _ENV]
EnvKwargs: TypeAlias = Annotated[
    Mapping[str, Any] | None,
    Option("Arguments for the environment, as pairs or a JSON object.", "KEY=VALUE", "pairs"),
]
MaxEpisodeSteps: TypeAlias = Annotated[
    int | None,
    Option("Cut episodes here. By default the task's time limit, or else 10,000.", "N", "number"),
]
Backend: TypeAlias = Annotated[
    str,
    Option(
        "auto picks the fastest; gymnasium keeps to this process; workers shares the work out.",
        "NAME",
    ),
]
MethodChoice: TypeAlias = Annotated[
    Any, Option("See `sojourn methods`. By default, the best for the data at hand.", "NAME")
]
Settings: TypeAlias = Annotated[
    Mapping[str, Any] | None,
    Option(
        "Change the method's settings; `sojourn methods NAME` lists them.", "KEY=VALUE", "pairs"
    ),
]
Seed: TypeAlias = Annotated[int, Option("Settles every random choice.", "N", "number")]
Steps: TypeAlias = Annotated[
    int | None, Option("Budget in simulator steps, or in updates for cloning.", "N", "number")
]
Seconds: TypeAlias = Annotated[
    float | None, Option("Budget in wall time, start-up and compilation included.", "S", "number")
]
Out: TypeAlias = Annotated[
    PathLike | None, Option("A new or empty folder for the run. By default, one in runs/.", "DIR")
]
Quiet: TypeAlias = Annotated[bool, Option("Show no progress or notes.", form="flag")]
PolicySource: TypeAlias = Annotated[
    PathLike | Callable[[Any], Any],
    Option("A run folder, a policy file or module:function.", "POLICY", positional=True),
]
Episodes: TypeAlias = Annotated[int, Option("How many episodes to play.", "N", "number")]
