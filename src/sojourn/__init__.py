"""Sojourn turns recorded behaviour into policies by matching visitation distributions."""

import os

from sojourn.api.datasets import convert, inspect
from sojourn.api.deployment import Export, export, load_policy, load_reward
from sojourn.api.evaluation import Evaluation, evaluate, record
from sojourn.api.methods import MethodInfo, methods
from sojourn.api.reports import Report, report, sweep
from sojourn.api.training import (
    coordinate,
    demo,
    ground,
    imitate,
    offline,
    reach,
    resume,
    reward,
    train,
)
from sojourn.api.transfer import transfer
from sojourn.core import Check, Estimate, InputError, TrainingError
from sojourn.core.results import Inspection
from sojourn.experiments.result import Sweep, Transfer
from sojourn.training.result import Result

__version__ = "0.5.0.dev0"

# ONNX Runtime and Ray send telemetry by default. They read these variables on import, which is
# always after this line, and child processes inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0")

__all__ = [
    "Check",
    "Estimate",
    "Evaluation",
    "Export",
    "InputError",
    "Inspection",
    "MethodInfo",
    "Report",
    "Result",
    "Sweep",
    "TrainingError",
    "Transfer",
    "convert",
    "coordinate",
    "demo",
    "evaluate",
    "export",
    "ground",
    "imitate",
    "inspect",
    "load_policy",
    "load_reward",
    "methods",
    "offline",
    "reach",
    "record",
    "report",
    "resume",
    "reward",
    "sweep",
    "train",
    "transfer",
]
