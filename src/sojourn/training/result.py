"""What a training job hands back."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sojourn.estimators.reward import Reward
    from sojourn.networks.policy import Policy


@dataclass(frozen=True)
class Result:
    """A finished run. It can be passed wherever a policy's path can."""

    path: Path
    method: str
    steps: int
    """Simulator steps spent on learning, or updates where the method only clones."""
    seconds: float
    mean_return: float | None
    """From episodes that played no part in choosing the policy; None without a simulator."""
    distance: float | None
    """From the policy's visitation to the demonstrations', when imitating in a simulator."""
    notes: tuple[str, ...]

    @property
    def policy(self) -> "Policy":
        from sojourn.networks.policy_file import read_policy

        return read_policy(self.path)

    @property
    def reward(self) -> "Reward":
        from sojourn.estimators.reward_file import read_reward

        return read_reward(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        figures = [f"{self.steps:,} steps", f"{self.seconds:.1f} s"]
        if self.mean_return is not None:
            figures.append(f"return {self.mean_return:.5g}")
        if self.distance is not None:
            figures.append(f"distance {self.distance:.3g}")
        return f"Saved {self.path} ({self.method}: {', '.join(figures)})"
