"""Starting a job in a run folder, recording its call in run.json, and resuming it from there."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from sojourn.algorithms.configuration import resolve
from sojourn.algorithms.jobs import CODE_ARGUMENTS, DATA_ARGUMENTS, FILE_ARGUMENTS, JOBS, Job
from sojourn.core import InputError, number
from sojourn.core.config import Callback, PathLike, RecordedSettings
from sojourn.core.errors import RunChangedError
from sojourn.core.files import paths_in, to_json
from sojourn.core.fingerprints import describe, fingerprint, imported, without_addresses
from sojourn.core.settings import is_part, without_removed
from sojourn.experiments.inputs import MODEL_SUFFIXES, InputHasher
from sojourn.experiments.trust import check_recorded_code
from sojourn.training.budget import Budget
from sojourn.training.folder import EARLIER, FROM_POLICY, POLICY, RunFolder
from sojourn.training.interrupts import Interrupts
from sojourn.training.result import Result

REVISION = 8
"""Increase it with any change after which an earlier checkpoint may no longer fit."""
_METHODS_CHANGED = {"offline": 1, "imitate": 5, "reach aim": 6, "reward airl": 6}
_METHODS_CHANGED |= {"imitate i2l": 7, "ground garat": 7, "ground calibrate": 7}
_METHODS_CHANGED |= {"offline sdm-gan": 8, "offline sdm-wgan": 8, "offline algaedice": 8}
"""The revision of the last change to the stages of all of a job's methods, or of one of them."""
_REPLACED_PARTS = {"match": "learner.", "i2l": "critic.", "garat": "game.", "calibrate": "garat."}
_REPLACED_PARTS |= {"sdm-gan": "", "sdm-wgan": "", "algaedice": ""}
"""By method: the prefix of the settings whose recorded defaults do not suit after that change."""
_CODE_OWNERS = {"env": "environment", "env_kwargs": "environment", "method": "method's code"}
"""The arguments whose code is compared on resuming, and how each is named to the user."""


def launch(job: Job, out: PathLike | None, *, quiet: bool, callback: Callback = None) -> Result:
    """Start a run. Its call is saved first, so it can be resumed however early it is killed."""
    method, label = job.algorithm.method, job.name
    if isinstance(method, str) and method.replace("-", "").isalnum():
        label += f"-{method}"
    arguments = job.to_arguments()
    encoded = {name: _as_json(name, value) for name, value in arguments.items()}
    call: dict[str, Any] = {
        "arguments": {name: each for name, each in encoded.items() if each is not NotImplemented},
        "in_python_only": [name for name, each in encoded.items() if each is NotImplemented],
    }
    with closing(RunFolder.create(out, label)) as folder:
        started = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        record = {"job": job.name, "revision": REVISION, "status": "starting", "started": started}
        try:
            folder.update_record(record | {"call": call})
            call["digests"] = _input_digests(arguments, call["in_python_only"])
            env_is_object = "env" in call["in_python_only"]
            call["names"] = {"env": describe(job.environment.env)} if env_is_object else {}
            folder.update_record({"call": call | {"parts": _composition(job)}})
            return _run(job, folder, quiet, callback)
        except Exception:
            if folder.record["status"] == "starting":
                folder.discard()
            raise


def relaunch(
    path: PathLike, given: Mapping[str, Any], *, quiet: bool, callback: Callback = None
) -> Result:
    """Resume a run. `given` overrides recorded arguments, and supplies those not in the JSON."""
    with closing(RunFolder.reopen(path)) as folder:
        record = folder.record
        if record.get("status") == "finished":
            return Result.from_json(record["result"], folder.path)
        job = _recorded_job(folder, given)
        if "parts" in record["call"]:
            _check_same_composition(job, record["call"]["parts"], folder.path)
        if _method_has_changed(record):
            folder.update_record({"settings": _recorded_settings(record), "outdated": True})
        try:
            return _run(job, folder, quiet, callback, resuming=True)
        except RunChangedError as error:
            if folder.record.get("revision", 0) >= REVISION:
                raise
            # If the data now reads differently, the old policy is not a valid warm start.
            folder.restart(REVISION, from_policy=not error.data_changed)
        return _run(job, folder, quiet, callback, resuming=True)


