"""PettingZoo's parallel environments, stepped in turn in this process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core import gymnasium_spaces
from sojourn.core.errors import InputError
from sojourn.core.observations import MOST_FEATURES, Field, Observations
from sojourn.core.roster import MASK, SEEN, Roster, is_masked
from sojourn.core.spaces import Spaces
from sojourn.simulators.interface import Outcome, reported_success


def roster_of(env: Any) -> Roster:
    infos = env.reset(seed=0)[1]
    in_infos = any(isinstance(info, Mapping) and MASK in info for info in infos.values())
    world = 0
    with suppress(AttributeError, NotImplementedError):  # a global state is optional
        state = np.asarray(env.state())
        world = state.size * (state.dtype.kind in "biuf")
    agents = []
    for agent in env.possible_agents:
        spaces = gymnasium_spaces.convert(env.observation_space(agent), env.action_space(agent))
        masked = MASK in infos[agent] if agent in infos else in_infos
        agents.append(with_mask_first(spaces, in_info=masked))
    return Roster(
        tuple(map(str, env.possible_agents)), tuple(agents), world * (world <= MOST_FEATURES)
    )


def with_mask_first(spaces: Spaces, *, in_info: bool) -> Spaces:
    fields = spaces.observations.fields
    others = [field for field in fields if field.path != (MASK,)]
    if not spaces.discrete or (len(others) == len(fields) and not in_info):
        return spaces
    if len(others) == len(fields):
        others = [replace(field, path=(SEEN, *field.path)) for field in fields]
    mask = Field((MASK,), (spaces.actions.size,), "int8")
    return replace(spaces, observations=Observations((mask, *others)))


class ParallelSimulator:
    """An agent that has left keeps its last observation. An episode ends when all have left."""

    def __init__(self, make: Callable[[], Any], roster: Roster, step_cap: int, size: int) -> None:
        self.size, self._roster, self._step_cap = size, roster, step_cap
        self._envs = [make() for _ in range(size)]
        self._members = dict(zip(self._envs[0].possible_agents, roster.members, strict=True))
        self._masked = {agent for agent, each in self._members.items() if is_masked(each.spaces)}
        self._obs = np.zeros((size, roster.observations.size))
        self._elapsed = np.zeros(size, int)

    def reset(self, seed: int) -> np.ndarray:
        for index in range(self.size):
            self._restart(index, seed + index)
        return self._obs.copy()

    def step(self, actions: Any) -> Outcome:
        orders = {
            agent: member.spaces.actions.to_task(member.action_in(actions))
            for agent, member in self._members.items()
        }
        reward, success = np.zeros((self.size, len(orders))), np.empty(self.size)
        terminated, truncated = np.empty((2, self.size), bool)
        self._elapsed += 1
        for i, env in enumerate(self._envs):
            seen, paid, over, cut, infos = env.step({a: orders[a][i] for a in env.agents})
            self._observe(i, seen, infos, over)
            reward[i] = [paid.get(agent, 0) for agent in orders]
            success[i] = np.fmax.reduce(
                [np.nan, *(reported_success(infos.get(a, {})) for a in seen)]
            )
            timed_out = any(cut[agent] and not over.get(agent) for agent in cut)
            terminated[i] = not (env.agents or timed_out)
            truncated[i] = not env.agents or self._elapsed[i] >= self._step_cap
        next_obs = self._obs.copy()
        for index in np.flatnonzero(truncated):
            self._restart(index, None)
        real = np.ones(self.size, bool)
        return Outcome(next_obs, reward, terminated, truncated, self._obs.copy(), success, real)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _restart(self, index: Any, seed: int | None) -> None:
        self._obs[index], self._elapsed[index] = 0, 0
        seen, infos = self._envs[index].reset(seed=seed)
        self._observe(index, seen, infos, {})

    def _observe(self, index: int, seen: Any, infos: Any, over: Any) -> None:
        row, env = self._obs[index], self._envs[index]
        for agent, (_, spaces, columns, _) in self._members.items():
            row[columns.stop] = acts = agent in env.agents
            row[columns.stop + 1] = over.get(agent, False)
            if (own := seen.get(agent)) is None:
                continue
            if agent in self._masked and not (isinstance(own, Mapping) and MASK in own):
                own = {SEEN: own, MASK: infos[agent].get(MASK, np.ones(spaces.actions.size))}
            row[columns] = spaces.observations.encode(own)
            if agent in self._masked and not (mask := row[columns][: spaces.actions.size]).any():
                if acts:
                    raise InputError(f"The task gave {agent} no legal action. Allow it one.")
                mask[:] = 1  # its last observation still needs a value
        if self._roster.world:
            row[-self._roster.world :] = np.ravel(env.state())
