"""Hyperparameters: the `setting` fields of a method's frozen dataclass, by dotted name."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import Field, field, fields, is_dataclass, replace
from typing import Any, TypeVar

from sojourn.core.errors import InputError, unknown

T = TypeVar("T")


def setting(
    default: T,
    help: str,
    *,
    least: float = 0,
    most: float = math.inf,
    choices: tuple[str, ...] = (),
) -> T:
    """A dataclass field that `--settings` can change, with its help and its allowed values.

    Numbers must lie in [`least`, `most`]. With both `choices` and `most`, it takes a word or a
    number.
    """
    metadata = {"help": help, "least": least, "most": most, "choices": choices}
    return field(default=default, metadata=metadata)


def discount(default: float) -> float:
    return setting(default, "The discount factor per step.", most=0.9999)


def colour(default: str | float) -> str | float:
    text = "The exploration noise: white, pink, red, ou, or beta for a 1/f^beta spectrum."
    return setting(default, text, most=4, choices=("white", "pink", "red", "ou"))


def preset() -> str:
    """The setting that selects one of a method's `presets`."""
    return setting("quick", "quick, or the paper's settings.", choices=("quick", "paper"))


def prefixed(part: str, **settings: Any) -> dict[str, Any]:
    """Settings of one part of a method, by their dotted names."""
    return {f"{part}.{name}": value for name, value in settings.items()}


def without_removed(recorded: Mapping[str, T]) -> dict[str, T]:
    """A run's recorded settings, less those that only earlier versions had."""
    removed = ("tether", "handover", "critic_head_start")
    return {name: value for name, value in recorded.items() if name.split(".")[-1] not in removed}


def is_part(value: object) -> bool:
    """Whether it is a dataclass instance: a method, or a component of one."""
    return is_dataclass(value) and not isinstance(value, type)


def parts_of(method: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """`method` and every dataclass within it, each with the prefix of its settings' names."""
    yield path, method
    for entry in fields(method):
        if is_part(part := getattr(method, entry.name)):
            yield from parts_of(part, f"{path}{entry.name}.")


def all_settings(method: Any) -> dict[str, tuple[Any, Field[Any]]]:
    """Every setting of `method` and its parts: dotted name -> (value, field)."""
    return {
        path + entry.name: (getattr(part, entry.name), entry)
        for path, part in parts_of(method)
        for entry in fields(part)
        if "help" in entry.metadata
    }


def values(method: Any) -> dict[str, Any]:
    return {name: value for name, (value, _) in all_settings(method).items()}


def override(method: T, changes: Mapping[str, Any]) -> T:
    """`method` with some settings changed. It validates every setting, changed or not."""
    known = all_settings(method)
    if names := changes.keys() - known.keys():
        raise unknown("setting", min(names), known)
    for name, (value, entry) in known.items():
        method = _replaced(method, name, _validated(name, changes.get(name, value), entry))
    return method


def _replaced(owner: Any, name: str, value: Any) -> Any:
    first, _, rest = name.partition(".")
    if rest:
        value = _replaced(getattr(owner, first), rest, value)
    return replace(owner, **{first: value})


def _validated(name: str, value: Any, entry: Field[Any]) -> Any:
    """`value` converted to the type of the field's default, and checked against its limits."""
    example, limits = entry.default, entry.metadata
    if limits["choices"] and limits["most"] < math.inf:
        example = "" if isinstance(value, str) else 0.0
    if isinstance(example, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(number(name, item, int, limits["least"], limits["most"]) for item in items)
    if isinstance(example, str):
        if value not in limits["choices"]:
            raise unknown(name, str(value), limits["choices"])
        return value
    if isinstance(example, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return value
    return number(name, value, type(example), limits["least"], limits["most"])


def number(name: str, value: Any, kind: type[T], least: float, most: float = math.inf) -> T:
    """`value` as an int or a float within limits, or an error that names it."""
    try:
        converted = kind(value)  # type: ignore[call-arg]
        if converted == value and least <= value <= most and math.isfinite(value):
            return converted
    except (TypeError, ValueError, OverflowError):
        pass
    noun = "a whole number" if kind is int else "a number"
    limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
    raise InputError(f"{name} must be {noun} {limits}, not {value!r}.")
