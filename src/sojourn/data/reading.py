"""What the user says about their data, and how much of it may be read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from sojourn.core.errors import InputError, unknown

MOST_BYTES = 8 * 2**30
CHOICES = {
    "ends": ("terminal", "timeout"),
    "alignment": ("before", "after"),
    "decimal": (".", ","),
    "dates": ("day-first", "month-first", "year-first"),
}
PATTERNS = ("obs", "action", "reward", "episode", "time")
_CONDITION = re.compile(r"(.+?)\s*(>=|<=|==|!=|>|<)\s*(-?\d*\.?\d+(?:[eE][-+]?\d+)?)\s*")


@dataclass
class Reading:
    """One reading of one data set. `recipes.options.ReadingOptions` describes the fields."""

    obs: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    episode: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    ends: str | None = None
    alignment: str | None = None
    until: str | None = None
    decimal: str | None = None
    dates: str | None = None
    drop_invalid: bool = False
    keep_outliers: bool = False
    states_only: bool = False
    agent: str | None = None
    """Whose part to read, of a file that holds a team's."""
    several_files: bool = field(default=False, init=False)
    claimed: int = field(default=0, init=False)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        known = [entry.name for entry in fields(cls) if entry.init]
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            if name not in known:
                raise unknown("option", name, known)
            if name in CHOICES and value not in CHOICES[name]:
                raise unknown(f"value of --{name}", str(value), CHOICES[name])
            if name in PATTERNS:
                several = isinstance(value, list | tuple | range)
                given[name] = tuple(map(str, value if several else [value]))
        return cls(**given)

    @property
    def condition(self) -> tuple[str, str, float] | None:
        """`until` as a column, a comparison and a number."""
        if self.until is None:
            return None
        if not (found := _CONDITION.fullmatch(self.until)):
            raise InputError(f"--until needs a condition like 'position>=0.5', not {self.until!r}.")
        return found[1].strip(), found[2], float(found[3])

    def claim(self, size: int) -> None:
        """Count bytes that a file declares, before any are read."""
        self.claimed += size
        if self.claimed > MOST_BYTES:
            raise InputError(
                f"it declares {self.claimed / 2**30:,.1f} GiB or more, and the limit is "
                f"{MOST_BYTES // 2**30} GiB. Use fewer episodes, or fewer fields in --obs."
            )
