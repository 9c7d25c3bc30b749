"""Judging a policy by playing it in models of the log."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.settings import setting
from sojourn.estimators.coverage import Coverage
from sojourn.estimators.dynamics import Dynamics, Examples, Forecaster
from sojourn.estimators.regression import UNHURRIED, Bench
from sojourn.maths.constraints import Constraints
from sojourn.recipes.judging.appraisal import Appraisal
from sojourn.recipes.judging.baseline import Baseline, margin
from sojourn.recipes.judging.candidate import Candidate
from sojourn.recipes.judging.logbook import Logbook

VISITS, CHECKED_ROWS = 600, 20_000
"""For each member: visits whose coverage is checked, and unseen steps that it is tested on."""
MOST_STEPS, FEWEST_PLAYED = 60_000, 100
"""For each member. A policy that is a Python function is called for every step."""
REPLAYED, REPLAYS = 15, 2000
LEAST_ERROR = 0.005
"""Where every simulated episode earns the same, real ones may still fail now and then."""
FULL_COVERAGE = 0.97
"""Below this, what is not covered widens the interval."""
OVERSHOOT = 0.5
"""How far past the log's range, as a share of it, a state is followed."""
HIDDEN = 0.15
"""The share of a change's variance that the step before may explain beyond the model."""
HIDES_STATE = "the observations hide part of the state, since the step before tells what follows"


@dataclass(frozen=True)
class Model:
    """Each member learns the dynamics from a resample of the episodes, and plays the policy."""

    dynamics: Dynamics = Dynamics()
    members: int = setting(5, "Models, whose spread is the estimator's error.", least=2, most=100)
    episodes: int = setting(500, "The most episodes that each plays.", least=2)


class _Member(NamedTuple):
    model: Forecaster
    unseen: np.ndarray


