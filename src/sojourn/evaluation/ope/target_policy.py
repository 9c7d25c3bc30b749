"""The target policy of off-policy evaluation: one interface to every kind of policy."""

import os
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from sojourn.core import InputError
from sojourn.data.recording import column_order
from sojourn.evaluation.ope.dataset import OfflineDataset
from sojourn.evaluation.rollouts import is_table, load_any_policy
from sojourn.mdp import ContinuousActions
from sojourn.networks import Policy

PROBE_STATES = 100
"""The most states at which a function is called repeatedly, to find whether it is stochastic."""
MAX_DRAWS, MAX_CALLS = 2000, 1_000_000
"""The limits on the actions sampled to estimate its probabilities: for each state, and in all."""
MEAN_DRAWS = 16
"""The most actions sampled in each state to estimate their mean."""

BatchedActor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From encoded observations, and the index of each one's episode, to encoded actions."""


class TargetPolicy:
    """A saved policy, a function, or a `[state, action]` table of probabilities.

    A function may be stochastic, and may have a batched `log_prob(observations, actions)` and a
    `reset()`. The methods here take and give observations and actions in the log's encoding.
    """

    def __init__(self, source: Any, index: int) -> None:
        """`index` names a policy that has no path or name of its own."""
        named = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if named else getattr(source, "__name__", f"policy {index}")
        self.table = np.asarray(source) if is_table(source) else None
        self._policy: Any = source if self.table is not None else load_any_policy(source)
        self.saved = self._policy if isinstance(self._policy, Policy) else None

    @property
    def has_memory(self) -> bool:
        return bool(getattr(self._policy, "memory_size", hasattr(self._policy, "reset")))

    def actor(self, log: OfflineDataset, count: int) -> BatchedActor:
        """The policy at the start of `count` episodes, with a separate memory for each."""
        layout, saved = log.spaces.observations, self.saved
        if self.table is not None:
            raise InputError("A table of probabilities needs a log whose states are integers.")
        if saved is not None:
            if saved.spaces.signature != log.spaces.signature:
                raise InputError(f"{self.name} has {saved.spaces}, but the log has {log.spaces}.")
            memory, columns = saved.initial_memory(count), log.recording.about.columns
            obs_order = column_order(saved.columns.obs, columns.obs)
            action_order = column_order(columns.actions, saved.columns.actions)

            def act(obs: np.ndarray, episodes: np.ndarray) -> np.ndarray:
                policy_layout = saved.spaces.observations
                if obs_order != slice(None) and not layout.fields[0].path:
                    # Each column is encoded relative to its own origin, so reorder raw values.
                    obs = policy_layout.encode(layout.decode(obs)[:, obs_order])
                else:
                    obs = policy_layout.reencode(obs, layout)[:, obs_order]
                memory[episodes], unit = saved.act(memory[episodes], obs)
                return log.encode_actions(saved.spaces.actions.to_task(unit)[..., action_order])

            return act
        copies = [self._reset_copy() for _ in range(count)] if self.has_memory else None

        def call(obs: np.ndarray, episodes: np.ndarray) -> np.ndarray:
            raw = map(layout.decode, obs) if layout.fields[0].path else layout.decode(obs)
            policies = [copies[each] for each in episodes] if copies else [self._policy] * len(obs)
            actions = [policy(x) for policy, x in zip(policies, raw, strict=True)]
            return log.encode_actions(self._checked(actions, log))

        return call

    def actions(self, log: OfflineDataset, obs: np.ndarray) -> np.ndarray:
        """An action for each of some unrelated states, so the policy must have no memory."""
        if self.has_memory:
            raise InputError(
                f"{self.name} has memory, so a state alone does not settle its action. Only "
                "--method model can evaluate it, on states that are not tabular."
            )
        return self.actor(log, len(obs))(obs, np.arange(len(obs)))

    def log_prob(self, log: OfflineDataset, obs: np.ndarray, unit: np.ndarray) -> np.ndarray | None:
        """The log density of each encoded action in `unit`; None if the policy gives none."""
        if not hasattr(self._policy, "log_prob"):
            return None
        space = log.spaces.actions
        log_probs = self._policy.log_prob(log.spaces.observations.decode(obs), space.to_task(unit))
        if np.shape(log_probs) != (len(obs),) or np.isnan(log_probs).any():
            raise InputError(f"{self.name}'s log_prob must give one number for each step.")
        # The change of variables from the task's units to [-1, 1] multiplies a density by this.
        radius = space.centre_and_radius[1] if isinstance(space, ContinuousActions) else 1
        return np.asarray(log_probs) + np.log(radius).sum()

    def probabilities(self, log: OfflineDataset, obs: np.ndarray) -> np.ndarray:
        """`[state, action + 1]`, by sampling if the policy has no `log_prob`.

        The last column is the probability of the actions that are outside the log's action space.
        """
        space = log.spaces.actions
        if hasattr(self._policy, "log_prob"):
            logs: Any = [self.log_prob(log, obs, np.full(len(obs), a)) for a in range(space.size)]
            probs = np.exp(logs).T
        else:
            probes = obs[np.resize(np.arange(len(obs)), 4 * PROBE_STATES) % PROBE_STATES]
            stochastic = (self.actions(log, probes) != self.actions(log, probes)).any()
            draws = int(np.clip(MAX_CALLS // len(obs), 1, MAX_DRAWS)) if stochastic else 1
            one_hots = (space.features(self.actions(log, obs)).astype(float) for _ in range(draws))
            probs = sum(one_hots) / draws
        return np.column_stack([probs, (1 - probs.sum(1)).clip(0)])

    def mean_actions(self, log: OfflineDataset, obs: np.ndarray) -> np.ndarray:
        """The expected features of its action in each state: exact if discrete, else sampled."""
        if log.spaces.discrete:
            return self.probabilities(log, obs)[:, :-1]
        draws = int(np.clip(MAX_CALLS // len(obs), 1, MEAN_DRAWS))
        sampled = [log.spaces.actions.features(self.actions(log, obs)) for _ in range(draws)]
        return np.mean(sampled, axis=0)

    def _reset_copy(self) -> Any:
        try:
            copy = deepcopy(self._policy)
        except Exception as error:  # whatever the user's object raises
            raise InputError(
                f"{self.name} has memory, so each episode needs a copy of it, but {error}."
            ) from error
        copy.reset()
        return copy

    def _checked(self, actions: list[Any], log: OfflineDataset) -> np.ndarray:
        width = log.spaces.actions.width
        try:
            array = np.asarray(actions, float).reshape(len(actions), width)
            if np.isfinite(array).all() and not (log.spaces.discrete and (array % 1).any()):
                return array
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"{self.name} returned actions like {actions[0]!r}, but the log's are "
            f"{log.spaces.actions}, and all must be finite. See --action-bounds and --discrete."
        )
