"""Checks of whether a finished run succeeded, mostly against a constant policy as the baseline.

They read the task's reward and success flag. They run after training has ended and the policy is
saved, so they never influence either.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from sojourn.core import Check
from sojourn.data.demonstrations import Demonstrations
from sojourn.data.recording import End, Recording
from sojourn.evaluation.plots import actions_in_logged_states
from sojourn.maths.moments import RunningMeanStd
from sojourn.mdp import Spaces
from sojourn.networks import Policy, PolicySpec, read_policy
from sojourn.networks.actor import MULTIMODAL
from sojourn.simulators.rollouts import Episode, success_rate
from sojourn.simulators.timing import OutOfTimeError
from sojourn.training.early_stopping import FAR_DISTANCE
from sojourn.training.evaluator import MAX_BATCHES
from sojourn.training.folder import read_metrics
from sojourn.training.result import Result
from sojourn.training.run import Run

MIN_SUCCESS_RATE, SOLVED_RATE = 0.5, 0.9
"""The success rate that passes, and the one from which a run need not improve on `--init`."""
MIN_SCORE, EXPERT_SCORE = 0.5, 0.8
"""The normalised return that passes, and the one from which the success flag cannot fail a run.
The constant policy scores 0, and the demonstrations 1."""
MIN_R2, GOOD_R2 = 0.05, 0.25
"""A clone fails below the first R² of its actions, and passes from the second. Between them there
is no verdict, since the rest of the variance may be the log's own noise."""
MIN_LENGTH_RATIO, MAX_DISTANCE_RATIO = 0.5, 0.75
"""Limits on an imitator's episode length over the data's, and its distance over the baseline's."""
RETURN_TOLERANCE = 0.05
"""The share of the gap between the log's return and the baseline's that a policy may lose."""
BASELINE = "a policy that does nothing"
NO_TIME = Check(
    "episodes in the task",
    None,
    "No time was left to compare the policy with anything. Score it with `sojourn evaluate`.",
)


class SampleMean(NamedTuple):
    value: float
    stderr: float

    @classmethod
    def of(cls, samples: Sequence[float] | np.ndarray) -> Self:
        count = len(samples)
        stderr = float(np.std(samples, ddof=1)) / math.sqrt(count) if count > 1 else 0.0
        return cls(float(np.mean(samples)), stderr)

    def exceeds(self, other: "SampleMean", margin: float = 0.0) -> bool:
        """By more than two standard errors of the difference, and by more than `margin`."""
        return self.value - other.value > max(2 * math.hypot(self.stderr, other.stderr), margin)


def constant_policy(spaces: Spaces, demos: Demonstrations | None = None) -> Policy:
    """The baseline, which always takes the data's mean action, or its most frequent discrete one.

    Without data it takes the middle of the bounds, or the first discrete action.
    """
    size = spaces.observations.size
    actor = PolicySpec(spaces).actor(np.random.default_rng(0), (), "tanh")
    bias = np.zeros(spaces.actions.size)
    if demos is not None and demos.steps.action is not None:
        bias = spaces.actions.features(demos.steps.action).mean(0)
    weight = np.zeros((size, len(bias)), np.float32)
    network = replace(actor.network, weights=(weight,), biases=(bias.astype(np.float32),))
    stats = RunningMeanStd(np.zeros(size, np.float32), np.ones(size, np.float32), np.float32(1))
    return Policy(stats.scaler((), spaces.observations.mask_slice), replace(actor, network=network))


def check_success(run: Run, result: Result) -> Iterator[Check]:
    """The success rate, if the task defines success."""
    if (rate := result.success_rate) is None and run.episodes:
        rate = success_rate(run.episodes)
    if rate is not None:
        finding = f"The policy succeeds in {rate:.0%} of its episodes."
        yield Check("the task's success flag", rate >= MIN_SUCCESS_RATE, finding)


def check_reaching(run: Run, result: Result) -> Iterator[Check]:
    """A goal task always defines success, so a missing rate means that time ran out."""
    yield from list(check_success(run, result)) or [NO_TIME]


