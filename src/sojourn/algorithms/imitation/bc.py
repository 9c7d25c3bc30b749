"""Behaviour cloning (BC) with early stopping, and adversarial behaviour cloning (ABC)."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sojourn.algorithms.imitation.matching import prepare_matching, thinned, with_relative_features
from sojourn.algorithms.imitation.problem import ImitationProblem
from sojourn.core import InputError, register, setting
from sojourn.data.demonstrations import Demonstrations, chunk_actions
from sojourn.data.replay_buffer import ReplayBuffer
from sojourn.data.samplers import Sampler
from sojourn.estimators.objectives import logistic_loss, non_saturating_loss, paired_scores
from sojourn.learners import UpdateContext
from sojourn.learners.base import SEQUENCES
from sojourn.learners.cloning import Cloning
from sojourn.maths.moments import RunningMeanStd
from sojourn.mdp import Array, Batch, Metrics, Step
from sojourn.networks import MLP, Actor, Policy, PolicySpec, TrainState
from sojourn.training.early_stopping import EarlyStopping
from sojourn.training.loop import Stage, run_stage
from sojourn.training.round import TrainingState, policy_of, round_chunks, train_round
from sojourn.training.run import Run

UPDATES_PER_ROUND = 100
ENCODER_COST = 4
"""With images or recurrence an update is far slower, so the planned number is divided by this."""
MIN_EPISODES_TO_VALIDATE = 5
"""With fewer, every episode is worth more for training than for validation."""


@register("imitate", "bc", needs=("actions",))
@dataclass(frozen=True)
class BehaviourCloning(Cloning):
    """Behaviour cloning: supervised learning of the recorded actions.

        min over pi of  E_expert[L(pi(s), a)] + weight_penalty ‖W‖²

    L is the Huber loss for continuous actions and the cross-entropy for discrete ones. A multimodal
    head has its own loss. Training stops early, by L on held-out episodes. No simulator is needed:
    one that is given is used to scale the observations and to evaluate the clone, never to train.

    Source: the standard supervised baseline.

    Departures: the Huber loss on continuous actions; relative features as extra inputs; steps in
    which little moves are thinned.
    """

    def check(self, problem: ImitationProblem) -> None:
        """Any demonstrations with actions will do."""

    def solve(self, run: Run, problem: ImitationProblem) -> None:
        training_set, held_out = self.split(run, problem.demos)
        if problem.task is None:
            spec, observations = scaled_to(problem.spec, training_set)
            spec = with_relative_features(spec, training_set.subsample(), observations)
        else:
            matching = prepare_matching(run, problem, training_set)
            spec, observations = matching.spec, matching.obs_stats
        steps = thinned(training_set.steps, spec, observations)
        self.clone(run, spec, observations, steps, held_out, budgeted=True)

    def split(self, run: Run, demos: Demonstrations) -> tuple[Demonstrations, Step | None]:
        """A training set, and the steps of a validation set if there is one, in whole episodes."""
        if not self.holdout:
            return demos, None
        if demos.episodes < MIN_EPISODES_TO_VALIDATE:
            run.note(f"With fewer than {MIN_EPISODES_TO_VALIDATE} episodes, none is held out.")
            return demos, None
        count = max(round(self.holdout * demos.episodes), 1)
        held_out = run.rng.permutation(demos.episodes) < count
        run.note(f"{count:,} of {demos.episodes:,} episodes are held out, for early stopping.")
        return demos.select_episodes(~held_out), demos.select_episodes(held_out).steps

    def clone(
        self,
        run: Run,
        spec: PolicySpec,
        observations: RunningMeanStd,
        steps: Step,
        held_out: Step | None = None,
        *,
        budgeted: bool,
        share: float = 1.0,
        penalty_factor: float | None = None,
    ) -> Policy:
        """Run the stage `clone` on `steps`, with early stopping on `held_out` if that is given.

        If it is `budgeted`, its updates count towards `--steps`, which then sets its length. It
        takes at most `share` of the remaining budget.
        """
        rows, size = len(steps.obs), self.batch_size
        if rows < size:
            run.note(f"A batch of {size} exceeds the {rows} steps at hand, so some repeat.")
        cost = ENCODER_COST if spec.recurrent or spec.spaces.observations.pixels else 1
        rows_per_update = SEQUENCES * self.span if spec.recurrent else size
        length = max(self.updates // cost, self.epochs * rows // rows_per_update, 1)
        patience = min(length, self.updates) // 4
        if budgeted and run.budget.steps_left < np.inf:
            length = int(run.budget.steps_left)

        def sampler(steps: Step) -> Sampler:
            buffer = ReplayBuffer.from_steps(chunk_actions(steps, spec.chunk))
            return self.replay_sampler(buffer, spec, min(UPDATES_PER_ROUND // cost, length), size)

        stage = Stage("clone", self, sampler(steps), length=length, budgeted=budgeted, share=share)
        start = self.with_action_scaling(self.init(spec, run.rng), steps.action)
        if penalty_factor is not None:
            inner = start.inner._replace(penalty_factor=np.float32(penalty_factor))
            start = start._replace(inner=inner)
        state = TrainingState(observations, start)
        if held_out is not None:
            # A new sampler for each validation, so that a recurrent one starts from the same place.
            def loss(state: TrainingState) -> float:
                return self._validation_loss(state, sampler(held_out))

            stopping = EarlyStopping(loss, patience, spec.recurrent, initial_error=loss(state))
            stage = replace(stage, early_stopping=stopping)
        return policy_of(self, run_stage(run, stage, state))

    def _validation_loss(self, state: TrainingState, sampler: Sampler) -> float:
        """The mean loss over a training round at progress 1, where the learning rate is zero.

        This reuses the compiled training program, so validation needs no compilation of its own.
        """
        carries = jax.tree.map(np.zeros_like, state.learner.carries)
        state = state._replace(learner=state.learner._replace(carries=carries))
        losses = []
        for batches, keys in round_chunks(sampler, state, np.random.default_rng(0)):
            state, metrics = train_round(self, False, state, batches, keys, np.float32(1))
            losses.append(metrics["cloning_loss"])
        return float(np.mean(losses))


def scaled_to(spec: PolicySpec, demos: Demonstrations) -> tuple[PolicySpec, RunningMeanStd]:
    """`spec` with example steps, and the observation statistics, from demonstrations alone."""
    observations = spec.observation_stats(RunningMeanStd.of(demos.steps.obs))
    scaler = observations.scaler(demos.spaces.observations.pixels)
    return replace(spec, example_steps=demos.subsample().map_obs(scaler)), observations


class ABCState(NamedTuple):
    actor: TrainState[Actor]
    action_scaling: Array | None
    discriminator: TrainState[MLP]
    relative_features: None = None
    penalty_factor: Array | None = None
    """All but the discriminator are as in `CloningState`."""


@register("imitate", "abc", needs=("actions",), unsupported=("discrete",))
@dataclass(frozen=True)
class AdversarialCloning(BehaviourCloning):
    """Adversarial behaviour cloning: finds a mode of the actions.

        max over pi of  E_expert[log D(s, pi(s))]

    The discriminator D(s, a) separates the demonstrated actions from negative examples at the same
    states. Where the demonstrations are multimodal, the policy therefore goes to one mode, and not
    to their mean as in `bc`. It needs no simulator.

    Source: Hudson et al. 2022.

    Departures: the negative examples are the policy's own actions plus Gaussian noise; the
    demonstrated actions get noise that decays to zero, so that D has a gradient between the modes.
    """

    learning_rate: float = setting(3e-3, "Adam's initial learning rate; it decays to 0.")
    holdout: float = setting(0.0, "Share of the episodes held out for early stopping.", most=0.5)
    noise: float = setting(0.6, "Std of the negative actions around the policy's.", least=1e-8)
    blur: float = setting(0.3, "Initial std of noise on demonstrated actions; it decays to 0.")

    ignores: ClassVar = ("input_penalty",)
    encoder_lr_scale: ClassVar = 1.0

    def check(self, problem: ImitationProblem) -> None:
        if problem.spec.head != "gaussian":
            raise InputError("abc is for the gaussian head. The others are multimodal, so use bc.")

    def create(self, spec: PolicySpec, rng: np.random.Generator) -> ABCState:
        sizes = spec.features + spec.chunk * spec.spaces.actions.size, *self.hidden, 1
        discriminator = MLP.create(rng, sizes, hidden_gain=2**0.5, output_gain=0.1)
        cloning = super().create(replace(spec, relative_features=None), rng)
        return ABCState(cloning.actor, cloning.action_scaling, TrainState.start(discriminator))

    def learn(
        self, state: ABCState, batch: Batch, context: UpdateContext
    ) -> tuple[ABCState, Metrics]:
        obs, demonstrated = self.examples(state, batch)
        blur, noise = jax.random.normal(context.key, (2, *demonstrated.shape))
        rate = self.rate(context)
        positive = demonstrated + self.blur * (1 - context.progress) ** 2 * blur
        negative = jax.lax.stop_gradient(state.actor.model(obs).mode()) + self.noise * noise

        def inputs(action: Array) -> Array:
            return jnp.concatenate([obs, 2 * action], axis=-1)

        def discriminator_loss(network: MLP) -> tuple[Array, Metrics]:
            loss = logistic_loss(*paired_scores(network, inputs(negative), inputs(positive)))
            return loss, {"cloning_loss": loss}

        discriminator, metrics = state.discriminator.apply_gradients(discriminator_loss, rate)

        def generator_loss(actor: Actor) -> tuple[Array, None]:
            loss = non_saturating_loss(discriminator.model(inputs(actor(obs).mode()))).mean()
            return loss + 0.1 * self.weight_loss(state, actor), None

        actor, _ = state.actor.apply_gradients(generator_loss, rate * context.lr_scale)
        return state._replace(actor=actor, discriminator=discriminator), metrics
