"""Changing a task's physics: what `--dynamics` does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from gymnasium.vector import SyncVectorEnv

from sojourn.core.errors import InputError, unknown
from sojourn.core.settings import number

SCALED = ("gravity", "density", "joint_friction", "contact_friction", "motor")
BODY, DELAY, MOST_DELAY = "mass.", "delay", 1000


@dataclass(frozen=True)
class Dynamics:
    factors: Mapping[str, float]
    delay: int = 0
    """Steps between choosing an action and its taking effect."""

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "Dynamics":
        if not isinstance(given or {}, Mapping):
            raise InputError(f"dynamics must be a dict like {{'gravity': 0.5}}, not {given!r}.")
        factors = {}
        for key, value in (given or {}).items():
            name = key if key.startswith(BODY) else key.replace("-", "_")
            if name not in (*SCALED, DELAY) and not name.startswith(BODY):
                raise unknown("part of the dynamics", key, (*SCALED, f"{BODY}BODY", DELAY))
            massive = name == "density" or name.startswith(BODY)
            factors[name] = number(key, value, float, 1e-3 if massive else 0, 1e3)
        return cls(factors, number(DELAY, factors.pop(DELAY, 0), int, 0, MOST_DELAY))

    def described(self) -> dict[str, float]:
        return {**self.factors, **({DELAY: self.delay} if self.delay else {})}

    def apply(self, env: Any) -> Any:
        """Scale the compiled model of a new environment, in place."""
        if not self.factors:
            return env
        inner = getattr(env, "unwrapped", env)
        for each in inner.envs if isinstance(inner, SyncVectorEnv) else [inner]:
            model = getattr(getattr(each, "unwrapped", None), "model", None)
            if not isinstance(model, mujoco.MjModel):
                raise InputError(
                    "--dynamics scales a MuJoCo model, and this environment has none. "
                    "Only `delay` works without one; pass other changes through --env-kwargs."
                )
            for name, factor in self.factors.items():
                arrays = _arrays(model, name)
                if not any(array.any() for array in arrays):
                    raise InputError(f"This model has no {name}, so scaling it would do nothing.")
                for array in arrays:
                    array *= factor
            # The solver's softness, and the masses of subtrees, derive from what was changed.
            mujoco.mj_setConst(model, mujoco.MjData(model))
        return env


def _arrays(model: Any, name: str) -> list[np.ndarray]:
    """Views of what the compiled model really reads. It has no densities, for one."""
    if name.startswith(BODY):
        bodies = [model.body(index).name for index in range(1, model.nbody)]
        if (body := name.removeprefix(BODY)) not in bodies:
            raise unknown("body", body, filter(None, bodies))
        return [model.body(body).mass, model.body(body).inertia]
    touches = (model.geom_contype.any() and model.geom_conaffinity.any()) or model.npair
    return {
        "gravity": [model.opt.gravity],
        "density": [model.body_mass, model.body_inertia],
        "joint_friction": [model.dof_damping, model.dof_frictionloss],
        "contact_friction": [model.geom_friction, model.pair_friction] if touches else [],
        "motor": [
            model.actuator_gainprm[:, :3],
            model.actuator_biasprm[:, :3],
            model.actuator_forcerange,
        ],
    }[name]