def _method_has_changed(record: Mapping[str, Any]) -> bool:
    names = record["job"], f"{record['job']} {record.get('method')}"
    return any(record.get("revision", 0) < _METHODS_CHANGED.get(name, 0) for name in names)


def _recorded_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """All of them, so that a changed default does not change the run."""
    settings = without_removed(record.get("settings") or {})
    if (part := _REPLACED_PARTS.get(record.get("method", ""))) and _method_has_changed(record):
        own = record["call"]["arguments"].get("settings") or {}
        return {k: v for k, v in settings.items() if k in own or not k.startswith(part)}
    return settings


def _recorded_job(folder: RunFolder, given: Mapping[str, Any]) -> Job:
    record = folder.record
    if "call" not in record or record.get("job") not in JOBS:
        raise InputError(
            f"{folder.path} does not hold all that resuming needs. "
            "Go on from its policy instead, by passing it as --init."
        )
    job_type, arguments = JOBS[record["job"]], record["call"]["arguments"]
    for name in record["call"]["in_python_only"]:
        if name not in given:
            raise InputError(
                f"{folder.path} was given its {name} as a Python object, which is not saved. "
                f"Pass it again: sojourn.resume(run, {name}=...)."
            )
    if extra := given.keys() - job_type.argument_names():
        raise InputError(f"{folder.path} is a run of `{job_type.name}`, which has no {min(extra)}.")
    check_recorded_code({key: arguments[key] for key in arguments.keys() - given}, folder.path)
    if settings := _recorded_settings(record):
        arguments = arguments | {"settings": RecordedSettings(settings)}
    if job_type.name == "train" and record.get("method") == "sac":  # the default before revision 2
        arguments = arguments | {"method": arguments.get("method") or "sac"}
    return job_type.from_arguments({**arguments, **given})


def _run(
    job: Job, folder: RunFolder, quiet: bool, callback: Callback, *, resuming: bool = False
) -> Result:
    """Plan the job, solve it, and write the report."""
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of a row of metrics, not {callback!r}.")
    if (restarted := folder.record.get("restarted")) == FROM_POLICY:
        earlier_policy = folder.path / EARLIER.format(POLICY)
        job = job.from_arguments(job.to_arguments() | {"init": earlier_policy})
    budget = Budget.of(job.budget.steps, job.budget.seconds)
    seed = number("seed", job.budget.seed, int, 0)
    with (interrupts := Interrupts()).installed(), budget.made_current():
        from sojourn.experiments.plan import make_plan
        from sojourn.reporting.page import REPORT, write_report
        from sojourn.reporting.records import RunRecord
        from sojourn.training.run import start_run

        choice, problem = make_plan(job)
        description = {"method": choice.name, **_without_addresses(problem.describe())}
        description |= {"settings": choice.settings, "seed": seed}
        try:
            with start_run(
                description,
                budget,
                folder,
                interrupts,
                quiet=quiet,
                callback=callback,
                columns=problem.columns,
                saves_policy=problem.saves_policy,
            ) as run:
                for changed in _mark_changed_code(folder, job) if resuming else ():
                    run.display.say(f"The {changed} has changed since this run began.")
                if restarted:
                    run.note(
                        "This run began under an earlier Sojourn, whose checkpoint no longer fits. "
                        f"It starts again {restarted}, with its whole budget."
                    )
                for note in problem.notes:
                    run.note(note)
                measured = problem.solve_with(run, choice.method)
                return run.finish(measured or {}, problem.plots, problem.checks)
        finally:
            if folder.record["status"] in ("finished", "failed"):
                with suppress(OSError):  # a full disk must not hide how the run ended
                    write_report([RunRecord.read(folder.path)], folder.path / REPORT)