def check_training(spaces: Spaces, run: Run, result: Result, *, learned: bool) -> Iterator[Check]:
    """The return, against the baseline's and against that of the policy given to `--init`.

    If the reward is `learned`, the return is that reward's, and the task's success is not checked.
    """
    if not learned:
        yield from check_success(run, result)
    if run.evaluator is None or not (baseline := _baseline_episodes(run, spaces, None)):
        yield NO_TIME
        return
    returns = np.array([-run.evaluator.loss([episode]) for episode in run.episodes])
    baseline_returns = np.array([-run.evaluator.loss([episode]) for episode in baseline])
    finding = f"It earns {returns.mean():.5g}, and {BASELINE} earns {baseline_returns.mean():.5g}."
    # A paired comparison: both start from the same states.
    advantage = SampleMean.of(returns - baseline_returns)
    yield Check(BASELINE, advantage.exceeds(SampleMean(0, 0)), finding)
    rows = [row for row in read_metrics(run.folder.path) if "kept" in row]  # the evaluations
    if rows and rows[0]["stage"] == "start" and (result.success_rate or 0) < SOLVED_RATE:
        improved = any(row["kept"] for row in rows[1:])
        finding = "It improves on" if improved else "Nothing was better than"
        yield Check("the starting policy", improved, f"{finding} the policy given to --init.")


def check_imitation(
    recording: Recording, demos: Demonstrations, run: Run, result: Result
) -> Iterator[Check]:
    """The normalised return and the success rate, or without either, the visitation distance.

    Without a simulator it checks the policy's actions in the logged states.
    """
    if run.evaluator is None:
        yield from _check_actions(demos, run)
        return
    success = list(check_success(run, result))
    if not (baseline := _baseline_episodes(run, demos.spaces, demos)):
        yield from success or [NO_TIME]
        return
    returns = _comparable_returns(recording, run.episodes, baseline)
    if returns and returns.data.exceeds(returns.baseline):
        own, expert, floor = (mean.value for mean in returns)
        score = (own - floor) / (expert - floor)
        others = f"the demonstrations earn {expert:.5g} and {BASELINE} {floor:.5g}"
        finding = f"It earns {own:.5g}, where {others}."
        yield Check("the demonstrations' return", score >= MIN_SCORE, finding)
        if score < EXPERT_SCORE:
            yield from success
        elif success and not success[0].passed and returns.data.exceeds(returns.policy):
            finding = f"{success[0].finding} The demonstrations may seldom succeed either."
            yield Check(success[0].name, None, finding)
    elif success:
        yield from success
    elif run.evaluator.name == "distance":
        yield _check_distance(recording, run, baseline)


def check_improvement(
    recording: Recording, episodes: Sequence[Episode], baseline: Sequence[Episode]
) -> Iterator[Check]:
    """An offline policy must beat the baseline or the log, and not be clearly below the log."""
    if returns := _comparable_returns(recording, episodes, baseline):
        own, logged, floor = returns
        worse = logged.exceeds(own, RETURN_TOLERANCE * abs(logged.value - floor.value))
        learned = own.exceeds(floor) or own.exceeds(logged)
        others = f"the log earns {logged.value:.5g} and {BASELINE} {floor.value:.5g}"
        finding = f"In the simulator it earns {own.value:.5g}, where {others}."
        yield Check("the log's return", learned and not worse, finding)


class _Returns(NamedTuple):
    policy: SampleMean
    data: SampleMean
    baseline: SampleMean


def _comparable_returns(
    recording: Recording, episodes: Sequence[Episode], baseline: Sequence[Episode]
) -> _Returns | None:
    """Mean returns over one horizon: the shorter of the data's time limit and the simulator's."""
    if recording.rewards is None or recording.non_consecutive:
        return None
    terminal, lengths = recording.ends == End.TERMINAL, recording.lengths
    limits = [len(steps.reward) for steps, _ in (*episodes, *baseline) if steps.truncated[-1]]
    if (truncated_lengths := lengths[recording.complete & ~terminal]).size:
        limits.append(int(np.quantile(truncated_lengths, 0.5, method="lower")))
    horizon = min(limits, default=len(recording))
    usable = (recording.starts_episode & (lengths >= horizon)) | (recording.complete & terminal)
    if terminal.any() or (usable.sum() > 1 and lengths.max() < 2 * horizon):
        spans = [*zip(recording.first_rows[usable], lengths[usable].clip(max=horizon), strict=True)]
    else:  # a few long runs, which are cut into windows
        spans = [(first, horizon) for first in range(0, len(recording) - horizon + 1, horizon)]
    logged = [recording.rewards[first : first + count].sum(dtype=float) for first, count in spans]
    own, floor = _mean_return(episodes, horizon), _mean_return(baseline, horizon)
    if not logged or not math.isfinite(own.value + floor.value):
        return None
    return _Returns(own, SampleMean.of(logged), floor)


