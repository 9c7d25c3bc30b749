"""Telling from their names what columns and arrays hold."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.observations import Observations
from sojourn.data.reading import Reading

# For each role, families of names in order of preference. The first family that occurs is used.
_PREFIXES = {
    "obs": ("observations?|obs", "states?", r"s(?=[_ ]?\d)", r"x(?=[_ ]?\d)"),
    "action": ("actions?|acts?", "controls?|ctrl", r"[au](?=[_ ]?\d|$)"),
}
_NOT_AN_ACTION = re.compile(
    r"(log_?p|probs?|probabilit(y|ies)|logits?|masks?|dist|name|space)(?![a-z])", re.IGNORECASE
)
_ID = "(id|index|idx|number|num|no|nr)?"
_WHOLE_NAMES = {
    "reward": ("(next)?(rewards?|rews?)", "r"),
    "episode": (
        f"(episodes?|eps?){_ID}",
        f"(traj|trajectory|rollout|demo|trial){_ID}",
        f"run{_ID}",
    ),
    "env": ("(env|worker)(id|index|idx)",),
    "step": (f"(episode)?(steps?|timesteps?|iteration|transition|frame){_ID}",),
    "time": (
        "(utc|local|unix|sim)?(time(stamp)?|datetime)([mun]?s|secs?|seconds|utc|local)?",
        "zeit|zeitstempel|uhrzeit|t",
    ),
    "date": ("date|datum",),
    "terminated": ("(is|next)?(terminated|terminations?)", "isterminal"),
    "terminals": ("(is|next)?terminals?",),
    "timeouts": ("(is|next|timelimit)?(timeouts?|truncated|truncations?)",),
    "dones": ("(is|next)?dones?", "islast|episodeends?"),
    "starts": ("episodestarts?|isfirst",),
}
FLAGS = ("terminated", "terminals", "timeouts", "dones")
_WHOLE_NAME = re.compile("|".join(family for each in _WHOLE_NAMES.values() for family in each))
_INDEX = re.compile(r"(indexlevel|unnamed)\d+|index|row(index|id|nr|number)")
"""What pandas and Polars call a saved index, or a column with no header."""
_ABOUT_TIME = re.compile("time|date|stamp|elapsed|epoch|utc|zeit|datum|heure|hora|fecha|^ts$")
_UNIT = re.compile(r"\s*[(\[].*[)\]]\s*$")


@dataclass(frozen=True)
class Roles:
    """The names that hold each thing. A role that is absent has none."""

    obs: list[str]
    next_obs: list[str]
    """One for each of `obs`, or none."""
    action: list[str]
    reward: list[str]
    episode: list[str]
    clock: list[str]
    starts: list[str]
    flags: dict[str, str]
    rest: tuple[str, ...] = ()
    """Those of `obs` that only `*` chose."""

    @property
    def used(self) -> list[str]:
        lists = (names for names in vars(self).values() if isinstance(names, list))
        return list(
            dict.fromkeys([*(name for each in lists for name in each), *self.flags.values()])
        )


def assign_roles(names: Sequence[str], reading: Reading) -> Roles:
    """The user's patterns come first. The other roles go by their usual names."""
    given = {
        role: matching(patterns, names, f"--{role}")
        for role in ("action", "reward", "episode", "time", "obs")
        if (patterns := getattr(reading, role))
    }
    # `*` means whatever has no other role, so it takes nothing from the usual names.
    named = set(matching(reading.obs, names, "--obs", everything=False))
    rest = set(given.get("obs", ())) - named
    taken = {name for role in given if role != "obs" for name in given[role]}
    free = [name for name in names if name not in taken and name not in named]
    found = {role: usual(role, free) for role in (*_PREFIXES, *_WHOLE_NAMES)} | given
    if len(found["reward"]) > 1:
        raise InputError(f"--reward matches {listing(found['reward'])}. Name one of them.")
    if "episode" not in given:
        found["episode"] = found["env"] + found["episode"]
    clock = given.get("time", found["step"] or found["time"])

    taken.update(*(found[role] for role in found if role not in ("obs", "time")))
    obs = [
        name
        for name in found["obs"]
        if name not in taken and not (name in rest and _is_bookkeeping(name))
    ]
    obs, next_obs = _with_successors(obs, names)
    if not obs:
        raise InputError(
            f"cannot tell which of these hold the `observations`: {listing(names) or 'nothing'}. "
            "Name them with --obs, and the actions with --action, as in --obs 'temp_*,flow'."
        )
    return Roles(
        obs,
        next_obs,
        [] if reading.states_only else found["action"],
        clock=clock,
        flags={flag: found[flag][0] for flag in FLAGS if found[flag]},
        rest=tuple(name for name in obs if name in rest),
        **{role: found[role] for role in ("reward", "episode", "starts")},
    )


def _is_bookkeeping(name: str) -> bool:
    """Whether its name alone shows that it is no observation. One letter could be anything."""
    word = loose(name)
    about_the_action = word.startswith("action") and re.search("prob|logp|logit", word)
    usual_name = len(word) > 1 and _WHOLE_NAME.fullmatch(word)
    return bool(usual_name or about_the_action or _is_index(name))


