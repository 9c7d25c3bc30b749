"""Model-free off-policy evaluation: TD(0) with importance weights, PSEC, FQE and DualDICE."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from sojourn.core import InputError, register, setting
from sojourn.core.settings import prefixed, preset
from sojourn.estimators.behaviour import BehaviourFit, BehaviourModel, on_policy_weights
from sojourn.estimators.dualdice import DualDICERatio
from sojourn.estimators.fitted_values import Backups, FittedValueEvaluation, lstd
from sojourn.evaluation.ope.dataset import OfflineDataset
from sojourn.evaluation.ope.estimate import Baseline, ValueEstimate, t_margin
from sojourn.evaluation.ope.model_based import ModelBasedSettings
from sojourn.evaluation.ope.target_policy import TargetPolicy
from sojourn.maths.distributions import Gaussian
from sojourn.mdp import Array

Function = Callable[[np.ndarray], np.ndarray]

MAX_IMPORTANCE_WEIGHT = 100.0
KERNEL_BANDWIDTH = 0.3
"""The width of the Gaussian that replaces a deterministic action, as a share of `action_std`."""
VALIDATION_FRACTION = 0.15
"""The fraction of the episodes that PSEC holds out, for early stopping of the behaviour model."""
OFF_POLICY_EVIDENCE = np.log(1000)
"""The log likelihood ratio, of the behaviour model to the target policy on held-out steps, above
which a batch is off-policy. By Markov's inequality, an on-policy batch seldom gets that high."""
PAPER_VALUES = prefixed("values", hidden=(512,), layer_norm=False)
PAPER_BEHAVIOUR = {"prior_steps": 0} | prefixed(
    "behaviour", hidden=(16, 16, 16), learning_rate=0.025, weight_penalty=0.02, refit=False
)


class OPEProblem(NamedTuple):
    log: OfflineDataset
    target: TargetPolicy
    """The policy to evaluate."""
    behaviour: TargetPolicy | None
    """The policy that recorded the log, if the user gave it."""
    rng: np.random.Generator


def importance_weights(
    log: OfflineDataset, target: TargetPolicy, log_mu: np.ndarray, action_std: np.ndarray | None
) -> np.ndarray:
    """Importance weights (importance sampling ratios) for off-policy evaluation, one per step:

        rho = min(pi(a | s) / mu(a | s), 100)

    pi is the `target` policy, mu is the behaviour policy, and `log_mu` holds log mu(a | s) for each
    logged step. A mean over logged actions that is weighted by rho estimates the mean over pi's
    actions, provided that mu can take every action that pi takes. The weights are for single steps,
    not products over a trajectory: TD's bootstrapping corrects the later steps. Clipping them
    limits their variance, at the price of some bias.

    A target with no `log_prob` is taken to be deterministic. For discrete actions, where
    `action_std` is None, pi(a | s) is then 1 or 0. A continuous action has no density, so it is
    replaced by a Gaussian around it, with `KERNEL_BANDWIDTH` times `action_std` as its std.
    """
    obs, action = log.steps.obs, log.steps.action
    if (log_pi := target.log_prob(log, obs, action)) is None:
        chosen = target.actions(log, obs)
        if action_std is None:
            log_pi = np.where(chosen == action, 0, -np.inf)
        else:
            log_pi = Gaussian(chosen, np.log(KERNEL_BANDWIDTH * action_std + 1e-6)).log_prob(action)
    return np.exp(np.minimum(log_pi - log_mu, np.log(MAX_IMPORTANCE_WEIGHT)))


@dataclass(frozen=True)
class ModelFreeOPE:
    """The base of the model-free estimators, which are bootstrapped over the log's episodes."""

    model: ModelBasedSettings = ModelBasedSettings()
    """A dynamics ensemble is fitted too, for validation, coverage and part of the interval."""
    members: int = setting(3, "Estimates, each from a bootstrap resample.", least=2, most=100)

    @property
    def ignores_horizon(self) -> bool:
        return False

    def estimates(self, problem: OPEProblem, baseline: Baseline) -> np.ndarray:
        """`[members]`: the target policy's return, estimated from each resample."""
        raise NotImplementedError

    def revise(self, base: ValueEstimate, problem: OPEProblem, baseline: Baseline) -> ValueEstimate:
        """This estimator's mean, with an interval that spans its own and the model-based `base`."""
        estimates = self.estimates(problem, baseline)
        worst, best = (baseline.value_scale[-1] * reward for reward in baseline.reward_range)
        diverged = abs(estimates.mean() - (worst + best) / 2) > 2 * max(best - worst, abs(worst))
        if diverged and not base.failure:
            base = base._replace(failure="the estimator diverged, so try another --method")
        return base.recentred(float(estimates.mean()), t_margin(estimates))


