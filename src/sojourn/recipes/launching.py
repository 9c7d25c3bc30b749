"""Starting a training job, and starting it again from what its folder records."""

import json
import os
import site
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from sojourn.core.errors import InputError
from sojourn.core.files import paths_in
from sojourn.core.settings import number
from sojourn.training.budget import Budget
from sojourn.training.folder import RunFolder
from sojourn.training.interrupts import Interrupts
from sojourn.training.result import Result

_PLANNERS = {
    "imitate": "sojourn.recipes.imitation.posing:plan",
    "train": "sojourn.recipes.reinforcement:plan",
    "reward": "sojourn.recipes.rewards.posing:plan",
    "reach": "sojourn.recipes.goals.posing:plan",
    "ground": "sojourn.recipes.grounding.posing:plan",
    "coordinate": "sojourn.recipes.teams.posing:plan",
    "offline": "sojourn.recipes.offline.posing:plan",
}
JOBS = tuple(_PLANNERS)
_PATHS = ("data", "demos", "init", "ranking", "grounding")
_CODE = ("env", "expert", "comparisons", "policy")
"""Arguments that name a file, and those that may name a file or a function."""
_BEFORE_A_SETTING: dict[tuple[str, ...], dict[str, Any]] = {
    ("solver_passes",): {"adapts": False},
    ("hindsight", "learner.policy_delay"): {
        "learner.critics": 2,
        "learner.costs_only": False,
        "learner.effort": 0.0,
        "learner.cooling": 0.0,
    },
}
"""A run that has the first settings but lacks the second did this, and must go on doing so to fit
its checkpoint."""


class Plan(NamedTuple):
    """A job whose input has been read and found sound."""

    description: dict[str, Any]
    notes: list[str]
    columns: Any
    fit: Callable[[Any], Mapping[str, Any] | None]
    """Takes the run, and may give some fields of its result."""
    portray: Callable[[Any], Iterable[dict[str, Any]]] = lambda _: ()
    """Takes the run as it ends, and gives its pictures."""


def launch(job: str, arguments: dict[str, Any]) -> Result:
    """The call is written down first, so a run can be resumed however early it is killed."""
    out, quiet, callback = (arguments.pop(name) for name in ("out", "quiet", "callback"))
    method = arguments["method"]
    label = (
        f"{job}-{method}" if isinstance(method, str) and method.replace("-", "").isalnum() else job
    )
    plain = {name: _plain(job, name, value) for name, value in arguments.items()}
    call = {
        "arguments": {name: value for name, value in plain.items() if value is not NotImplemented},
        "in_python_only": [name for name, value in plain.items() if value is NotImplemented],
    }
    with closing(RunFolder.create(out, label)) as folder:
        started = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        try:
            folder.update_record(
                {"job": job, "status": "starting", "started": started, "call": call}
            )
            return _carry_out(folder, arguments, quiet, callback)
        except Exception:
            if folder.record["status"] == "starting":
                folder.discard()
            raise


def relaunch(
    path: str | os.PathLike[str], given: Mapping[str, Any], quiet: bool, callback: Any
) -> Result:
    """`given` replaces recorded arguments, and supplies those that a file cannot hold."""
    with closing(RunFolder.existing(path)) as folder:
        record = folder.record
        if record.get("status") == "finished":
            return Result.from_json(record["result"], folder.path)
        if "call" not in record or record.get("job") not in _PLANNERS:
            raise InputError(
                f"{folder.path} does not hold all that resuming needs. "
                "Go on from its policy instead, by passing it as --init."
            )
        for name in record["call"]["in_python_only"]:
            if name not in given:
                raise InputError(
                    f"{folder.path} was given its {name} as a Python object, which is not saved. "
                    f"Pass it again: sojourn.resume(run, {name}=...)."
                )
        arguments = record["call"]["arguments"]
        for name in given.keys() - {*arguments, *record["call"]["in_python_only"], "expert"}:
            raise InputError(f"{folder.path} is a run of `{record['job']}`, which has no {name}.")
        for name in set(_CODE) - given.keys():
            _check_is_users_own(name, arguments.get(name), folder.path)
        # The settings in full, so that a default which has changed since does not change the run.
        saved = record.get("settings", {})
        for marks, earlier in _BEFORE_A_SETTING.items():
            saved = earlier | saved if saved.keys() >= set(marks) else saved
        settings = {"settings": saved} if saved else {}
        return _carry_out(folder, {**arguments, **settings, **given}, quiet, callback)


def _carry_out(folder: RunFolder, arguments: dict[str, Any], quiet: bool, callback: Any) -> Result:
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of a row of metrics, not {callback!r}.")
    budget = Budget.of(arguments.pop("steps"), arguments.pop("seconds"))
    seed, interrupts = number("seed", arguments.pop("seed"), int, 0), Interrupts()
    with interrupts.caught():
        plan: Plan = resolve_name(_PLANNERS[folder.record["job"]])(**arguments)
        from sojourn.reporting.page import REPORT, write_report
        from sojourn.reporting.records import Record
        from sojourn.training.run import start_run

        try:
            with start_run(
                plan.description | {"seed": seed}, budget, folder, interrupts, quiet
            ) as run:
                run.columns = plan.columns
                run.listeners += [callback] if callback else []
                for note in plan.notes:
                    run.note(note)
                return run.finish(plan.fit(run) or {}, plan.portray)
        finally:
            if folder.record["status"] in ("finished", "failed"):
                with suppress(OSError):  # a full disk must not hide how the run ended
                    write_report([Record.read(folder.path)], folder.path / REPORT)


def _plain(job: str, name: str, value: Any) -> Any:
    """`value` as JSON would give it back, or `NotImplemented` if it would not."""
    is_file = name in _CODE[1:] and paths_in(value) and Path(value).expanduser().exists()
    is_path = name in _PATHS or (job, name) == ("train", "reward")
    if is_file or (is_path and value is not None):
        paths = [str(Path(path).expanduser().absolute()) for path in paths_in(value)]
        return paths[0] if len(paths) == 1 else paths or NotImplemented
    if name in _CODE and callable(value):
        module, own_name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
        importable = module != "__main__" and getattr(sys.modules.get(module), own_name, 0) is value
        return f"{module}:{own_name}" if importable else NotImplemented

    def simplified(item: Any) -> Any:
        return os.fspath(item) if isinstance(item, os.PathLike) else item.tolist()

    try:
        # JSON has no infinity, but a bound may be given as a word.
        text = json.dumps(value, default=simplified, allow_nan=name == "action_bounds")
        return json.loads(text, parse_constant=str)
    except (AttributeError, TypeError, ValueError):
        return NotImplemented


def _check_is_users_own(option: str, code: Any, run: Path) -> None:
    """A stranger's run must not get to choose code to run, from its folder or from a library."""
    module, _, name = str(code).rpartition(":")
    if not module or not isinstance(code, str):
        return
    spec = PathFinder.find_spec(module.partition(".")[0], [str(Path.cwd()), *sys.path])
    places: list[str] = (
        [spec.origin]
        if spec and spec.origin
        else list((spec and spec.submodule_search_locations) or ())
    )
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    barred = [Path(place).resolve() for place in (str(run), *installed * name.isidentifier())]
    lies_there = (Path(place).resolve().is_relative_to(bar) for place in places for bar in barred)
    if any(lies_there) or module.partition(".")[0] in {"sojourn", *sys.stdlib_module_names}:
        raise InputError(
            f"{run} names the code {code!r}, and a file alone is not trusted "
            f"to. If that is right, pass it again as --{option}."
        )
