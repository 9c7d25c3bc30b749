"""Matching the column names of a log to those of a policy, a reward or another log."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from sojourn.core.errors import InputError
from sojourn.data.names import listing, loose

_INDEX = re.compile(r"\[(\d+)\]")
_UNIT = re.compile(r"[(\[](.*)[)\]]\s*$")
_ROLES = "observations?|obs|states?|actions?|acts?"
_ROLE = re.compile(rf"^({_ROLES})(?=\D)")
_GENERIC = re.compile(rf"({_ROLES}|[sxau]|.*/)?[\W_]*\d*\]?", re.IGNORECASE)


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The place in `names` of each of `wanted`, or None if only their order can match them.

    That is so for a lone column, or where one side has no names or only numbers them. Any other
    difference between the two sides is refused.
    """
    if not (wanted and names):
        return None
    place = {name: at for at, name in enumerate(names)}
    places: dict[str, int] = {}
    for key in (str, _key, _key_without_role):
        taken = set(places.values())
        free = _by_key([name for at, name in enumerate(names) if at not in taken], key)
        missing = _by_key([name for name in wanted if name not in places], key)
        places |= {name: place[free[each]] for each, name in missing.items() if each in free}
    if not places and _go_by_order(wanted, names):
        return None
    if not len(places) == len(wanted) == len(names):
        raise _mismatch([name for name in wanted if name not in places], names, places.values())
    for name, at in places.items():
        if len({_unit(name), _unit(names[at])} - {""}) > 1:
            raise InputError(
                f"column {names[at]} has another unit than {name}. Convert and rename it."
            )
    return [places[name] for name in wanted]


def qualified(field: str, entry: object) -> str:
    """The name of an entry, in an observation or an action that has several fields."""
    return f"{field}/{str(entry).replace('/', '_')}"


def entries_of(field: str, names: Sequence[str]) -> tuple[str, ...]:
    """Those of `names` that belong to a field. A plain array, named "", has them all."""
    return tuple(name for name in names if not field or name.rpartition("/")[0] == field)


def _key(name: str) -> str:
    # The 0 of x[0] is no unit.
    return re.sub("observations?", "obs", loose(_INDEX.sub(r"_\1", name)))


def _key_without_role(name: str) -> str:
    return _ROLE.sub("", _key(name))


def _unit(name: str) -> str:
    found = _UNIT.search(_INDEX.sub("", name))
    return re.sub(r"[\s°]|deg", "", found[1].casefold()) if found else ""


def _by_key(names: list[str], key: Callable[[str], str]) -> dict[str, str]:
    """Names that share a key cannot be told apart by it, and are left out."""
    keys = list(map(key, names))
    counts = Counter(keys)
    return {each: name for each, name in zip(keys, names, strict=True) if counts[each] == 1}


def _go_by_order(*sides: Sequence[str]) -> bool:
    """Whether one side's names say no more than x0, x1 do, or each side numbers one thing."""
    if any(all(map(_GENERIC.fullmatch, names)) for names in sides):
        return True
    return all(len({re.sub(r"\d+", "", _key(name)) for name in names}) == 1 for names in sides)


def _mismatch(missing: list[str], names: Sequence[str], matched: Collection[int]) -> InputError:
    others = sorted(set(range(len(names))) - set(matched))
    causes = []
    if missing:
        causes.append(f"it lacks {listing(missing)}")
    if others:
        causes.append(f"it also has {listing(names[at] for at in others)}")
    return InputError(
        f"{', and '.join(causes)}. Rename its columns, or pick them with --obs and --action."
    )
