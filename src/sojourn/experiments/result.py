"""The results of sweeps and of `transfer`. They are apart so that `import sojourn` is fast."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sojourn.training.result import Result

if TYPE_CHECKING:
    from sojourn.reporting.comparison import Standing

MAX_CAUSES = 5
"""At most this many causes of failure are printed."""


@dataclass(frozen=True)
class Sweep(Result):
    """Finished runs. `steps` is their total, and their scores are in `standings`.

    `failed` is True if any of them failed a check.
    """

    runs: tuple[Result, ...] = ()
    standings: tuple["Standing", ...] = ()

    def __str__(self) -> str:
        lines = [*map(str, self.standings)]
        lines.append(f"Saved {len(self.runs)} runs and report.html in {self.path}")
        if failed := [run for run in self.runs if run.failed]:
            lines[-1] += f", but {len(failed)} of them failed."
        for run in failed[:MAX_CAUSES]:
            cause = next(check for check in run.checks if check.passed is False)
            lines.append(f"{run.path.name}: {cause}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Transfer:
    """Finished rounds of `transfer`. It can be passed wherever a policy's path can."""

    path: Path
    returns: tuple[float, ...]
    """The real return of the given policy, and of each round's. Empty with no real episodes."""
    best_round: int
    """The round whose policy is saved. 0 is the given policy."""
    real_steps: int
    """All the steps that the real system took, in recordings and evaluations."""
    seconds: float

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [f"Saved {self.path} ({self.real_steps:,} real steps, {self.seconds:.1f} s)"]
        if not self.returns:
            return f"{lines[0]}\nThe last round's policy is kept, untried on the real system."
        first, *later = (f"{each:.5g}" for each in self.returns)
        lines.append(f"Real return: {first} at first, and after each round {', '.join(later)}.")
        if self.best_round:
            lines.append(f"The policy of round {self.best_round} is kept.")
        else:
            lines.append("Every round did worse, so the given policy is kept.")
        return "\n".join(lines)