def _mean_return(episodes: Sequence[Episode], horizon: int | None = None) -> SampleMean:
    return SampleMean.of([steps.reward[:horizon].sum() for steps, _ in episodes])


def _baseline_episodes(run: Run, spaces: Spaces, demos: Demonstrations | None) -> list[Episode]:
    """The constant policy's, from the final evaluation's initial states. Empty if time runs out."""
    if run.evaluator is not None and run.episodes:
        policy = constant_policy(spaces, demos)
        with suppress(OutOfTimeError):
            return run.evaluator.run_episodes(policy, MAX_BATCHES, run.budget.deadline)
    return []


def _check_distance(recording: Recording, run: Run, baseline: Sequence[Episode]) -> Check:
    """The distance between two finite samples is never zero, so the baseline's gives it a scale."""
    assert run.evaluator is not None
    name = "the demonstrations' states"
    length = np.mean([len(steps.obs) for steps, _ in run.episodes])
    data_length = recording.totals(recording.lengths).mean()
    terminates = np.mean([steps.terminated[-1] for steps, _ in run.episodes]) > 0.5
    if terminates and length < MIN_LENGTH_RATIO * data_length and not recording.terminated.any():
        finding = f"Its episodes end after {length:,.0f} steps, and theirs last {data_length:,.0f}."
        return Check(name, False, finding)
    distance, baseline_distance = run.evaluator.loss(run.episodes), run.evaluator.loss(baseline)
    own, floor = _mean_return(run.episodes), _mean_return(baseline)
    far = distance > max(FAR_DISTANCE, baseline_distance / 2)
    no_closer = distance > MAX_DISTANCE_RATIO * baseline_distance
    no_better = no_closer and not own.exceeds(floor)
    distances = f"{distance:.3g}, and that of {BASELINE} {baseline_distance:.3g}"
    finding = f"Its distance from the demonstrations is {distances}."
    if no_better and not far and own == floor:
        # Where noise moves the state more than actions do, even the demonstrator is no closer.
        return Check(name, None, f"{finding} The task has no reward that tells the two apart.")
    if no_closer and not (far or no_better or run.evaluator.is_near_floor):
        return Check(name, None, f"{finding} It earns more than that policy, but is little closer.")
    return Check(name, not (far or no_better), finding)


def _check_actions(demos: Demonstrations, run: Run) -> Iterator[Check]:
    """R² = 1 - MSE(policy) / MSE(best constant action), with discrete actions one-hot."""
    policy, actions = read_policy(run.folder.path), demos.spaces.actions
    if policy.actor.head in MULTIMODAL:  # a mode other than the logged one is no error
        return
    predicted, logged = map(actions.features, actions_in_logged_states(policy, demos))
    if demos.spaces.discrete:
        rows, counts = np.unique(logged, axis=0, return_counts=True)
        constant = rows[counts.argmax()]
    else:
        constant = logged.mean(0)
    if (constant_error := np.mean((logged - constant) ** 2)) < 1e-12:
        return
    r2 = max(1 - float(np.mean((logged - predicted) ** 2) / constant_error), 0)
    finding = f"The policy explains {r2:.0%} of the variation in the logged actions."
    if r2 >= GOOD_R2:
        yield Check("the logged actions", True, finding)
        return
    finding += " The rest is noise, or depends on what is not logged or on the past: see --history."
    yield Check("the logged actions", None if r2 >= MIN_R2 else False, finding)
