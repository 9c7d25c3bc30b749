"""The building blocks of methods, and the base classes of new ones. Pass a method as `method=`.

sojourn.imitate(data, env, method=Adversarial(TD3(), Discriminator(view="ss")))
"""

from typing import Any

from sojourn.algorithms.goals.her import HER
from sojourn.algorithms.goals.intrinsic_rewards import IntrinsicReward, L2Reward
from sojourn.algorithms.imitation.adversarial import Adversarial
from sojourn.algorithms.imitation.bc import BehaviourCloning
from sojourn.algorithms.imitation.i2l import I2L
from sojourn.algorithms.imitation.match import Match
from sojourn.algorithms.offline.conservative import CQL
from sojourn.algorithms.offline.iql import IQL
from sojourn.algorithms.offline.learner import OfflineLearner
from sojourn.algorithms.offline.td3_bc import TD3BC, OfflineTD3
from sojourn.algorithms.reward.airl import AIRL
from sojourn.algorithms.reward.preferences import Preferences
from sojourn.core import InputError, setting
from sojourn.core.registry import find
from sojourn.data.hindsight import HindsightSampler
from sojourn.estimators.discriminator import Discriminator, RewardDiscriminator, WassersteinCritic
from sojourn.estimators.features import FeatureSpec
from sojourn.estimators.inverse_dynamics import InverseModel
from sojourn.estimators.objectives import gradient_penalty, interpolated_gradients
from sojourn.learners import PPO, Critics, UpdateContext, q_values
from sojourn.learners.anchored import Anchored
from sojourn.learners.n_step_sac import NStepSAC
from sojourn.learners.sac import SAC
from sojourn.learners.soft_q import SoftQ
from sojourn.learners.td3 import TD3
from sojourn.learners.trpo import TRPO
from sojourn.maths.returns import Backup, n_step
from sojourn.mdp import Batch, Goals, Step
from sojourn.networks import MLP, Actor, PolicySpec, TrainState

__all__ = [
    "AIRL",
    "CQL",
    "HER",
    "I2L",
    "IQL",
    "MLP",
    "PPO",
    "SAC",
    "TD3",
    "TD3BC",
    "TRPO",
    "Actor",
    "Adversarial",
    "Anchored",
    "Backup",
    "Batch",
    "BehaviourCloning",
    "Critics",
    "Discriminator",
    "FeatureSpec",
    "Goals",
    "HindsightSampler",
    "IntrinsicReward",
    "InverseModel",
    "L2Reward",
    "Match",
    "NStepSAC",
    "OfflineLearner",
    "OfflineTD3",
    "PolicySpec",
    "Preferences",
    "RewardDiscriminator",
    "SoftQ",
    "Step",
    "TrainState",
    "UpdateContext",
    "WassersteinCritic",
    "gradient_penalty",
    "interpolated_gradients",
    "method",
    "n_step",
    "q_values",
    "setting",
]


def method(name: str, job: str | None = None) -> Any:
    """A built-in method's object, to change with `dataclasses.replace`.

    `job` is only needed where two jobs have a method of that name, as with `bc` and `airl`.
    """
    found = find(name, job)
    if len(found) > 1:
        jobs = " or ".join(f"job={entry.job!r}" for entry in found)
        raise InputError(f"Several jobs have a method named {name!r}. Pass {jobs}.")
    return found[0].create()
