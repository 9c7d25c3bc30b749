"""Inferring the actions of state-only demonstrations, with a simulator that can only be stepped."""

from typing import NamedTuple

from sojourn.algorithms.imitation.matching import MatchingContext
from sojourn.estimators.inverse_dynamics import InverseModel, InverseState
from sojourn.mdp import Step
from sojourn.training.environments import collect_exploration_steps
from sojourn.training.run import Run

BUDGET_SHARE = 0.2
"""The most of the remaining steps, and of the remaining seconds, that the model's fit may take."""
MIN_STEPS, MIN_SECONDS = 500, 2.0


class Inferred(NamedTuple):
    steps: Step
    """The demonstrations, with the model's actions."""
    model: InverseState


def infer_actions(
    run: Run, matching: MatchingContext, inverse: InverseModel, max_steps: int
) -> Inferred | None:
    """Fit an inverse dynamics model to random actions, and label the demonstrations with it.

    That suffices where an action has much the same effect everywhere, as in most processes. None is
    returned for a small budget, and for images, from which so few steps teach too little.
    """
    task, scaler = matching.task, matching.obs_stats.scaler()
    count = int(min(max_steps, BUDGET_SHARE * run.budget.steps_left))
    is_affordable = count >= MIN_STEPS and run.has_time(MIN_SECONDS)
    if task.spaces.observations.pixels or not is_affordable:
        return None
    start = inverse.init(matching.feature_spec, run.rng)

    def fit() -> InverseState:
        steps = collect_exploration_steps(run, task, count).map_obs(scaler)
        run.note(f"Actions are inferred by a model that is fitted to {len(steps.obs):,} steps.")
        return inverse.pretrain(start, steps, run.rng, BUDGET_SHARE * run.seconds_to_learn)

    model = run.once_pytree(start, fit)
    action = inverse.label(model, matching.target.map_obs(scaler)).action
    if not task.spaces.discrete:
        action = action.clip(-1, 1)
    return Inferred(matching.target._replace(action=action), model)
