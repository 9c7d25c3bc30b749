"""`improve`, the default offline method, with its checkpoint selection; and offline `bc`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sojourn.algorithms.imitation.bc import BehaviourCloning
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.algorithms.offline.constrained_improvement import ConstrainedImprovement
from sojourn.algorithms.offline.evaluator import UNVERIFIABLE
from sojourn.algorithms.offline.learner import replace_in_state
from sojourn.algorithms.offline.problem import OfflineProblem
from sojourn.core import discount, register, setting
from sojourn.data.episode_weights import episode_weights
from sojourn.evaluation.ope.estimate import ValueEstimate
from sojourn.evaluation.ope.model_based import ModelBasedSettings
from sojourn.evaluation.ope.validation import NOT_EXCITED
from sojourn.networks import Policy
from sojourn.training.loop import Stage, run_stage
from sojourn.training.result import ResultFields
from sojourn.training.round import policy_of
from sojourn.training.run import Run

CLONE, ANCHOR, GIVEN = "the clone", "the clone of the better steps", "the policy that was given"
"""Candidates' names in notes and metrics: the plain clone, the weighted one, and `--init`'s."""
RADII = (0.25, 0.5, 1.0, 2.0)
"""Each further candidate's step from the anchor, in standard deviations of the logged actions."""
CLONING_SHARE = 0.12
"""The most of a time budget that the plain clone takes."""
ANCHOR_L2 = 0.6
"""The L2 penalty on the anchor's parameters, before it is divided by the number of logged steps."""
MIN_SELECTION_COVERAGE = 0.8
"""The fraction of a candidate's visitation that the log must cover for its estimate to count."""
PESSIMISM = 0.5
"""The fraction of its added lower margin that is subtracted from a candidate's estimate."""
SIMILAR_RETURNS_WEIGHT = 0.6
"""If the mean episode weight is above this, the episodes' returns count as similar."""


@register("offline", "bc")
@dataclass(frozen=True)
class OfflineBC:
    """Behaviour cloning; the baseline for the other offline methods.

    It is `imitate --method bc`, which fits pi(a | s) to the logged actions and ignores the rewards,
    followed by an off-policy evaluation.

    Source: as `imitate`'s `bc`.

    Departures: as `imitate`'s `bc`.
    """

    cloning: BehaviourCloning = BehaviourCloning()
    gamma: float = discount(0.99)
    verdict: ModelBasedSettings = ModelBasedSettings()

    updates: ClassVar[None] = None

    def check(self, problem: OfflineProblem) -> None:
        """Any policy can be cloned."""

    def solve(self, run: Run, problem: OfflineProblem) -> ResultFields | None:
        self.cloning.solve(run, ImitationProblem(problem.log.demos, None, problem.spec))
        # Cloning uses no dynamics model, so failed validation does not mean that it failed.
        return {"checks": (UNVERIFIABLE,)} if problem.evaluator.validation_failure else None


