"""A recording fitted to a task's spaces, ready to learn from."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.core.observations import Observations
from sojourn.core.spaces import ContinuousActions, Spaces
from sojourn.core.step import Step
from sojourn.data.fitting import check_actions, check_observations
from sojourn.data.names import listing
from sojourn.data.recording import Fields, Recording, episode_of_each
from sojourn.maths.distributions import is_legal

TYPICAL_STEPS = 4096


@dataclass(frozen=True)
class Demonstrations:
    """Encoded steps, episodes end to end. They carry no reward, so none can leak into training.

    `steps` has no `next_obs`. The other arrays have a row for each run of consecutive steps.
    """

    spaces: Spaces
    steps: Step
    finals: np.ndarray
    has_final: np.ndarray
    episode: np.ndarray
    notes: tuple[str, ...]

    @classmethod
    def fit(cls, recording: Recording, spaces: Spaces) -> "Demonstrations":
        check_observations(recording, spaces.observations)
        obs, finals = (
            _encode(each, spaces.observations) for each in (recording.obs, recording.finals)
        )
        actions, notes = spaces.actions, check_actions(recording, spaces.actions)
        action = None if recording.actions is None else actions.to_unit(recording.actions)
        if action is not None and isinstance(actions, ContinuousActions):
            action, names = actions.features(action), recording.about.columns.actions
            switches = [names[at] if names else f"action[{at}]" for at in actions.switches]
            if switches:
                notes += (f"The policy gives only 0 or 1 for {listing(switches)}, as logged.",)
        if action is not None and (count := int((~is_legal(spaces, obs, action)).sum())):
            notes += (f"{count:,} actions are illegal by their own mask, and are not cloned.",)
        steps = Step(obs, action, None, None, recording.terminated, recording.truncated)
        return cls(
            spaces, steps, finals, recording.has_final, episode_of_each(recording.ends), notes
        )

    @classmethod
    def of(cls, spaces: Spaces, steps: Step) -> "Demonstrations":
        """From transitions, episodes end to end."""
        finals = steps.next_obs[steps.ended]
        count, steps = len(finals), steps._replace(next_obs=None)
        return cls(spaces, steps, finals, np.ones(count, bool), np.arange(count), ())

    @property
    def episodes(self) -> int:
        return int(self.episode[-1]) + 1

    @property
    def checksum(self) -> int:
        total = 0
        for array in (*self.steps, self.finals):
            total = total if array is None else zlib.crc32(np.ascontiguousarray(array).data, total)
        return total

    @cached_property
    def _last_rows(self) -> np.ndarray:
        return np.flatnonzero(self.steps.ended)

    @property
    def episode_ends(self) -> np.ndarray:
        """The last row of each episode."""
        return self._last_rows[np.diff(self.episode, append=-1) != 0]

    def only(self, episodes: np.ndarray) -> "Demonstrations":
        """The episodes that a mask picks."""
        runs = episodes[self.episode]
        rows = np.repeat(runs, np.diff(self._last_rows, prepend=-1))
        renumbered = np.unique(self.episode[runs], return_inverse=True)[1]
        steps = self.steps.map(lambda field: field[rows])
        return Demonstrations(
            self.spaces, steps, self.finals[runs], self.has_final[runs], renumbered, ()
        )

    def transitions(self) -> Step:
        """The steps whose successor is known. An episode that loses its last ends one earlier."""
        return self._transitions(self._with_successors)

    def typical(self) -> Step:
        """Some thousand transitions from all over. Failing those, steps that lead to themselves."""
        rows = self._with_successors if len(self._with_successors) else self._last_rows
        return self._transitions(rows[:: len(rows) // TYPICAL_STEPS + 1])

    @cached_property
    def _with_successors(self) -> np.ndarray:
        return np.delete(np.arange(len(self.steps.obs)), self._last_rows[~self.has_final])

    def _transitions(self, rows: np.ndarray) -> Step:
        steps, run = (
            self.steps.map(lambda field: field[rows]),
            np.searchsorted(self._last_rows, rows),
        )
        next_obs = self.steps.obs.take(rows + 1, axis=0, mode="clip")
        next_obs[steps.ended] = self.finals[run[steps.ended]]
        last = self._last_rows[run]
        ends = rows >= last - ~self.has_final[run]
        terminated, truncated = (
            ends & flag[last] for flag in (self.steps.terminated, self.steps.truncated)
        )
        return steps._replace(next_obs=next_obs, terminated=terminated, truncated=truncated)


def in_chunks(steps: Step, chunk: int) -> Step:
    """For cloning: each action with those that follow it. An episode's last one repeats."""
    steps = steps._replace(next_obs=None, past=None)
    if chunk == 1:
        return steps
    rows, last_rows = np.arange(len(steps.obs)), np.flatnonzero(steps.ended)
    last = last_rows[np.searchsorted(last_rows, rows)]
    ahead = np.minimum(rows[:, None] + np.arange(chunk), last[:, None])
    return steps._replace(action=steps.action[ahead].reshape(len(rows), -1))


def _encode(fields: Fields, observations: Observations) -> np.ndarray:
    parts = observations.parts([fields[f.name].reshape(-1, *f.shape) for f in observations.fields])
    return (
        np.concatenate(parts, axis=1, dtype=np.float32) if parts[1:] else np.asarray(parts[0], "f4")
    )