@register("evaluate", "td", needs=("behaviour",), unsupported=("memory",))
@dataclass(frozen=True)
class TD(ModelFreeOPE):
    """Batch TD(0), with importance weights from --behaviour.

    Off-policy evaluation by importance sampling of each step. With pi the target policy and mu the
    behaviour policy, it finds the V for which

        E[rho (r + gamma V(s') - V(s)) ∇V(s)] = 0,   rho = pi(a | s) / mu(a | s)

    The estimate is the mean of V over the log's initial states.

    Source: Pavse et al. 2020.

    Departures: weights are clipped at 100, except on a tabular log; a deterministic policy is
    smoothed by a Gaussian; V is a small network, trained on minibatches with a target network,
    not on the full batch to convergence; the time left is an input.
    """

    form: str = setting(
        "neural", "The value function's form.", choices=("neural", "linear", "least-squares")
    )
    values: FittedValueEvaluation = FittedValueEvaluation()
    preset: str = preset()

    presets: ClassVar = {"paper": PAPER_VALUES}
    weights_target_only: ClassVar[bool] = False
    """Whether the importance weight multiplies the TD target, and not the whole TD error."""

    @property
    def ignores_horizon(self) -> bool:
        return self.form == "least-squares"

    def weights(self, problem: OPEProblem, rows: np.ndarray) -> np.ndarray:
        """The importance weight of every logged step, for fitting to `rows`. On-policy it is 1."""
        log, target, behaviour, _ = problem
        obs, action = log.steps.obs, log.steps.action
        if behaviour is None:
            return np.ones(len(obs))
        if (log_mu := behaviour.log_prob(log, obs, action)) is None or np.isinf(log_mu).any():
            raise InputError(
                "td needs the behaviour's log_prob(observations, actions), finite at every logged "
                "step. psec-td needs no behaviour."
            )
        action_std = None if log.spaces.discrete else action.std(0)
        return importance_weights(log, target, log_mu, action_std)

    def backups(
        self, log: OfflineDataset, gamma: float, weights: Array, features: Function | None = None
    ) -> Backups:
        """Every step's weighted backup. By default the `features` are standardised observations."""
        inputs = features or log.scaler
        backups = _backups(log, inputs(log.steps.obs), inputs(log.steps.next_obs), gamma)
        if self.weights_target_only:
            return backups._replace(target_weight=np.asarray(weights, np.float32))
        return backups._replace(weight=np.asarray(weights, np.float32))

    def fit_values(
        self, backups: Backups, value_scale: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> Function:
        """V(features), fitted to `rows`. For `value_scale`, see `ValueNetwork`."""
        if self.form == "least-squares":
            coefficients = lstd(Backups(*(field[rows] for field in backups)))
            return lambda features: features @ coefficients[:-1] + coefficients[-1]
        solver = replace(self.values, hidden=()) if self.form == "linear" else self.values
        network = solver.fit(backups, value_scale, rows, rng)
        return lambda features: network(np.asarray(features, np.float32))

    def estimates(self, problem: OPEProblem, baseline: Baseline) -> np.ndarray:
        log, _, _, rng = problem
        estimates = []
        for _ in range(self.members):
            rows = log.resample(rng)
            backups = self.backups(log, baseline.gamma, self.weights(problem, rows))
            values = self.fit_values(backups, log.reward_scale * baseline.value_scale, rows, rng)
            estimates.append(values(log.scaler(log.steps.obs[baseline.starts])).mean())
        return np.array(estimates)


@register("evaluate", "psec-td", unsupported=("memory",))
@dataclass(frozen=True)
class PSEC(TD):
    """Batch TD(0), with the behaviour policy estimated.

    Policy sampling error correction (PSEC) is `td` with the importance weights

        rho = pi(a | s) / mu_hat(a | s)

    where mu_hat is the maximum-likelihood policy of the batch. Even where the true behaviour policy
    is known, this also corrects for actions that were sampled too often or too seldom by chance.

    Source: Pavse et al. 2020.

    Departures: unless held-out episodes show that the batch is off-policy, mu_hat is pi with a
    small fitted correction; held-out episodes only choose how long to train mu_hat, which is then
    refitted to the whole batch; `preset=paper` undoes both, and has the authors' networks for
    CartPole; mu_hat is validated every 100 minibatches, not each epoch; otherwise as `td`.
    """

    behaviour: BehaviourModel = BehaviourModel()
    prior_steps: int = setting(600, "Strength of the prior that a batch is on-policy; 0 is none.")

    presets: ClassVar = {"paper": PAPER_VALUES | PAPER_BEHAVIOUR}

    def weights(self, problem: OPEProblem, rows: np.ndarray) -> np.ndarray:
        """They correct the sampling error of `rows`, so mu_hat is fitted to those alone."""
        log, target, _, rng = problem
        obs, action = log.scaler(log.steps.obs), log.steps.action
        group = np.unique(log.groups[rows], return_inverse=True)[1]
        count = group.max() + 1
        held_out = (rng.permutation(count) < min(VALIDATION_FRACTION * count, count - 1))[group]
        fit = self.behaviour.fit(log.spaces, obs[rows], action[rows], held_out, rng)
        if self.prior_steps and _may_be_on_policy(problem, rows, fit):
            mean = target.mean_actions(log, log.steps.obs[rows])
            residuals = log.spaces.actions.features(action[rows]) - mean
            weights = np.ones(len(obs))
            weights[rows] = on_policy_weights(obs[rows], residuals, self.prior_steps)
            return weights.clip(0, MAX_IMPORTANCE_WEIGHT)
        mu_hat = fit.policy
        action_std = None if log.spaces.discrete else np.exp(np.asarray(mu_hat.log_std))
        return importance_weights(log, target, mu_hat(obs).log_prob(action), action_std)


def _may_be_on_policy(problem: OPEProblem, rows: np.ndarray, fit: BehaviourFit) -> bool:
    """Whether the target policy explains the held-out actions nearly as well as `fit` does."""
    log, target, _, _ = problem
    log_pi = target.log_prob(log, log.steps.obs[rows], log.steps.action[rows])
    if log_pi is None or np.isinf(log_pi).any() or not len(fit.validation):
        return False
    return fit.log_likelihood - log_pi[fit.validation].sum() < OFF_POLICY_EVIDENCE


@register("evaluate", "psec-td-estimate", unsupported=("memory",))
@dataclass(frozen=True)
class PSECEstimate(PSEC):
    """PSEC with importance weights on the TD target alone.

    The TD error is rho (r + gamma V(s')) - V(s). With networks it is less stable than `psec-td`.

    Source: Pavse et al. 2020.

    Departures: as `psec-td`.
    """

    weights_target_only: ClassVar[bool] = True


@register("evaluate", "fqe", unsupported=("memory",))
@dataclass(frozen=True)
class FQE(ModelFreeOPE):
    """Fitted Q evaluation.

    It needs neither the behaviour policy nor importance weights. With a target network Q', it
    minimises

        E[(Q(s, a) - r - gamma Q'(s', pi(s')))²]

    The estimate is the mean of Q(s, pi(s)) over the log's initial states.

    Source: Le et al. 2019.

    Departures: the time left is an input.
    """

    values: FittedValueEvaluation = FittedValueEvaluation()

    def estimates(self, problem: OPEProblem, baseline: Baseline) -> np.ndarray:
        log, _, _, rng = problem
        backups, starts = _q_backups(problem, baseline)
        scale = log.reward_scale * baseline.value_scale
        resamples = (log.resample(rng) for _ in range(self.members))
        fits = (self.values.fit(backups, scale, rows, rng) for rows in resamples)
        return np.array([values(starts).mean() for values in fits])


@register("evaluate", "dualdice", unsupported=("memory",))
@dataclass(frozen=True)
class DualDICE(ModelFreeOPE):
    """Weights the logged rewards by visitation ratios.

    Marginalised importance sampling: a minimax problem gives the ratio w(s, a) of the policy's
    discounted visitation to the log's, with no need for the behaviour policy. The estimate is

        E[w r] / E[w (1 - gamma (1 - terminated))]

    It ignores the horizon, so gamma must be below 1.

    Source: Nachum et al. 2019.

    Departures: the estimate is self-normalised; the objective is quadratic, where the authors'
    code uses the power 1.5; both functions are linear in random features, and are solved for
    exactly; w may be negative.
    """

    ratio: DualDICERatio = DualDICERatio()

    @property
    def ignores_horizon(self) -> bool:
        return True

    def estimates(self, problem: OPEProblem, baseline: Baseline) -> np.ndarray:
        log, _, _, rng = problem
        backups, starts = _q_backups(problem, baseline)
        estimates = []
        for _ in range(self.members):
            rows, counts = np.unique(log.resample(rng), return_counts=True)
            sample = Backups(*(field[rows] for field in backups))._replace(weight=counts)
            w = counts * self.ratio.ratios(sample, starts, rng)
            # Over one episode, the discounted sum of 1 - discount is 1. That fixes w's scale.
            estimates.append(w @ sample.reward / (w @ (1 - sample.discount)))
        return np.array(estimates)


def _backups(log: OfflineDataset, features: Array, next_features: Array, gamma: float) -> Backups:
    """The unweighted backup of every logged step."""
    ones = np.ones(len(features))
    fields = features, next_features, log.steps.reward, gamma * ~log.steps.terminated, ones, ones
    return Backups(*(np.asarray(field, np.float32) for field in fields))


def _q_backups(problem: OPEProblem, baseline: Baseline) -> tuple[Backups, np.ndarray]:
    """The backups from (s, a) to (s', pi(s')), and the features of (s0, pi(s0))."""
    log, target, _, _ = problem
    states = log.steps.next_obs, log.steps.obs[baseline.starts]
    next_pairs, starts = (log.pairs(obs, target.actions(log, obs)) for obs in states)
    pairs = log.pairs(log.steps.obs, log.steps.action)
    return _backups(log, pairs, next_pairs, baseline.gamma), starts