def _with_successors(obs: list[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Names with `next` are successors if most observations have one. A lone one is not."""
    following = {key: name for name in names if (key := _key_before(name))}
    keys = set(map(_key, obs))
    current = [name for name in obs if _key_before(name) not in keys]
    paired = [following[_key(name)] for name in current if _key(name) in following]
    if len(paired) > len(current) / 2:
        return current, paired if len(paired) == len(current) else []
    return [name for name in obs if not re.match("(next|new)(obs|state)", _squashed(name))], []


def label_columns(names: Sequence[str], reading: Reading) -> list[str]:
    if reading.episode:
        return matching(reading.episode, names, "--episode")
    return usual("env", names) + usual("episode", names)


def may_hold_times(name: str) -> bool:
    word = loose(name)
    return bool(word == "t" or _ABOUT_TIME.search(word) or _is_index(name))


def _is_index(name: str) -> bool:
    return not name.strip() or bool(_INDEX.fullmatch(_squashed(name)))


def usual(role: str, names: Sequence[str]) -> list[str]:
    for family in _WHOLE_NAMES.get(role, ()):
        pattern = re.compile(family)
        for name in names:
            if pattern.fullmatch(loose(name)):
                return [name]
    for family in _PREFIXES.get(role, ()):
        found = list(filter(_prefix(family).match, names))
        if found := [name for name in found if role == "obs" or not _NOT_AN_ACTION.search(name)]:
            return _in_order(found)
    return []


@cache
def _prefix(family: str) -> re.Pattern[str]:
    """The prefix must be a word of its own: obs_0, obs0 or obsSpeed, but not obstacle."""
    return re.compile(rf"(?i:{family})($|[^A-Za-z]|(?<=[a-z])[A-Z][a-z])")


def is_usual(name: str) -> bool:
    if not name[:1].isalpha():
        return False
    prefixes = (_prefix(family) for families in _PREFIXES.values() for family in families)
    return bool(_WHOLE_NAME.fullmatch(loose(name))) or any(each.match(name) for each in prefixes)


def matching(
    patterns: Sequence[str], names: Sequence[str], option: str, *, everything: bool = True
) -> list[str]:
    """Names that fit shell patterns in any letter case, pattern by pattern. `none` fits none.

    Without `everything`, the pattern `*` is passed over.
    """
    found, known = [], set(names)
    spelled: dict[str, list[tuple[int, str]]] = {}
    for word in patterns:
        for pattern in [word] if word in known else map(str.strip, word.split(",")):
            if pattern in known:
                found.append(pattern)
            elif everything or set(pattern) != {"*"}:
                spelled = spelled or _spellings(names)
                fitting = _fitting(pattern.casefold(), spelled)
                if not fitting and pattern.casefold() != "none":
                    raise InputError(f"{option} {pattern!r} matches none of: {listing(names)}.")
                found += _in_order(fitting)
    return list(dict.fromkeys(found))


def compared_entries(
    chosen: Any, layout: Observations, columns: Sequence[str]
) -> np.ndarray | None:
    """The entries of an observation that `--compare` names, as a mask."""
    if chosen is None:
        return None
    spans = {field.name: span for field, span in layout.slices.items() if field.name}
    spans |= {name: slice(at, at + 1) for at, name in enumerate(columns)}
    mask = np.zeros(layout.size, np.float32)
    words = chosen if isinstance(chosen, list | tuple | range) else [chosen]
    for word in ",".join(map(str, words)).split(","):
        if places := re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", word):
            first, last = int(places[1]), int(places[2] or places[1])
            if not first <= last < layout.size:
                raise InputError(f"--compare {word} lies outside 0-{layout.size - 1}.")
            mask[first : last + 1] = 1
        else:
            for name in matching([word], list(spans), "--compare"):
                mask[spans[name]] = 1
    if not mask.any():
        raise InputError("--compare must name at least one entry of the observation.")
    return mask


def _spellings(names: Sequence[str]) -> dict[str, list[tuple[int, str]]]:
    """The names, with their places, under each spelling that they answer to.

    A nested array also answers to its group's name, and to its own within the group.
    """
    spelled: dict[str, list[tuple[int, str]]] = {}
    for place, name in enumerate(names):
        folded = name.casefold()
        group, _, member = folded.partition("/")
        for form in {folded, group, member, _UNIT.sub("", folded)} - {""}:
            spelled.setdefault(form, []).append((place, name))
    return spelled


def _fitting(pattern: str, spelled: dict[str, list[tuple[int, str]]]) -> list[str]:
    forms = [pattern]
    if re.search(r"[*?\[]", pattern):
        literal = pattern.replace("[", "[[]")  # as in x[*], or a unit in brackets
        forms = [
            form for form in spelled if fnmatchcase(form, pattern) or fnmatchcase(form, literal)
        ]
    return [name for _, name in sorted({each for form in forms for each in spelled.get(form, ())})]


def _in_order(names: list[str]) -> list[str]:
    """Names that differ only in a number go by that number, and others stay in order."""
    alike = len({re.sub(r"\d+", "", loose(name)) for name in names}) == 1
    return sorted(names, key=natural) if alike else names


def natural(name: str) -> list[int | str]:
    """Sorts episode_2 before episode_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def listing(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" * (len(names) > most))


@lru_cache(2**16)  # each name is tried for each role
def loose(name: str) -> str:
    """A name without its letter case, its separators and its unit."""
    return _squashed(_UNIT.sub("", name))


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _key(name: str) -> str:
    return re.sub("observations?", "obs", _squashed(name))


def _key_before(name: str) -> str | None:
    """The key of the column whose successor this one would hold."""
    if re.match(r"(?i)(observations?|obs|states?)/|observation\.", name):  # a field of its own
        return None
    key, count = re.subn("next|^new", "", _key(name), count=1)
    return key if count else None
