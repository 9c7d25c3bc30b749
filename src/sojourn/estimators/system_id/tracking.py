"""Inverse dynamics by tracking: steering a `Twin` along recorded observations, step by step.

`ActionSolver` needs each observation to hold the state, and then solves all transitions at once.
Here the twin carries what the observations leave out, such as velocities and controller targets.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sojourn.maths.least_squares import GaussNewton, rms
from sojourn.mdp import Spaces, Step
from sojourn.simulators.failures import checked_reset, env_errors
from sojourn.simulators.timing import check_deadline
from sojourn.simulators.twin import NoTwinError, State, Twin, find_data

RESETS = 32
"""Resets from which the relation of the first observation to the state is learned."""
PROBE_STEPS, TRIAL_STEPS = 12, 100
"""Random steps that test the twin, and recorded ones on which each strategy is tried."""
NEGLIGIBLE = 0.002
MAX_DRIFT = 0.03
"""The residual above which the twin's state is corrected."""
MIN_GAIN, UNSTABLE, LOOKAHEAD = 0.7, 0.1, 3
"""One strategy is clearly better if its error is under the first share of another's. Above the
second residual, a lookahead of this many steps is tried."""
MIN_SCALE = 1e-3
"""A millimetre or a milliradian, below which an observation's changes are the solver's jitter."""
MIN_RESPONSE = 0.02
"""Actions are inferred from the observations that they move by at least this in most steps."""


class _Strategy(NamedTuple):
    corrects: bool = False
    lookahead: int = 1
    """The recorded observations that an action is fitted to, while it is held."""


class _Trial(NamedTuple):
    strategy: _Strategy
    residual: float
    chatter: float
    """The mean change of the action from one step to the next."""


class Tracked(NamedTuple):
    state: State
    """The twin's, before the step."""
    action: np.ndarray
    residual: float
    """The RMS error of the next observation, in units of its RMS change in a recorded step."""


