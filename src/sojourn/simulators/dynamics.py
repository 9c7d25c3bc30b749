"""Changing a task's physics: what `--dynamics` does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import SyncVectorEnv

from sojourn.core.errors import InputError, unknown
from sojourn.core.settings import number

SCALED = ("gravity", "density", "joint_friction", "contact_friction", "motor")
PARTS = {"mass": "body", "joint_friction": "joint", "motor": "actuator"}
"""What can be scaled for one part alone, as in `mass.torso`. A part with no name has a number."""
DELAY, MOST_DELAY, MOST_FACTOR = "delay", 1000, 1e3


@dataclass(frozen=True)
class Dynamics:
    factors: Mapping[str, float] = field(default_factory=dict)
    delay: int = 0
    """Steps between choosing an action and its taking effect."""
    spread: float = 1.0
    """Each episode draws further factors, up to this many times larger or smaller."""

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "Dynamics":
        if not isinstance(given or {}, Mapping):
            raise InputError(f"dynamics must be a dict like {{'gravity': 0.5}}, not {given!r}.")
        factors = {}
        for key, value in (given or {}).items():
            kind, dot, part = key.partition(".")
            kind = kind.replace("-", "_")
            if kind not in (PARTS if dot else (*SCALED, DELAY)):
                parts = (f"{kind}.{noun.upper()}" for kind, noun in PARTS.items())
                raise unknown("part of the dynamics", key, (*SCALED, *parts, DELAY))
            least = 1 / MOST_FACTOR if kind in ("density", "mass") else 0
            factors[kind + dot + part] = number(key, value, float, least, MOST_FACTOR)
        return cls(factors, number(DELAY, factors.pop(DELAY, 0), int, 0, MOST_DELAY))

    def described(self) -> dict[str, float]:
        return {**self.factors, **({DELAY: self.delay} if self.delay else {})}

    def then(self, other: "Dynamics") -> "Dynamics":
        """Both changes at once."""
        both = {name: self.factors.get(name, 1) * each for name, each in other.factors.items()}
        return Dynamics(
            {**self.factors, **both}, self.delay + other.delay, self.spread * other.spread
        )

    def apply(self, env: Any) -> Any:
        """Scale the compiled model of a new environment, in place."""
        if self.factors:
            inner = getattr(env, "unwrapped", env)
            for each in inner.envs if isinstance(inner, SyncVectorEnv) else [inner]:
                scale(_model_needed(each), self.factors)
        return env if self.spread == 1 else Randomized(env, self.spread)


class Randomized(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Draws each body's mass, the two frictions and the motors' strength for every episode."""

    def __init__(self, env: Any, spread: float) -> None:
        self._model, self._spread, self._rng = _model_needed(env), spread, np.random.default_rng()
        super().__init__(env)
        wholes = [name for name in SCALED[2:] if totals(self._model)[name]]
        self._drawn = dict.fromkeys(parts_of(self._model, "mass") + wholes, 1.0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 2])  # apart from the task's own
        drawn = {name: self._spread ** self._rng.uniform(-1, 1) for name in self._drawn}
        scale(self._model, {name: drawn[name] / last for name, last in self._drawn.items()})
        self._drawn = drawn
        return self.env.reset(seed=seed, options=options)


def model_of(env: Any) -> Any:
    """An environment's MuJoCo model, or None."""
    model = getattr(getattr(env, "unwrapped", None), "model", None)
    return model if isinstance(model, mujoco.MjModel) else None


def _model_needed(env: Any) -> Any:
    if (model := model_of(env)) is None:
        raise InputError(
            "--dynamics, like a grounding by fit or randomize, scales a MuJoCo model, and this "
            "environment has none. Only `delay` works without one; pass other changes through "
            "--env-kwargs."
        )
    return model


def scale(model: Any, factors: Mapping[str, float]) -> Any:
    """In place."""
    for name, factor in factors.items():
        arrays = _arrays(model, name)
        if not any(array.any() for array in arrays):
            raise InputError(f"This model has no {name}, so scaling it would do nothing.")
        for array in arrays:
            array *= factor
    # The solver's softness, and the masses of subtrees, derive from what was changed.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def totals(model: Any) -> dict[str, float]:
    """How much there is of each thing that can be scaled. They tell one model from another."""
    return {name: _total(model, name) for name in SCALED}


def parts_of(model: Any, kind: str) -> list[str]:
    """Those that have some of a `kind` of `PARTS`, as `--dynamics` names them."""
    names = (f"{kind}.{label}" for label in _labels(model, kind))
    return [name for name in names if _total(model, name)]


def _total(model: Any, name: str) -> float:
    return float(sum(abs(array).sum() for array in _arrays(model, name)))


def _labels(model: Any, kind: str) -> dict[str, int]:
    count = {"mass": model.nbody, "joint_friction": model.njnt, "motor": model.nu}[kind]
    part = getattr(model, PARTS[kind])
    return {part(index).name or str(index): index for index in range(kind == "mass", count)}


def _arrays(model: Any, name: str) -> list[np.ndarray]:
    """Views of what the compiled model really reads. It has no densities, for one."""
    (kind, dot, label), rows = name.partition("."), slice(None)
    if dot:
        if label not in (labels := _labels(model, kind)):
            raise unknown(PARTS[kind], label, labels)
        owners = model.dof_jntid if kind == "joint_friction" else np.arange(labels[label] + 1)
        rows = slice(*np.searchsorted(owners, [labels[label], labels[label] + 1]))
    touches = (model.geom_contype.any() and model.geom_conaffinity.any()) or model.npair
    arrays = {
        "gravity": [model.opt.gravity],
        "density": [model.body_mass, model.body_inertia],
        "joint_friction": [model.dof_damping, model.dof_frictionloss],
        "contact_friction": [model.geom_friction, model.pair_friction] if touches else [],
        "motor": [
            model.actuator_gainprm[:, :3],
            model.actuator_biasprm[:, :3],
            model.actuator_forcerange,
        ],
    }["density" if kind == "mass" else kind]
    return [array[rows] for array in arrays]
