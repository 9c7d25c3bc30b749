"""Working with rewards outside Sojourn's own training: a wrapper, shaping, and a distance."""

from sojourn.estimators.reward import Reward
from sojourn.recipes.rewards.distance import epic, shaped
from sojourn.recipes.rewards.wrapper import WithReward

__all__ = ["Reward", "WithReward", "epic", "shaped"]
