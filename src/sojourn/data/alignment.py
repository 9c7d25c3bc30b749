"""Telling whether a row holds the observation before its action, or the one after it.

Feedback ties an action to the observation on its own row too, so that tie alone shows nothing.
Rows hold the later observation if, by linear regressions, the previous row's observation and this
row's action give this row's observation, and earlier actions add nothing to them.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from sojourn.core.errors import InputError
from sojourn.data.recording import End, Recording, episode_of_each, take

SAMPLE, LAGS = 4000, 16
MOST_OBSERVATIONS, MOST_ACTIONS = 128, 32


def settle_alignment(recording: Recording, declared: str | None) -> Recording:
    """`declared` is the user's word, which a table has already obeyed."""
    about = recording.about
    if not about.alignment_unknown or declared == "before":
        return recording
    if recording.has_final.any():
        if declared:
            raise fixed_alignment(recording.name)
        return recording
    if not declared:
        verdict = _verdict(recording)
        if verdict == "before":
            if about.columns.actions:  # a header does not say, whereas arrays have a convention
                about.notes.append(
                    "A row's action counts as taken in that row's observation. If it led to it, "
                    "pass --alignment after."
                )
            return recording
        if verdict == "unclear":
            about.notes.append(
                "Each row's action goes with the change from the row before. That counts as a "
                "controller's derivative action. If each row holds the observation after its "
                "action, pass --alignment after."
            )
            return recording
    why = "" if declared else "The data shows that each row's action led to its observation. "
    about.notes.append(
        f"{why}Actions and rewards are moved up one row, and each episode's last row is its final "
        "observation. To keep the rows as they are, pass --alignment before."
    )
    return _moved_up(recording)


def fixed_alignment(name: str) -> InputError:
    return InputError(
        f"--alignment after does not apply, since {name} says which observation each action led "
        "to. Leave it out."
    )


def _moved_up(recording: Recording) -> Recording:
    """Each run loses its first action, which was taken in an observation that is not recorded."""
    runs = recording.lengths > 1
    if not runs.any():
        raise InputError(f"No two rows of {recording.name} are consecutive, so it holds no step.")
    later = np.delete(np.arange(len(recording)), recording.first_rows)
    episode, ends = episode_of_each(recording.ends)[runs], recording.ends[runs]
    # A run of one row is lost, and it may have closed its episode.
    ends[(ends == End.GAP) & (np.diff(episode, append=-1) != 0)] = End.UNFINISHED
    return replace(
        recording,
        obs=take(recording.obs, later - 1),
        actions=None if recording.actions is None else recording.actions[later],
        rewards=None if recording.rewards is None else recording.rewards[later],
        lengths=recording.lengths[runs] - 1,
        ends=ends,
        finals=take(recording.obs, recording.last_rows[runs]),
        has_final=np.ones(len(ends), bool),
        whole=recording.whole[runs],
        ids=recording.ids[runs],
    )


def _verdict(recording: Recording) -> Literal["before", "after", "unclear"]:
    if (fits := _Regressions.of(recording)) is None:
        return "before"
    if fits.gain("obs", "last_obs", given="") < 0.05:  # unrelated rows show no dynamics
        return "before"
    same_row = fits.gain("obs", "action", given="last_obs earlier_actions")
    earlier_rows = fits.gain("obs", "earlier_actions", given="last_obs action")
    # This is 0 for a controller that reads only its own row.
    looks_back = min(
        fits.gain("action", "last_obs", given="obs"),
        fits.gain("action", "last_obs", given="obs earlier_actions"),
    )
    persistence = fits.gain("action", "earlier_actions", given="last_obs")
    # With no exploration, the sign is an action that the previous observation alone settles.
    settled = fits.unexplained() < (0.05 if same_row < 0.05 else 1e-6)
    if settled and looks_back > 1.5 and max(earlier_rows, persistence) < 0.01:
        return "after"
    if same_row < max(0.05, 40 / fits.rows):
        return "before"
    if earlier_rows > same_row / 10 or looks_back < same_row / 4:
        return "before"
    # The action may only be standing in for a state that is not logged, such as a velocity.
    if fits.gain("obs", "action", given="last_obs older_obs earlier_actions") < same_row / 4:
        return "before"
    return "unclear" if _could_be_derivative_action(fits, same_row, persistence) else "after"


def _could_be_derivative_action(fits: "_Regressions", same_row: float, persistence: float) -> bool:
    """A PD controller also ties its action to the observations on this row and the one before.

    Mistaken for a plant, it is a lag that its input holds up, by positive feedback or persistence.
    """
    decay, feedback = fits.implied_plant()
    if fits.stepwise and (same_row > 2 or persistence > 0.3):
        return False
    if decay < 0.01 and same_row > 2 and persistence < 0.25:  # an integrator, not a lag
        return False
    # A smooth action that only estimates a velocity leaves some of it for older rows to explain.
    left = np.exp(-same_row)
    if persistence > 0.45 and feedback > 0 and left * fits.rows > 100:
        return fits.gain("obs", "older_obs earlier_actions", given="last_obs action") > left / 8
    return feedback > min(3 / np.sqrt(fits.rows), 0.1) or persistence > 0.04