class World:
    def __init__(
        self, log: Logbook, settings: Model, rng: np.random.Generator, bench: Bench = UNHURRIED
    ) -> None:
        steps, self._log, self._episodes = log.steps, log, settings.episodes
        self._examples, self._scale = Examples.of(
            log.pairs(steps.obs, steps.action), steps.next_obs - steps.obs, steps, log.has_successor
        )
        low, high = (
            np.minimum(steps.obs.min(0), steps.next_obs.min(0)),
            np.maximum(steps.obs.max(0), steps.next_obs.max(0)),
        )
        self._range = low - OVERSHOOT * (high - low), high + OVERSHOOT * (high - low)
        self._rewards = steps.reward.min(), steps.reward.max()
        # A model's errors would otherwise add up in directions where it never saw a state.
        self._constraints = Constraints.of(steps.obs)
        self._members: list[_Member] = []
        for _ in range(settings.members):
            rows, start = log.resample(rng), settings.dynamics.create(self._examples, rng)
            fit = partial(settings.dynamics.fit, start, self._examples, rows, rng)
            model = bench.carry_out(start, fit, settings.members - len(self._members))
            self._members.append(_Member(model, log.others(rows)))
        self._coverage = Coverage(
            lambda rows: log.pairs(steps.obs[rows], steps.action[rows], apart=True), log.groups, rng
        )
        self._drift = float(np.mean([abs(self._replay(each, rng)) for each in self._members]))
        hidden = np.median([self._hidden_share(each, rng) for each in self._members])
        self._doubt = HIDES_STATE if hidden > HIDDEN else None
        self._seed = rng.integers(2**32)

    def appraise(self, candidate: Candidate, baseline: Baseline) -> Appraisal:
        """Every candidate meets the same luck, so its estimate does not depend on the others."""
        rng = np.random.default_rng(self._seed)
        count = min(self._episodes, max(MOST_STEPS // baseline.horizon, FEWEST_PLAYED))
        starts = rng.permutation(baseline.starts)[:count]
        starts = np.tile(starts, max(min(count, FEWEST_PLAYED) // len(starts), 1))
        played = [
            self._play(each.model, candidate, starts, baseline, rng) for each in self._members
        ]
        returns, covered = map(np.array, zip(*played, strict=True))
        by_start = returns.mean(0).reshape(-1, len(np.unique(starts))).mean(0)
        estimate, coverage, worth = float(returns.mean()), float(covered.mean()), baseline.worth[-1]
        own = margin(returns.mean(1), of_mean=False) + self._drift * worth
        error = math.hypot(own, margin(by_start), LEAST_ERROR * abs(estimate))
        unknown = max(1 - coverage / FULL_COVERAGE, 0)
        below, above = (error + unknown * abs(worth * rate - estimate) for rate in baseline.rates)
        return Appraisal(estimate, below, above, coverage, self._doubt)

    def _step(
        self, model: Forecaster, obs: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = self._log.pairs(obs, action)
        noise = rng.standard_normal((len(obs), obs.shape[1] + 1), np.float32)
        standard = model.outcomes(inputs, noise)
        ends = rng.random(len(obs)) < model.chance_of_ending(inputs)
        outcomes = self._scale.mean + self._scale.deviation * standard
        obs, layout = (
            self._constraints.restore(obs + outcomes[:, :-1]).clip(*self._range),
            self._log.spaces.observations,
        )
        if any(field.categories for field in layout.fields):
            obs = layout.encode(layout.decode(obs))
        return obs, outcomes[:, -1].clip(*self._rewards), ends

    def _play(
        self,
        model: Forecaster,
        candidate: Candidate,
        starts: np.ndarray,
        baseline: Baseline,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """The returns, and the share of the discounted steps that the log covers."""
        log, act = self._log, candidate.actor(self._log, len(starts))
        obs, running, returns = log.steps.obs[starts], np.arange(len(starts)), np.zeros(len(starts))
        visits, weights = [], []
        for time in range(baseline.horizon):
            action, weight = act(obs, running), baseline.gamma**time
            some = rng.integers(len(obs), size=VISITS // 10)
            visits.append(log.pairs(obs[some], action[some], apart=True))
            weights.append(np.full(len(some), weight * len(obs)))
            obs, reward, ends = self._step(model, obs, action, rng)
            returns[running] += weight * reward
            obs, running = obs[~ends], running[~ends]
            if not len(running):
                break
        chances = np.concatenate(weights)
        checked = rng.choice(np.concatenate(visits), VISITS, p=chances / chances.sum())
        return returns, float(self._coverage.covers(checked).mean())

    def _replay(self, member: _Member, rng: np.random.Generator) -> float:
        """The error in the reward per step, when unseen actions are replayed from an unseen state.

        All members share the faults of their kind of model, which their spread cannot show.
        """
        steps = self._log.steps
        if not len(member.unseen):
            return math.inf
        rows = rng.choice(member.unseen, REPLAYS)
        obs, errors = steps.obs[rows], []
        for _ in range(REPLAYED):
            obs, reward, _ = self._step(member.model, obs, steps.action[rows], rng)
            errors.append(reward - steps.reward[rows])
            goes_on = ~steps.ended[rows]
            obs, rows = obs[goes_on], rows[goes_on] + 1
            if not len(rows):
                break
        return float(np.concatenate(errors).mean())

    def _hidden_share(self, member: _Member, rng: np.random.Generator) -> float:
        """The most that a line through the step before explains of one outcome's variance."""
        inputs, outcomes, known, *_ = self._examples
        rows = rng.permutation(member.unseen)[:CHECKED_ROWS]
        rows = rows[~self._log.steps.ended[rows - 1] & known[rows, 0]]
        before = np.column_stack([outcomes[rows - 1], inputs[rows - 1], np.ones(len(rows))])
        if len(rows) < 20 * before.shape[1]:
            return 0.0
        missed = outcomes[rows] - member.model.mean(inputs[rows])
        return float((before @ np.linalg.lstsq(before, missed)[0]).var(0).max())
