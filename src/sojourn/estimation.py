"""What recorded episodes say: where a policy goes, how far apart two are, and its values."""

from sojourn.recipes.judging.functions import values
from sojourn.recipes.visits import Visits, jensen_shannon, visitation, wasserstein

__all__ = ["Visits", "jensen_shannon", "values", "visitation", "wasserstein"]
