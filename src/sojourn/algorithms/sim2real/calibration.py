"""System identification (`fit`), and the default grounding method (`calibrate`), which uses it."""

from dataclasses import dataclass, replace

from sojourn.algorithms.sim2real.action_transformers import GARAT, MAX_OFFSET
from sojourn.algorithms.sim2real.context import GroundingContext
from sojourn.algorithms.sim2real.method import GroundingMethod
from sojourn.algorithms.sim2real.problem import GroundingProblem
from sojourn.core import InputError, register, setting
from sojourn.estimators.features import state_action
from sojourn.estimators.grounding import ActionTransformer, Grounding
from sojourn.estimators.regression import MLPRegressor
from sojourn.estimators.system_id.identification import Identification, Parameter
from sojourn.maths.moments import RunningMeanStd
from sojourn.simulators.dynamics import DELAY, Dynamics

FIT_SHARE = 0.6
"""The share of the remaining seconds that system identification may take."""
SOLVED_STEPS = 4000
"""The most logged steps whose inverse dynamics `ActionCorrection` solves."""
MIN_IMPROVEMENT = 0.05
"""The relative fall in the held-out error for which `Calibrate` keeps a change."""


@register("ground", "fit", needs=("data",), unsupported=("discrete", "images"))
@dataclass(frozen=True)
class Fit(Identification, GroundingMethod):
    """System identification of a MuJoCo model and its delay.

    It fits factors θ on masses, frictions, motors and gravity, and an action delay d:

        min over θ, d of Σ_t L(simulator_θ(s_t, a_(t-d)) - s_(t+1))

    L is a robust squared error. Only the changes for which there is evidence are kept, and each
    parameter gets a 95% interval. Prefer it wherever the observations hold the model's positions
    and velocities, and the actions are its controls.

    Source: Sojourn's own.

    Departures: none known.
    """

    def check(self, problem: GroundingProblem) -> None:
        if problem.physics is None:
            raise InputError(
                "fit replays the log in a MuJoCo model, so the observations must hold its "
                "positions and velocities, and the actions must be its controls. "
                f"{problem.task.name}'s do not. Leave out --method, or use garat."
            )

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        """It ignores `start`, since a transformer there compensated for the old physics."""
        run, physics = context.run, context.problem.physics
        assert physics is not None
        reserved_seconds = (1 - FIT_SHARE) * run.seconds_to_learn

        def spend(steps: int) -> bool:
            run.budget.spent_steps += steps
            run.display.show("fit", None, [f"{run.budget.spent_steps:,} steps"])
            return run.budget.steps_left > 0 and run.seconds_to_learn >= reserved_seconds

        log = context.training_steps(Grounding(start.spaces))
        fitted, within_budget = run.once(lambda: [self.estimate(physics, log, spend), spend(0)])
        if not within_budget:
            run.note("The budget cut the fit short, so its estimates and intervals may be off.")
        parameters = {name: Parameter(*each) for name, each in fitted.items()}
        context.parameters = {name: each._asdict() for name, each in parameters.items()}
        changes = {}
        for name, (estimate, low, high, _) in parameters.items():
            unchanged, unit = (0, "steps") if name == DELAY else (1, "times the simulator's")
            if estimate != unchanged:
                changes[name] = estimate
                run.note(f"{name}: {estimate:.4g} {unit} (95% interval {low:.4g} to {high:.4g}).")
        if undetermined := [name for name, each in parameters.items() if not each.determined]:
            run.note(f"The log does not determine: {', '.join(undetermined)}.")
        return Grounding(start.spaces, Dynamics.of(changes))


@dataclass(frozen=True)
class ActionCorrection(GroundingMethod):
    """An action transformer by regression: min over g of E_log[‖g(s, a) - a*‖²].

    a* is the action with which the simulator comes closest to the logged s', from `ActionSolver`.
    """

    curve: MLPRegressor = MLPRegressor(weight_penalty=0.05)
    """The regression of the offset a* - a."""

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        steps, solved, *_ = context.solve_actions(start, SOLVED_STEPS, budgeted=True)
        inputs = state_action(steps.obs, steps.action, context.spaces.actions)
        scaler = RunningMeanStd.of(inputs).scaler()
        network = context.regress(self.curve, scaler(inputs), (solved - steps.action) / MAX_OFFSET)
        return replace(start, transformer=ActionTransformer(scaler, network, MAX_OFFSET), noise=0.0)


@register("ground", "calibrate", needs=("data",), unsupported=("images",))
@dataclass(frozen=True)
class Calibrate(GroundingMethod):
    """System identification, then a correction of the actions.

    It greedily lowers the multi-step prediction error E on held-out episodes. It runs `fit` where
    that applies. If a gap remains, it trains an action transformer: by regression on the solved
    inverse dynamics of logged steps, or by `garat` for discrete or unbounded actions. Each change
    is kept only if

        E(after) < 0.95 E(before)

    Source: Sojourn's own.

    Departures: none known.
    """

    fit: Fit = Fit()
    correction: ActionCorrection = ActionCorrection()
    garat: GARAT = GARAT()

    physics: bool = setting(True, "Run system identification, which changes the model's physics.")

    def ground(self, context: GroundingContext, start: Grounding) -> Grounding:
        best, best_error = start, context.held_out_error(start)

        def attempt(name: str, method: GroundingMethod) -> None:
            nonlocal best, best_error
            candidate = method.ground(context, best)
            error = context.held_out_error(candidate)
            if kept := error < (1 - MIN_IMPROVEMENT) * best_error:
                best, best_error = candidate, error
            verdict = "kept" if kept else "left out"
            context.run.note(f"With {name} the held-out error is {error:.3g}, so it is {verdict}.")

        if self.physics and context.problem.physics is not None:
            attempt("fit", self.fit)
        if context.shows_gap(best_error):
            if context.problem.has_bounded_actions:
                attempt("correction", self.correction)
            else:
                attempt("garat", self.garat)
        return best
