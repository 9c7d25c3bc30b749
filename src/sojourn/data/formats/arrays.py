"""Episodes end to end in named arrays: D4RL, Stable-Baselines, `imitation`, and users' own."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.alignment import fixed_alignment
from sojourn.data.columns import qualified
from sojourn.data.formats.stores import Store
from sojourn.data.log import Log, as_flag, boundaries_after, mark_ends
from sojourn.data.names import Roles, assign_roles, listing, natural
from sojourn.data.reading import Reading
from sojourn.data.recording import About, End, Fields


def read_arrays(store: Store) -> Log:
    if not store.reading.obs and (agents := agents_among(store.keys)):
        raise InputError(f"{holds_a_team(agents)} give its arrays alone.")
    reading = store.reading
    roles = array_roles(store.keys, replace(reading, alignment=None))
    from_imitation = {"obs", "acts", "indices"} <= set(store.keys)
    if from_imitation:
        roles = replace(roles, flags={})
    arrays = store.read(roles.used)
    marks = [*roles.flags.values(), *roles.starts, *roles.episode]
    if not (marks or from_imitation or reading.several_files or reading.episode):
        raise InputError(
            "nothing marks where episodes end. Add `terminals`, `timeouts` or `dones`, true on "
            "each episode's last row, name an array of labels with --episode, or pass "
            f"--episode none if it is all one episode. It has: {listing(store.keys)}."
        )
    counted = next(iter(marks + roles.action + roles.reward + roles.obs))
    steps = store.layout("acts")[0][0] if from_imitation else len(arrays[counted])
    for key in marks:
        if len(arrays[key]) != steps:
            raise InputError(f"`{key}` has {len(arrays[key])} rows, but `{counted}` has {steps}.")

    boundaries = np.zeros(steps, bool)
    about = About(f"{'D4RL-style ' * bool(roles.flags)}{store.kind}")
    if from_imitation:
        about.format = "imitation npz"
        boundaries = boundaries_after(np.diff([0, *store.read_one("indices"), steps]).astype(int))
    for key in roles.starts:
        boundaries |= np.roll(as_flag(key, arrays[key]), -1)
    for key in roles.episode:
        boundaries[:-1] |= (arrays[key][1:] != arrays[key][:-1]).reshape(-1)
    boundaries[-1:] |= not roles.flags or bool(roles.episode)
    flags = {flag: as_flag(key, arrays[key]) for flag, key in roles.flags.items()}
    log = as_log(about, roles, arrays, mark_ends(flags, boundaries))
    about.alignment_unknown = True
    if roles.episode:
        log.ids = arrays[roles.episode[-1]].reshape(-1)[log.last_steps]
    if from_imitation and "terminal" in store.keys:
        cut_unless_whole(log, store.read_one("terminal"))
    if "episode_returns" in store.keys and roles.starts:
        _compare_returns(log, store.read_one("episode_returns"))
    return log


def agents_among(keys: Sequence[str]) -> list[str]:
    """The groups, if there are several and each has observations of its own."""
    groups = dict.fromkeys(key.partition("/")[0] for key in keys)
    observers = {key.partition("/")[0] for key in keys if key.partition("/")[2].startswith("obs")}
    return list(groups) if could_be_agents(groups) and observers == set(groups) else []


def could_be_agents(names: Collection[Any]) -> bool:
    return len(names) > 1 and not {"obs", "observation", "observations"} & set(names)


def holds_a_team(agents: Sequence[str]) -> str:
    """The start of an error message, which goes on to say how to name one agent's data."""
    return (
        f"it holds a team's data, for {listing(agents)}, and this command reads one agent's. "
        "Pass it to `sojourn coordinate --demos`, or to learn from one agent,"
    )


def cut_unless_whole(log: Log, whole: np.ndarray) -> Log:
    """`imitation`'s `terminal` is true after timeouts too, so only its false says anything."""
    log.ends[np.flatnonzero(log.ends)[~as_flag("terminal", whole)]] = End.TIMEOUT
    return log


def array_roles(keys: Sequence[str], reading: Reading) -> Roles:
    """Beside an array named `obs`, one named `obs_mean` is something else."""
    refuse_table_options(reading)
    if reading.alignment == "after":
        raise fixed_alignment("its format")

    def plainest(names: list[str]) -> list[str]:
        return [name for name in names if name.partition("/")[0].isalpha()] or names

    roles = assign_roles(keys, reading)
    obs = roles.obs if reading.obs else plainest(roles.obs)
    action = roles.action if reading.action else plainest(roles.action)
    narrowed = replace(reading, obs=tuple(obs), action=tuple(action))
    return replace(assign_roles(keys, narrowed), clock=[])


def refuse_table_options(reading: Reading) -> None:
    for option in ("until", "time", "dates"):
        if getattr(reading, option):
            raise InputError(f"--{option} is for tables, and this data holds named arrays.")


def as_log(about: About, roles: Roles, arrays: Mapping[str, np.ndarray], ends: np.ndarray) -> Log:
    def fields(keys: list[str]) -> Fields:
        return {name: arrays[key] for name, key in zip(field_names(roles.obs), keys, strict=False)}

    actions = [arrays[key] for key in roles.action]
    if len(actions) > 1:
        # Another file may hold the same parts in another order.
        names = (qualified(key, at) for key in roles.action for at in range(width(arrays[key])))
        about.columns = about.columns._replace(actions=about.columns.actions or tuple(names))
        actions = [np.hstack([array.reshape(len(array), -1) for array in actions])]
    rewards = arrays[roles.reward[0]] if roles.reward else None
    obs, next_obs = (in_order(fields(keys)) for keys in (roles.obs, roles.next_obs))
    return Log(about, obs, actions[0] if actions else None, rewards, ends, next_obs)


def width(array: np.ndarray) -> int:
    return math.prod(array.shape[1:])


def field_names(keys: Sequence[str]) -> list[str]:
    """`obs/arm` and `obs/hand` are the fields `arm` and `hand`."""
    one_group = len({key.partition("/")[0] for key in keys}) == 1
    return [key.partition("/")[2] if one_group else key for key in keys]


def in_order(fields: Fields) -> Fields:
    return {name: fields[name] for name in sorted(fields, key=natural)}


def _compare_returns(log: Log, stated: np.ndarray) -> None:
    log.about.format = "Stable-Baselines npz"
    if len(stated) == np.count_nonzero(log.ends) - 1:  # only finished episodes have a return
        log.ends[-1] = End.UNFINISHED
    elif log.rewards is not None and not np.isclose(stated.sum(), log.rewards.sum(), rtol=1e-3):
        log.about.problems.append("`episode_returns` does not agree with `rewards`, which is used.")