class Tracker:
    """Raises `NoTwinError` if the state of `env`, a new environment, cannot be restored."""

    def __init__(self, env: Any, spaces: Spaces, recorded: Step) -> None:
        self.simulated = 0
        self._env, self._spaces = env, spaces
        change = np.sqrt(np.mean((recorded.next_obs - recorded.obs) ** 2, 0, dtype=float))
        self._scale = np.maximum(change, MIN_SCALE)
        self._action_solver = GaussNewton((0.05, 0.5, 0.1), 0.01, 1e-5, limit=1.0)
        self._state_solver = GaussNewton((1e-3, 1e-3), MAX_DRIFT, 1e-3)
        self._plan = spaces.actions.random(np.random.default_rng(0), PROBE_STEPS)
        checked_reset(env, seed=0)
        self._twin = Twin(env, find_data(env, lambda: self._step(self._plan[0])))
        self._snapshot = self._twin.snapshot()
        self._sample_resets()
        self._check_repeatable()
        self._weights = self._response_weights()
        self._strategy = _Strategy()

    def _sample_resets(self) -> None:
        """Keep the states and observations of some resets. They also show which parts vary."""
        twin, first_obs, starts = self._twin, [], []
        for seed in range(RESETS):
            check_deadline()
            first_obs.append(self._encode(checked_reset(self._env, seed=seed)[0]))
            starts.append(twin.state)
        seen = [*starts, *(twin.state for _ in map(self._step, self._plan))]
        first = seen[0]
        twin.keep_only({key for key in first if any(_differ(s[key], first[key]) for s in seen)})
        self._first_obs = np.array(first_obs) / self._scale
        self._starts = [{key: start[key] for key in twin.state} for start in starts]

    def _check_repeatable(self) -> None:
        checked_reset(self._env, seed=0)
        start, runs = self._twin.snapshot(), []
        for _ in range(2):
            self._twin.restore(start)
            runs.append([self._step(action) / self._scale for action in self._plan])
        if not np.allclose(runs[0], runs[1], rtol=0, atol=NEGLIGIBLE):
            raise NoTwinError("steps are random, or depend on state that cannot be restored")

    def _response_weights(self) -> np.ndarray:
        """For each observation, 1 / its response to an action; 0 if it hardly responds.

        A handled object moves chaotically, and chasing it would distort the hand's actions.
        """
        checked_reset(self._env, seed=0)
        changes = []
        for action in self._plan:
            self._snapshot = self._twin.update(self._snapshot)
            opposite = self._step(-action)
            self._twin.restore(self._snapshot)
            changes.append(self._step(action) - opposite)
        response = np.sqrt(np.mean(np.square(changes), 0))
        responds = np.median(np.abs(changes), 0) > MIN_RESPONSE * self._scale
        if not responds.any():
            raise NoTwinError("an action does not show in the next observation")
        return responds / (response + 1e-12) / np.sqrt(responds.mean())

    def choose_strategy(self, episode: Step) -> None:
        """Try the ways of tracking on the start of an episode, and keep the one that does best.

        Correcting the twin's state from the observations helps where they hold nearly all of it,
        and elsewhere upsets the hidden parts. Looking ahead is less exact, but stable where the
        one-step inverse is not, as with positions alone behind a lagging motor.
        """

        def trial(strategy: _Strategy) -> _Trial:
            self._strategy, self._action_solver.jacobian = strategy, None
            _, actions, residuals = zip(*islice(self.track(episode), TRIAL_STEPS), strict=True)
            chatter = abs(np.diff(actions, axis=0, prepend=actions[:1])).mean()
            return _Trial(strategy, np.minimum(residuals, 1).mean(), chatter)

        best = trial(_Strategy())
        if np.count_nonzero(self._weights) >= self._twin.degrees_of_freedom / 2:
            corrected = trial(_Strategy(corrects=True))
            # Drift may set in after the trial, so a tie goes to corrections.
            if MIN_GAIN * corrected.residual < max(best.residual, MAX_DRIFT):
                best = corrected
        if best.residual > UNSTABLE:  # an unstable inverse swings the actions between their bounds
            ahead = trial(_Strategy(lookahead=LOOKAHEAD))
            if ahead.residual + ahead.chatter < MIN_GAIN * (best.residual + best.chatter):
                best = ahead
        self._strategy = best.strategy
        self._action_solver.jacobian = None

    def track(self, episode: Step) -> Iterator[Tracked]:
        """Solve each transition in turn, until the episode or the environment's time limit ends.

        Each search starts from the recorded action if there is one, and else from the last.
        """
        action = np.zeros(self._spaces.actions.size)
        self._place(episode.obs[0], action)
        for time, next_obs in enumerate(episode.next_obs):
            if episode.action is not None:
                action = episode.action[time].clip(-1, 1)
            self._snapshot = self._twin.update(self._snapshot)
            state, targets = self._snapshot.state, episode.next_obs[time:]
            action, reached = self._solve_action(targets, action, time % len(action))
            residual = rms((reached - next_obs) / self._scale)
            yield Tracked(state, action, residual)
            if self._truncated:
                return
            if self._strategy.corrects and residual > MAX_DRIFT:
                self._correct(next_obs, action)

    def _solve_action(
        self, targets: np.ndarray, start: np.ndarray, turn: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The action and the next observation, at which it leaves the twin.

        The action's entry number `turn` is tested for saturation, as are those that have moved.
        """
        lookahead, last = self._strategy.lookahead, (start, targets[0])

        def residuals(action: np.ndarray) -> np.ndarray:
            nonlocal last
            self._twin.restore(self._snapshot)
            errors = np.zeros((lookahead, targets.shape[1]))
            for ahead, target in enumerate(targets[:lookahead]):
                last = action, self._step(action)
                errors[ahead] = (last[1] - target) * self._weights
                if self._truncated:
                    break
            return errors.ravel()

        action, errors = self._action_solver.solve(residuals, start)
        # Where an actuator saturates, the bound is as good, and leaves a clone room for error.
        for axis, is_axis in enumerate(np.eye(len(action), dtype=bool)):
            if abs(action[axis]) < 1 and (axis == turn or abs(action - start)[axis] > 0.1):
                bounds = [np.where(is_axis, bound, action) for bound in (-1, 1)]
                equal = [
                    each for each in bounds if abs(residuals(each) - errors).max() < NEGLIGIBLE
                ]
                if len(equal) == 1:
                    action = equal[0]
        if lookahead == 1 and last[0] is action:
            return last
        self._twin.restore(self._snapshot)
        return action, self._step(action)

    def _place(self, obs: np.ndarray, action: np.ndarray) -> None:
        """Start an episode at `obs`: from the nearest reset, moved by what is linear in `obs`."""
        checked_reset(self._env, seed=0)
        offsets = self._first_obs - obs / self._scale
        nearest = int(np.argmin((offsets**2).sum(1)))
        inputs = self._first_obs - self._first_obs[nearest]
        fitted, checked = np.split(np.arange(RESETS), [3 * RESETS // 4])
        inverse = np.linalg.pinv(inputs[fitted], 1e-4)
        state = dict(self._starts[nearest])
        for key, value in state.items():
            values = [start[key] for start in self._starts]
            if any(np.shape(each) != np.shape(value) or not _is_real(each) for each in values):
                continue
            outputs = np.array([np.ravel(each - value) for each in values])
            slopes = inverse @ outputs[fitted]
            misfit = abs(inputs[checked] @ slopes - outputs[checked]).max(0)
            is_linear = misfit <= 0.05 * outputs.std(0)
            state[key] = value - (is_linear * (offsets[nearest] @ slopes)).reshape(np.shape(value))
        self._twin.set_state(state)
        for _ in range(3 if self._strategy.corrects else 0):  # the first guess may be far off
            self._correct(obs, action)

    def _correct(self, target: np.ndarray, action: np.ndarray) -> None:
        """Move MuJoCo's state as little as makes the twin's observation `target`."""
        twin, control = self._twin, self._spaces.actions.to_task(action)
        self._snapshot = twin.update(self._snapshot)

        def residuals(change: np.ndarray) -> np.ndarray:
            twin.restore(self._snapshot)
            twin.displace(change)
            self.simulated += 1
            with env_errors("step"):
                return (self._encode(twin.observe(control)) - target) / self._scale

        change, _ = self._state_solver.solve(residuals, np.zeros(twin.degrees_of_freedom))
        twin.restore(self._snapshot)
        if change.any():
            twin.displace(change)

    def _step(self, action: np.ndarray) -> np.ndarray:
        check_deadline()
        self.simulated += 1
        with env_errors("step"):
            obs, _, _, self._truncated, _ = self._env.step(self._spaces.actions.to_task(action))
        return self._encode(obs)

    def _encode(self, obs: Any) -> np.ndarray:
        return self._spaces.observations.encode(obs).astype(float)


def _differ(first: Any, second: Any) -> bool:
    return not np.array_equal(first, second)


def _is_real(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f"
