"""The base class of offline RL methods."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from sojourn.algorithms.offline.problem import OfflineProblem
from sojourn.core import Capabilities, InputError, discount, setting
from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.samplers import Sampler
from sojourn.evaluation.ope.model_based import ModelBasedSettings
from sojourn.learners import LearnerState, UpdateContext
from sojourn.learners.base import BaseLearner, cosine_decay
from sojourn.learners.critics import Critics, critic_first_schedule
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.networks import Actor, PolicySpec
from sojourn.training.loop import Stage, run_stage
from sojourn.training.result import ResultFields
from sojourn.training.round import TrainingState
from sojourn.training.run import Run

UPDATES_PER_ROUND = 50
"""Gradient updates in one compiled call."""
MIN_BACKUPS_PER_EPISODE = 12
"""`with_limited_n_step` limits `n_step` to the mean episode length over this."""

State = TypeVar("State")
Updated: TypeAlias = tuple[State, Metrics]
"""The result of one gradient update: the new state, and scalar metrics by name."""


@dataclass(frozen=True)
class OfflineLearner(BaseLearner):
    """The base class of offline RL methods: optional pretraining, then updates on logged batches.

    A subclass is a frozen dataclass whose `setting` fields become `--settings` keys. For TD3's
    critics with a new actor loss, subclass `OfflineTD3`. Otherwise two methods are required:

    `create(spec, rng)` returns the initial state, a pytree such as a NamedTuple of `TrainState`s.
        Networks take `spec.features` inputs, and `spec.actor(...)` builds the policy's.
    `learn(state, batch, context)` makes one gradient update, and returns the new state and a dict
        of scalar metrics. It is compiled by JAX, so it must be pure. `batch.steps` holds windows
        of consecutive steps, `[n_step, batch, ...]`, which `n_step(batch.steps, self.gamma)` turns
        into a `Backup`. Draw random numbers from `context.key`, and multiply the actor's learning
        rate by `context.lr_scale`.

    The data that `learn` is given:

        obs, next_obs  `[..., spec.features]`: standardised, or an encoder's features if the
                       policy has images or memory
        action         `[..., action]` in [-1, 1]; for discrete actions, an integer index
        reward         divided by E[r²] / E|r|, so that a typical one has size 1; never shifted

    The optional hooks:

    `inner_actor(state)` returns the `Actor` that is saved. By default it is `state.actor.model`.
    `supports` lists what the method can handle. Add "discrete" if `learn` allows such actions.
    `encoder_losses` names the metrics whose sum trains the encoder: by default "critic_loss".
    `pretraining_share` is the fraction of the budget for which `context.pretraining` is True.
    `sampler(problem)` returns the source of the batches.
    `check(problem)` raises `InputError`, before the run starts, if the inputs are unsuitable.
    `solve(run, problem)` is the whole of training. By default it saves the last policy.
    """

    gamma: float = discount(0.99)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=100)
    hidden: tuple[int, ...] = setting((128, 128), "Widths of the hidden layers.", least=1)
    layer_norm: bool = setting(True, "Use RMS normalisation in the critics.")
    tau: float = setting(0.05, "Polyak averaging rate of the target networks.", most=1)

    updates: int = setting(40_000, "Gradient updates, if no budget is given.", least=1)
    batch_size: int = setting(128, "Transitions in each update.", least=1)
    verdict: ModelBasedSettings = ModelBasedSettings()
    """The settings of the off-policy evaluation that ends the run."""

    job: ClassVar[str] = "offline"
    needs: ClassVar[Capabilities] = ()
    supports: ClassVar[Capabilities] = ("continuous", "images", "memory", "init")

    encoder_losses: ClassVar[tuple[str, ...]] = ("critic_loss",)

    def check(self, problem: OfflineProblem) -> None:
        if problem.spec.cloning_only:
            raise InputError(
                "The policy given to --init has action chunks or a head that can only be cloned. "
                "Leave out --init, or use `sojourn imitate`."
            )

    @property
    def window(self) -> int:
        return self.n_step

    def create_critics(self, spec: PolicySpec, rng: np.random.Generator, count: int = 2) -> Critics:
        """They are not normalised, since the rewards are, and penalties are in the same units."""
        return Critics.create(spec, rng, self.hidden, self.layer_norm, count)

    def lr_scale(self, age: Array) -> Array:
        return critic_first_schedule(age)

    def proximal_weight(self, context: UpdateContext) -> Array:
        """It never decays, since no new data corrects the critics. Only SAC's update reads it."""
        return 1.0

    @property
    def pretraining_share(self) -> float:
        """The fraction of the budget that `pretrain` takes."""
        return 0.0

    def with_limited_n_step(self, problem: OfflineProblem) -> Self:
        """A long n-step return would evaluate the behaviour policy, not its best actions."""
        most = max(int(problem.log.recording.lengths.mean()) // MIN_BACKUPS_PER_EPISODE, 1)
        return replace(self, n_step=min(self.n_step, most))

    def sampler(self, problem: OfflineProblem, steps: Step | None = None) -> Sampler:
        """Uniform batches of `problem.steps`, or of `steps`, which is a changed copy of them."""
        return self.sampler_of_rows(problem.spec, steps or problem.steps, problem.log.usable)

    def sampler_of_rows(self, spec: PolicySpec, steps: Step, rows: np.ndarray) -> Sampler:
        """Batches of windows that start at these `rows`, which are in order and may repeat."""
        buffer = ReplayBuffer.from_steps(steps, rows)
        return self.replay_sampler(buffer, spec, UPDATES_PER_ROUND, self.batch_size, self.window)

    def initial_state(self, run: Run, problem: OfflineProblem, **fields: Any) -> TrainingState:
        """The state from `create`, with `fields` replaced, and the observations' statistics."""
        state = TrainingState(problem.obs_stats, self.init(problem.spec, run.rng))
        return replace_in_state(state, **fields) if fields else state

    def pretrain(
        self, run: Run, sampler: Sampler, state: TrainingState, *, saves_policy: bool = False
    ) -> TrainingState:
        """Run the first stage, in which `learn` is called with `context.pretraining` set."""
        if not (share := self.pretraining_share):
            return state
        learner = _Pretraining(self)
        stage = Stage("warm up", learner, sampler, share=share, selects_policy=saves_policy)
        return run_stage(run, stage, state)

    def solve(self, run: Run, problem: OfflineProblem) -> ResultFields | None:
        """Train and save a policy. Any `checks` that it returns replace those of the verdict."""
        sampler = self.sampler(problem)
        state = self.pretrain(run, sampler, self.initial_state(run, problem))
        run_stage(run, Stage("learn", self, sampler), state)
        return None

    def train(self, state: LearnerState, batch: Batch, context: UpdateContext) -> Updated[Any]:
        lr_scale = context.lr_scale * cosine_decay(context.progress)
        return super().train(state, batch, context._replace(lr_scale=lr_scale))


def replace_in_state(state: TrainingState, **fields: Any) -> TrainingState:
    """`state`, with some fields replaced in the NamedTuple that the learner's `create` made."""
    core = state.learner.inner._replace(**fields)
    return state._replace(learner=state.learner._replace(inner=core))


@dataclass(frozen=True)
class _Pretraining:
    """Wraps a learner, to set `context.pretraining` in each of its updates."""

    learner: OfflineLearner

    def actor(self, state: LearnerState) -> Actor:
        return self.learner.actor(state)

    def update(self, state: LearnerState, batch: Batch, context: UpdateContext) -> Updated[Any]:
        return self.learner.update(state, batch, context._replace(pretraining=True))