class _Regressions:
    """Linear regressions among groups of standardised columns, on a sample of the rows."""

    def __init__(self, groups: dict[str, np.ndarray], stepwise: bool) -> None:
        self.stepwise = stepwise
        """Whether actions are often held, or take few values."""
        groups = {name: each[:, np.ptp(each, axis=0) > 0] for name, each in groups.items()}
        ends = np.cumsum([each.shape[1] for each in groups.values()])
        self._columns = dict(zip(groups, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        table = np.hstack(list(groups.values()))
        scale = table.std(0)
        scale[self._columns["obs"]] = scale[
            self._columns["last_obs"]
        ]  # else it would bias the decay
        table = (table - table.mean(0)) / scale
        self.rows = len(table)
        # The ridge keeps exact relations, as in a simulator, from being singular.
        self._covariance = table.T @ table / self.rows + 1e-9 * np.eye(ends[-1])

    @classmethod
    def of(cls, recording: Recording) -> "_Regressions | None":
        """None for a log that is too short, constant, or too wide to check cheaply."""
        actions, observed = recording.actions, sum(x[0].size for x in recording.obs.values())
        if actions is None or observed > MOST_OBSERVATIONS or actions[0].size > MOST_ACTIONS:
            return None
        lags = int(np.clip(np.median(recording.lengths) // 8, 2, max(LAGS // actions[0].size, 4)))
        counts = (recording.lengths - lags).clip(0)
        if counts.sum() < max(100, 5 * (3 * observed + (lags + 1) * actions[0].size)):
            return None
        picks = np.random.default_rng(0).choice(counts.sum(), min(counts.sum(), SAMPLE), False)
        runs = np.searchsorted(counts.cumsum(), picks, side="right")
        rows = recording.last_rows[runs] + picks - counts.cumsum()[runs] + 1

        def at(lag: int, *arrays: np.ndarray) -> np.ndarray:
            return np.hstack([x[rows - lag].reshape(len(rows), -1) for x in arrays], dtype=float)

        groups = {
            "obs": at(0, *recording.obs.values()),
            "last_obs": at(1, *recording.obs.values()),
            "older_obs": at(2, *recording.obs.values()),
            "action": at(0, actions),
            "earlier_actions": np.hstack([at(lag + 1, actions) for lag in range(lags)]),
        }
        varies = (np.ptp(groups["obs"], axis=0) > 0) & (np.ptp(groups["last_obs"], axis=0) > 0)
        if not (varies.any() and np.ptp(groups["action"], axis=0).any()):
            return None
        groups |= {name: groups[name][:, varies] for name in ("obs", "last_obs")}
        held = (groups["action"] == at(1, actions)).all(1).mean() > 0.3
        return cls(groups, bool(held) or len(np.unique(groups["action"])) <= 5)

    def gain(self, target: str, added: str, given: str) -> float:
        """The log of the factor by which `added` shrinks the residual variance, beyond chance."""
        without, having = (
            np.linalg.slogdet(self._residuals(target, each))[1]
            for each in (given, f"{given} {added}")
        )
        return float(without - having - len(self._at(target)) * len(self._at(added)) / self.rows)

    def unexplained(self) -> float:
        """The largest share of an action's variance that the previous observation leaves."""
        return float(self._residuals("action", "last_obs").diagonal().max())

    def implied_plant(self) -> tuple[float, float]:
        """Along the action's effect on its row: how much of the observation decays in a step, and
        the correlation of that effect with the previous observation.
        """
        weights = self._weights("obs", "action last_obs")
        effect, carried = np.split(weights, [len(self._at("action"))])
        decay = 1 - np.trace(effect @ carried @ effect.T) / np.sum(effect**2)
        size = np.sqrt(np.trace(effect.T @ self._block("action", "action") @ effect))
        return float(decay), float(np.trace(self._block("last_obs", "action") @ effect) / size)

    def _at(self, names: str) -> np.ndarray:
        return np.array([at for name in names.split() for at in self._columns[name]], int)

    def _block(self, rows: str, columns: str) -> np.ndarray:
        return self._covariance[np.ix_(self._at(rows), self._at(columns))]

    def _weights(self, target: str, given: str) -> np.ndarray:
        return np.linalg.solve(self._block(given, given), self._block(given, target))

    def _residuals(self, target: str, given: str) -> np.ndarray:
        explained = self._block(target, given) @ self._weights(target, given)
        return self._block(target, target) - explained
