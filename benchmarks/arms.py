"""Manipulation tasks with scripted experts: Meta-World's, and FetchPickAndPlace.

Use one as `--env benchmarks.arms:meta_world --env-kwargs task=pick-place`.
"""

import warnings

import gymnasium
import numpy as np

TUNED = ("pick-place", "bin-picking", "basketball", "box-close")
TUNED += ("drawer-open", "push", "button-press")
HELD_OUT = ("shelf-place", "assembly", "door-open")
"""No default was tuned on these. The first two lift, as do the first four of `TUNED`."""


class MetaWorldProtocol(gymnasium.Wrapper):
    """Meta-World ignores the seed of `reset`, and counts success at any step of an episode."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.unwrapped.seed(seed)
        self.has_succeeded = False
        return self.env.reset()

    def step(self, action):
        *outcome, info = self.env.step(action)
        self.has_succeeded |= bool(info["success"])
        return *outcome, info | {"success": self.has_succeeded}


def meta_world(task):
    """A task with a new goal in each episode."""
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

    env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
    env._freeze_rand_vec, env.seeded_rand_vec = False, True
    return gymnasium.wrappers.TimeLimit(MetaWorldProtocol(env), env.max_path_length)


def meta_world_expert(task):
    from metaworld.policies import ENV_POLICY_MAP

    script = ENV_POLICY_MAP[f"{task}-v3"]()

    def act(obs):
        with warnings.catch_warnings(action="ignore"):  # that its actions will be clipped
            return script.get_action(obs.copy()).clip(-1, 1)  # some scripts write to `obs`

    return act


def fetch_expert(obs):
    """Move over the block, descend, close the fingers, and carry it to the goal."""
    state = obs["observation"]
    offset, opening = state[6:9], state[9:11].sum()
    if np.linalg.norm(offset) < 0.02:
        holds = opening < 0.055
        move = obs["desired_goal"] - obs["achieved_goal"] if holds else offset
        return np.append(np.clip(10 * move, -1, 1), -1)
    is_above = np.linalg.norm(offset[:2]) < 0.02
    return np.append(np.clip(10 * (offset + np.array([0, 0, 0 if is_above else 0.06])), -1, 1), 1)
