"""Changing a task's physics: what `--dynamics` does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import SyncVectorEnv

from sojourn.core.errors import InputError, unknown
from sojourn.core.settings import number
from sojourn.simulators.model_parameters import (
    PARTS,
    Parameter,
    fix_muscle_forces,
    labels,
    parameters,
)

SCALED = ("gravity", "density", "joint_friction", "contact_friction", "motor")
DELAY, MOST_DELAY, MOST_FACTOR = "delay", 1000, 1e3
LEAST_FACTOR = 1e-9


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

    @property
    def changes_model(self) -> bool:
        return bool(self.factors) or self.spread != 1

    def apply(self, env: Any) -> Any:
        """Scale the compiled model of a new environment, in place. Reset what this returns."""
        if not self.changes_model:
            return env
        if isinstance(inner := getattr(env, "unwrapped", env), SyncVectorEnv):
            inner.envs = [_Scaled(member, self) for member in inner.envs]
            return env
        return _Scaled(env, self)


class _Scaled(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the change in place across resets.

    With a spread, it draws each body's mass, the two frictions and the motors' strength each time.
    """

    def __init__(self, env: Any, dynamics: Dynamics) -> None:
        self._dynamics, self._rng, self._has_stepped = dynamics, np.random.default_rng(), False
        self._drawn = WeakKeyDictionary[Any, dict[str, float]]()
        """For each model that has been scaled, its further factors."""
        self._adopt(_model_needed(env))
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 2])  # apart from the task's own
        self._draw()
        before = self._values()
        start = self.env.reset(seed=seed, options=options)
        if (model := _model_needed(self.env)) is self._model:
            self._check_unchanged(before)
        else:
            self._adopt(model)
            self._draw()
        return start

    def step(self, action: Any) -> Any:
        if self._has_stepped:
            return self.env.step(action)
        before, result, self._has_stepped = self._values(), self.env.step(action), True
        self._check_unchanged(before)
        return result

    def _adopt(self, model: Any) -> None:
        self._model, factors = model, self._dynamics.factors
        if model not in self._drawn:
            scale(model, factors)
            varied = []
            if self._dynamics.spread != 1:
                wholes = [name for name in SCALED[2:] if can_scale(model, name)]
                varied = parts_of(model, "mass") + wholes
            self._drawn[model] = dict.fromkeys(varied, 1.0)
        self._views = {name: [each.values for each in parameters(model, name)] for name in factors}

    def _draw(self) -> None:
        if last := self._drawn[self._model]:
            drawn = {name: self._dynamics.spread ** self._rng.uniform(-1, 1) for name in last}
            scale(self._model, {name: drawn[name] / last[name] for name in last})
            self._drawn[self._model] = drawn

    def _values(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(views, axis=None) for name, views in self._views.items()}

    def _check_unchanged(self, before: Mapping[str, np.ndarray]) -> None:
        for name, values in self._values().items():
            if not np.array_equal(values, before[name]):
                raise InputError(
                    f"The environment sets its model's {name} itself, which undoes what --dynamics "
                    "or a grounding did to it. Make the change in its code, or by --env-kwargs."
                )


def model_of(env: Any) -> Any:
    """An environment's MuJoCo model, or None."""
    model = getattr(getattr(env, "unwrapped", None), "model", None)
    return model if isinstance(model, mujoco.MjModel) else None


def check_own_models(envs: Iterable[Any]) -> None:
    """A model that several environments share would be scaled once for each."""
    models: list[Any] = []
    for env in envs:
        inner = getattr(env, "unwrapped", env)
        models += map(_model_needed, inner.envs if isinstance(inner, SyncVectorEnv) else [env])
    if len(set(models)) < len(models):
        raise InputError(
            "Copies of this environment share one MuJoCo model, so it cannot be scaled. "
            "Give each its own, with `copy.copy(model)`."
        )


def _model_needed(env: Any) -> Any:
    if (model := model_of(env)) is None:
        raise InputError(
            "--dynamics, like a grounding by fit or randomize, scales a MuJoCo model, and this "
            "environment has none in this process. Only `delay` works without one; pass other "
            "changes through --env-kwargs."
        )
    return model


def scale(model: Any, factors: Mapping[str, float]) -> Any:
    """In place."""
    found = {name: parameters(model, name) for name in factors}
    for name in factors:
        if not _any(found[name]):
            raise InputError(f"This model has no {name}, so scaling it would do nothing.")
    fix_muscle_forces(model)
    for name, factor in factors.items():
        # A DC motor has no zero: its resistance would be infinite.
        divides = any(each.inverse for each in found[name])
        factor = max(factor, LEAST_FACTOR) if divides else factor
        for values, inverse in found[name]:
            values *= 1 / factor if inverse else factor
    # The solver's softness, and the masses of subtrees, derive from what was changed.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def can_scale(model: Any, name: str) -> bool:
    try:
        return _any(parameters(model, name))
    except InputError:
        return False


def _any(found: Iterable[Parameter]) -> bool:
    return any(each.values.any() for each in found)


def parts_of(model: Any, kind: str) -> list[str]:
    """Those whose `kind`, of `PARTS`, can be scaled, as `--dynamics` names them."""
    names = (f"{kind}.{label}" for label in labels(model, kind))
    return [name for name in names if can_scale(model, name)]


def totals(model: Any) -> dict[str, float]:
    """Sums that tell one model from another. Saved groundings hold them, so they stay the same."""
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
    }
    return {name: float(sum(abs(each).sum() for each in arrays[name])) for name in SCALED}
