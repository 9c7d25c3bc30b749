"""Whether a finished run did its job, by one measure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """A comparison of a run's outcome with something that shows success."""

    name: str
    """What the outcome was compared with."""
    passed: bool | None
    """None where the evidence shows neither success nor failure."""
    finding: str

    def __str__(self) -> str:
        label = {True: "Passed", False: "Failed", None: "Not verified"}[self.passed]
        return f"{label}: {self.finding}"