@register("offline", "improve")
@dataclass(frozen=True)
class Improve(ConstrainedImprovement):
    """Improves on a clone as far as the log supports.

    It trains candidates that deviate more and more from the behaviour policy: a plain clone; the
    anchor, which is a clone weighted by episode returns and IQL's advantages; and then

        pi(s) = anchor(s) + radius std(s) (normalised ∇ₐQ),   radius = 0.25, 0.5, 1, 2

    where std(s) is the standard deviation of the logged actions. Checkpoint selection is by
    off-policy evaluation, with no simulator. Each candidate is rolled out in a dynamics ensemble,
    or evaluated from counts if the log is tabular. Of those with at least 80% coverage, the one
    with the best pessimistic estimate is saved. From the anchor on, training stops at the first
    candidate with less coverage. If no candidate has enough, or the models fail validation, a
    clone is saved, since it takes no action that the log lacks. A policy given to `--init` is a
    candidate too, and is the one that is saved if validation fails.

    Source: Sojourn's own.

    Departures: none known.
    """

    elitism: float = setting(6.0, "Inverse temperature of the anchor's return weights.", most=50)
    cloning: BehaviourCloning = BehaviourCloning(epochs=3)

    def solve(self, run: Run, problem: OfflineProblem) -> ResultFields | None:
        recording, evaluator = problem.log.recording, problem.evaluator
        weights = episode_weights(recording, problem.steps.obs, self.elitism)
        similar_returns = weights.mean() > SIMILAR_RETURNS_WEIGHT and not recording.non_consecutive
        fallback = CLONE if similar_returns else ANCHOR
        candidates = self._train_candidates(run, problem, weights)
        if evaluator.validation_failure:
            # The critics have the same inputs as the models, so their gradients are unreliable too.
            safest = fallback if problem.spec.start is None else GIVEN
            run.save_policy(next(policy for name, policy in candidates if name == safest))
            run.note(f"Kept {safest}, since the log cannot tell one policy from another.")
            # Cloning the better episodes needs no model, so it may have improved on the log anyway.
            if safest == ANCHOR and evaluator.validation_failure != NOT_EXCITED:
                return {"checks": (UNVERIFIABLE,)}
            return None
        evaluator.prepare_selection()
        estimates: dict[str, ValueEstimate | None] = {}
        for name, policy in candidates:
            estimates[name] = evaluator.estimate_value(name, policy)
            scores = selection_scores(estimates, fallback)
            best = max(scores, key=scores.__getitem__) if scores else fallback
            if best == name or len(estimates) == 1:
                run.save_policy(policy)
            if ANCHOR in estimates and not _is_covered(estimates[name]):
                break  # larger radii would move still further from the data
        why = "has the best off-policy estimate" if scores else "is safest, as the log covers none"
        run.note(f"Kept {best}, which {why}.")
        return None

    def _train_candidates(
        self, run: Run, problem: OfflineProblem, weights: np.ndarray
    ) -> Iterator[tuple[str, Policy]]:
        """Each candidate's name and policy. A candidate is only trained when it is asked for."""
        yield CLONE, self._clone(run, problem)
        if problem.spec.start is not None:
            yield GIVEN, problem.spec.start

        learner = self.with_limited_n_step(problem)
        sampler = learner.sampler(problem, problem.steps._replace(weight=weights))
        state = self.initial_state(run, problem, l2_weight=np.float32(ANCHOR_L2 / len(weights)))
        state = learner.pretrain(run, sampler, state)
        yield ANCHOR, policy_of(self, state)
        for index, radius in enumerate(RADII):
            if not run.has_time(problem.evaluator.seconds):
                return
            share = 1 / (len(RADII) - index)
            stage = Stage("depart", learner, sampler, share=share, selects_policy=False)
            state = run_stage(run, stage, replace_in_state(state, radius=np.float32(radius)))
            yield f"the policy {radius:g} deviations from the log", policy_of(self, state)

    def _clone(self, run: Run, problem: OfflineProblem) -> Policy:
        cloning = self.cloning
        if (updates := run.budget.cap_updates(cloning.updates)) < cloning.updates:
            cloning = replace(cloning, updates=updates, epochs=0)
        known, held_out = cloning.split(run, problem.log.demos)
        given = problem.spec, problem.obs_stats, known.steps, held_out
        return cloning.clone(run, *given, budgeted=False, share=CLONING_SHARE)


def selection_scores(
    estimates: Mapping[str, ValueEstimate | None], fallback: str
) -> dict[str, float]:
    """Checkpoint selection: a score for each eligible candidate, of which the highest is saved.

    A candidate is eligible if the log covers it. One that steps away from the anchor scores

        estimate - PESSIMISM (its interval's lower margin - the anchor's)

    The others score their plain estimate. A policy whose episodes last longer has a wider interval
    for that reason alone, so penalising the clones would favour one that fails early.
    """
    eligible = {name: each for name, each in estimates.items() if each and _is_covered(each)}
    anchor = estimates.get(ANCHOR)
    if eligible and anchor and fallback == ANCHOR:
        eligible[ANCHOR] = anchor  # slightly lower coverage is no reason to prefer a poor clone
    scores = {name: each.estimate for name, each in eligible.items()}
    if anchor is not None:
        for name in eligible.keys() - {CLONE, GIVEN}:
            scores[name] -= PESSIMISM * (eligible[name].below - anchor.below)
    return scores


def _is_covered(estimate: ValueEstimate | None) -> bool:
    return estimate is not None and estimate.coverage >= MIN_SELECTION_COVERAGE
