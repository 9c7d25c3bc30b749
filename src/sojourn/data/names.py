"""Telling from their names what columns and arrays hold."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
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
    "clock": (
        f"(episode)?(steps?|timesteps?|iteration|transition|frame){_ID}",
        "t|time(stamp)?(s|ms|sec|seconds)?|datetime",
    ),
    "terminated": ("(is|next)?(terminated|terminations?)", "isterminal"),
    "terminals": ("(is|next)?terminals?",),
    "timeouts": ("(is|next|timelimit)?(timeouts?|truncated|truncations?)",),
    "dones": ("(is|next)?dones?", "islast|episodeends?"),
    "starts": ("episodestarts?|isfirst",),
}
FLAGS = ("terminated", "terminals", "timeouts", "dones")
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
        for role in ("action", "reward", "episode", "obs")
        if (patterns := getattr(reading, role))
    }
    free = [name for name in names if not any(name in taken for taken in given.values())]
    found = {role: usual(role, free) for role in (*_PREFIXES, *_WHOLE_NAMES)} | given
    if len(found["reward"]) > 1:
        raise InputError(f"--reward matches {listing(found['reward'])}. Name one of them.")
    if "episode" not in given:
        found["episode"] = found["env"] + found["episode"]

    # A wide pattern such as '*' means whatever has no other role.
    spoken_for = {name for role in found if role != "obs" for name in found[role]}
    following = {key: name for name in names if (key := _key_before(name))}
    keys = set(map(_key, found["obs"]))
    obs = [
        name for name in found["obs"] if name not in spoken_for and _key_before(name) not in keys
    ]
    if not obs:
        raise InputError(
            f"cannot tell which of these hold the `observations`: {listing(names) or 'nothing'}. "
            "Name them with --obs, and the actions with --action, as in --obs 'temp_*,flow'."
        )
    paired = all(_key(name) in following for name in obs)
    return Roles(
        obs,
        [following[_key(name)] for name in obs] if paired else [],
        [] if reading.states_only else found["action"],
        flags={flag: found[flag][0] for flag in FLAGS if found[flag]},
        **{role: found[role] for role in ("reward", "episode", "clock", "starts")},
    )


def usual(role: str, names: Sequence[str]) -> list[str]:
    for family in _WHOLE_NAMES.get(role, ()):
        for name in names:
            if re.fullmatch(family, loose(name)):
                return [name]
    for family in _PREFIXES.get(role, ()):
        # The prefix must be a word of its own: obs_0, obs0 or obsSpeed, but not obstacle.
        prefix = re.compile(rf"(?i:{family})($|[^A-Za-z]|(?<=[a-z])[A-Z][a-z])")
        found = [name for name in names if prefix.match(name)]
        if found := [name for name in found if role == "obs" or not _NOT_AN_ACTION.search(name)]:
            return _in_order(found)
    return []


def is_usual(name: str) -> bool:
    return name[:1].isalpha() and any(usual(role, [name]) for role in (*_PREFIXES, *_WHOLE_NAMES))


def matching(patterns: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    """Names that fit shell patterns in any letter case, pattern by pattern. `none` fits none."""
    found = []
    for word in patterns:
        for pattern in [word] if word in names else map(str.strip, word.split(",")):
            fitting = [name for name in names if name == pattern] or [
                name for name in names if _fits(name.casefold(), pattern.casefold())
            ]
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


def _fits(name: str, pattern: str) -> bool:
    """A nested array also answers to its group's name, and to its own within the group."""
    group, _, member = name.partition("/")
    literal = pattern.replace("[", "[[]")  # as in x[*], or a unit in brackets
    forms = (name, group, member, _UNIT.sub("", name))
    return any(fnmatchcase(form, each) for form in forms if form for each in (pattern, literal))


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


def loose(name: str) -> str:
    """A name without its letter case, its separators and its unit."""
    return _squashed(_UNIT.sub("", name))


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _key(name: str) -> str:
    return re.sub("observations?", "obs", _squashed(name))


def _key_before(name: str) -> str | None:
    """The key of the column whose successor this one would hold."""
    key, count = re.subn("next|^new", "", _key(name), count=1)
    return key if count else None
