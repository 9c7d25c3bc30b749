"""Using a grounded simulator outside Sojourn's own training."""

from sojourn.estimators.grounding import Grounding
from sojourn.recipes.grounding.wrapper import Grounded

__all__ = ["Grounded", "Grounding"]
