"""The ant of Fu et al. 2018, whole or with two legs disabled."""

from typing import Any

import mujoco
import numpy as np

from sojourn.tasks.built import BuiltEnv

GEAR, WEAK_GEAR, JITTER, FALLEN = 30, 1, 0.1, 0.2
DISABLED = {"back_leg": 3, "right_back_leg": 4}
"""The model's names for those legs, and the number of each one's joints."""


class Ant(BuiltEnv):
    """Gymnasium's model with weaker motors, paid for its speed along x."""

    def __init__(self, disabled: bool = False, **rendering: Any) -> None:
        self._disabled = DISABLED if disabled else {}
        super().__init__("ant.xml", 5, **rendering)

    def edit(self, spec: Any) -> None:
        # With motors this weak, Euler's method is stable at a quarter of Runge-Kutta's cost.
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
        for motor in spec.actuators:
            weak = int(motor.target[-1]) in self._disabled.values()
            motor.gear[0] = WEAK_GEAR if weak else GEAR
        for leg in map(spec.body, self._disabled):
            for geom in leg.find_all("geom"):
                geom.fromto = geom.fromto / 2
            for body in leg.find_all("body"):
                body.pos = body.pos / 2

    def observe(self) -> np.ndarray:
        return np.concatenate([self.data.qpos[2:], self.data.qvel])

    def advance(self, action: np.ndarray) -> tuple[float, dict[str, Any]]:
        qpos, before = self.data.qpos, self.data.qpos[0]
        self.do_simulation(action, self.frame_skip)
        contacts = self.data.cfrc_ext.ravel().clip(-1, 1)
        cost = 0.01 * action @ action + 5e-4 * contacts @ contacts + (qpos[2] < FALLEN)
        return float((qpos[0] - before) / self.dt - cost), {}

    def reset_model(self) -> np.ndarray:
        qpos = self.init_qpos + self.np_random.uniform(-JITTER, JITTER, self.model.nq)
        self.set_state(qpos, self.init_qvel + JITTER * self.np_random.normal(size=self.model.nv))
        return self.observe()
