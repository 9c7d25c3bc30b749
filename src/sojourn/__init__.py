"""Sojourn turns recorded behaviour into policies by matching visitation distributions."""

from sojourn.core.errors import InputError, TrainingError
from sojourn.recipes.catalogue import MethodInfo, methods
from sojourn.recipes.evaluation import Evaluation, evaluate, load_policy, record
from sojourn.recipes.jobs import demo, imitate, train
from sojourn.training.result import Result

__version__ = "0.1.0"

__all__ = [
    "Evaluation",
    "InputError",
    "MethodInfo",
    "Result",
    "TrainingError",
    "demo",
    "evaluate",
    "imitate",
    "load_policy",
    "methods",
    "record",
    "train",
]
