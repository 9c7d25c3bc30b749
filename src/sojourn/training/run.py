"""What the stages of one run share: budget, randomness, folder, display and best policy."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from sojourn.networks.policy import Policy
from sojourn.simulators.rollouts import OutOfTimeError, mean_return
from sojourn.training.budget import Budget
from sojourn.training.display import Display
from sojourn.training.folder import RunFolder
from sojourn.training.judge import HEATS, Judge
from sojourn.training.result import Result

RECORDED_VERSIONS = ("sojourn", "jax", "numpy", "gymnasium", "mujoco")


@dataclass
class Run:
    record: dict[str, Any]
    budget: Budget
    folder: RunFolder
    display: Display
    rng: np.random.Generator
    resources: ExitStack
    judge: Judge | None = None
    notes: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    """Of the policy that is saved."""
    has_policy: bool = False

    def note(self, text: str) -> None:
        """Tell the user, and keep it in the run's record."""
        self.notes.append(text)
        self.display.say(text)

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**30))

    def log(self, stage: str, metrics: Mapping[str, Any]) -> None:
        position = {
            "stage": stage,
            "steps": self.budget.spent_steps,
            "seconds": round(self.budget.elapsed, 3),
        }
        self.folder.append_metrics(position | dict(metrics))

    @property
    def seconds_to_learn(self) -> float:
        """The time left, less what the last judging and the closing report will need."""
        reserve = (self.judge.heats + 1) * self.judge.heat_seconds if self.judge else 0
        return self.budget.seconds_left - reserve

    def offer(self, stage: str, policy: Policy) -> None:
        """Save `policy` if the judge prefers it, or if there is nothing to compare it with."""
        if self.judge is None or self.judge.best is None:
            self.folder.save_policy(policy)
            self.has_policy = True
        if self.judge is None:
            return
        try:
            scores = self.judge.consider(policy, self.budget.deadline - self.judge.heat_seconds)
        except OutOfTimeError:
            return
        if kept := self.judge.best is policy:
            self.folder.save_policy(policy)
            self.scores = scores
        self.log(stage, scores | {"kept": kept})

    def finish(self) -> Result:
        """Score the saved policy on fresh episodes, and record the outcome."""
        score = None
        if self.judge is not None and self.judge.best is not None:
            with suppress(OutOfTimeError):
                score = mean_return(self.judge.play(self.judge.best, HEATS, self.budget.deadline))
        result = Result(
            self.folder.path,
            self.record["method"],
            self.budget.spent_steps,
            self.budget.elapsed,
            score,
            self.scores.get("distance"),
            tuple(self.notes),
        )
        self.folder.write_record(self.record | {"status": "finished", "result": asdict(result)})
        return result


@contextmanager
def start_run(
    description: Mapping[str, Any], budget: Budget, out: str | os.PathLike[str] | None, quiet: bool
) -> Iterator[Run]:
    """Open a run's folder, and record in it any failure.

    `description` names at least the `job`, the `method` and the `seed`.
    """
    folder = RunFolder(out, f"{description['job']}-{description['method']}")
    record = {
        **description,
        "budget": {"steps": budget.steps, "seconds": budget.seconds},
        "versions": {package: version(package) for package in RECORDED_VERSIONS},
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
    }
    folder.write_record(record | {"status": "running"})
    _cache_compilations()
    with ExitStack() as resources:
        # NumPy only acts here, on tiny matrices; its idle threads would spin against JAX's.
        resources.enter_context(threadpool_limits(1, "blas"))
        resources.enter_context(jax.enable_x64(False))
        display = resources.enter_context(closing(Display(quiet)))
        rng = np.random.default_rng(description["seed"])
        run = Run(record, budget, folder, display, rng, resources)
        try:
            yield run
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            with suppress(OSError):
                folder.write_record(
                    record | {"status": status, "error": str(error), "notes": run.notes}
                )
            if run.has_policy:
                display.say(f"The best policy so far is kept in {folder.path}.")
            raise


def _cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set up JAX's cache already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "sojourn"
        with suppress(OSError):  # a read-only home only costs time
            cache.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