def _composition(job: Job) -> dict[str, str]:
    """What the settings do not record of a user's method: its parts' classes and other fields.

    The keys are dotted paths. It is empty for a built-in method given by name.
    """
    method = job.algorithm.method
    if isinstance(method, str) and ":" in method:
        method = resolve(job.name, method)[1]
    if not is_part(method):
        return {}
    return {"method": _name_of(type(method))} | dict(_members(method))


def _members(part: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Names for the nested parts' classes, and for changed fields that are not settings."""
    for entry in fields(part):
        value, path = getattr(part, entry.name), prefix + entry.name
        if is_part(value):
            yield path, _name_of(type(value))
            yield from _members(value, f"{path}.")
        elif "help" not in entry.metadata and fingerprint(value) != fingerprint(entry.default):
            yield path, _name_of(value)


def _name_of(value: object) -> str:
    if isinstance(value, int | float | str):
        return repr(value)
    if reference := imported(value):
        return reference.name if reference.module.startswith("sojourn.") else str(reference)
    return f"{describe(value)}#{fingerprint(value)[:6]}"


def _check_same_composition(job: Job, recorded: Mapping[str, str], run: Path) -> None:
    now = _composition(job)
    for path in sorted(recorded.keys() | now.keys()):
        if recorded.get(path) != now.get(path):
            raise InputError(
                f"{run} cannot be resumed, since its {path} changed: it was {recorded.get(path)}, "
                f"and is now {now.get(path)}. Put it back, or start anew with --init."
            )


def _input_digests(arguments: Mapping[str, Any], objects: list[str]) -> dict[str, str]:
    """Hashes that tell apart runs with equal arguments. `objects` names those not in the JSON.

    The data has its own checksum, and a method object its `_composition` and settings.
    """
    arguments = {name: value for name, value in arguments.items() if name not in DATA_ARGUMENTS}
    digests = InputHasher(Path.cwd(), MODEL_SUFFIXES).digests(arguments)
    for name in arguments.keys() & set(objects) - {"method"}:
        digests[name] = fingerprint([arguments[name], digests.get(name)])
    return digests


def _mark_changed_code(folder: RunFolder, job: Job) -> list[str]:
    """Record which of the environment and the method have other code or files than at the start.

    The run may continue, but reports then pool it with the seeds of neither version.
    """
    call = folder.record["call"]
    given = {name: job.to_arguments()[name] for name in _CODE_OWNERS}
    now = _input_digests(given, [k for k in given if _as_json(k, given[k]) is NotImplemented])
    before = call.get("digests", now)
    if changed := {_CODE_OWNERS[name] for name in given if now.get(name) != before.get(name)}:
        folder.update_record({"call": call | {"later_code": fingerprint(sorted(now.items()))}})
    return sorted(changed)


def _without_addresses(description: dict[str, Any]) -> dict[str, Any]:
    """Strip memory addresses from objects in `env_kwargs`, so a later process gets the same."""
    if not (env := description.get("env")):
        return description
    kwargs = json.loads(without_addresses(to_json(env["kwargs"])))
    return description | {"env": env | {"kwargs": kwargs}}


def _as_json(name: str, value: Any) -> Any:
    """An argument as JSON data, with absolute paths; `NotImplemented` if JSON cannot hold it."""
    is_path = name in FILE_ARGUMENTS and value is not None
    if is_path and name in CODE_ARGUMENTS:  # it may be module:function instead
        is_path = bool(paths_in(value)) and Path(value).expanduser().exists()
    if is_path:
        paths = [str(Path(path).expanduser().absolute()) for path in paths_in(value)]
        return paths[0] if len(paths) == 1 else paths or NotImplemented
    if name in CODE_ARGUMENTS - {"method"} and callable(value):
        return str(reference) if (reference := imported(value)) else NotImplemented

    def encode(item: Any) -> Any:
        return os.fspath(item) if isinstance(item, os.PathLike) else item.tolist()

    try:
        # JSON has no infinity, but an action bound may be the string "Infinity".
        text = json.dumps(value, default=encode, allow_nan=name == "action_bounds")
        return json.loads(text, parse_constant=str)
    except (AttributeError, TypeError, ValueError):
        return NotImplemented
