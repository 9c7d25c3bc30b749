"""Ghost Robotics' Minitaur on PyBullet, after Tan et al. 2018. The model is `pybullet_data`'s."""

from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from sojourn.core.errors import InputError, unknown

TICK, TICKS, SOLVER_ITERATIONS, SETTLING_TICKS = 0.002, 10, 30, 100
VOLTS, OHMS, TORQUE_PER_AMP, STIFFNESS, DAMPING = 16.0, 0.186, 0.0954, 1.0, 0.02
MEASURED_AMPS, MEASURED_TORQUES = np.arange(0, 70, 10), (0, 1, 1.9, 2.45, 3, 3.25, 3.5)
LEGS = ("front_left", "back_left", "front_right", "back_right")
TURNS = np.repeat([-1, 1], 4)
"""The motors on the left are mounted the other way round."""
STANDING, BENT_KNEE, SWEEP = np.pi / 2, -2.1834, 0.5
LOWEST, LEAST_UPRIGHT, ENERGY_COST = 0.13, 0.85, 0.005


class Minitaur(gymnasium.Env[np.ndarray, np.ndarray]):
    """An action sets the eight motors' target angles. It is paid for speed, less the power used.

    `motors` is `linear`, with torque in proportion to current, or `measured`, which saturates.
    """

    action_space = Box(-1, 1, (8,))
    observation_space = Box(-np.inf, np.inf, (27,), np.float64)

    def __init__(self, motors: str = "linear") -> None:
        if motors not in (kinds := ("linear", "measured")):
            raise unknown("motors", motors, kinds)
        try:
            import pybullet
            import pybullet_data
        except ImportError:
            raise InputError("Minitaur needs the bullet extra: pip install '.[bullet]'.") from None
        self._linear, self._bullet = motors == "linear", pybullet
        self._own = {"physicsClientId": pybullet.connect(pybullet.DIRECT)}
        self._build(Path(pybullet_data.getDataPath()))
        for _ in range(SETTLING_TICKS):
            self._tick(np.full(8, STANDING))
        self._home = pybullet.saveState(**self._own)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bullet.restoreState(self._home, **self._own)
        self.step(self.np_random.uniform(-0.2, 0.2, 8))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        targets, before = STANDING + SWEEP * np.clip(action, -1, 1), self._pose()[0][0]
        power = np.mean([self._tick(targets) for _ in range(TICKS)])
        obs, (x, _, height) = self._observe(), self._pose()[0]
        upright = 1 - 2 * (obs[1] ** 2 + obs[2] ** 2)
        reward = (x - before) / (TICK * TICKS) - ENERGY_COST * power
        return obs, float(reward), bool(height < LOWEST or upright < LEAST_UPRIGHT), False, {}

    def close(self) -> None:
        if self._bullet.isConnected(**self._own):
            self._bullet.disconnect(**self._own)

    def _build(self, assets: Path) -> None:
        bullet, own = self._bullet, self._own
        bullet.setGravity(0, 0, -10, **own)
        bullet.setPhysicsEngineParameter(
            TICK, numSolverIterations=SOLVER_ITERATIONS, deterministicOverlappingPairs=1, **own
        )
        bullet.loadURDF(str(assets / "plane.urdf"), **own)
        self._robot = robot = bullet.loadURDF(
            str(assets / "quadruped" / "minitaur.urdf"), (0, 0, 0.2), **own
        )
        count = bullet.getNumJoints(robot, **own)
        joints = {bullet.getJointInfo(robot, i, **own)[1].decode(): i for i in range(count)}
        self._motors, knees = (
            [joints[name.format(leg + side)] for leg, side in product(LEGS, "LR")]
            for name in ("motor_{}_joint", "knee_{}_link")
        )
        for group, angle in ((self._motors, STANDING), (knees, BENT_KNEE)):
            for joint, turn in zip(group, TURNS, strict=True):
                bullet.resetJointState(robot, joint, turn * angle, **own)
            # Bullet's own brakes are on until they are given no force.
            bullet.setJointMotorControlArray(
                robot, group, bullet.VELOCITY_CONTROL, forces=[0] * 8, **own
            )
        # A URDF is a tree, so each leg's loop is closed here, at the foot.
        feet = (0, 0, 0), (0, 0.005, 0.2), (0, 0.01, 0.2)
        for left, right in zip(knees[::2], knees[1::2], strict=True):
            bullet.createConstraint(
                robot, right, robot, left, bullet.JOINT_POINT2POINT, *feet, **own
            )

    def _tick(self, targets: np.ndarray) -> float:
        """Returns the power used."""
        angles, speeds = self._joints()
        duty = (STIFFNESS * (targets - angles) - DAMPING * speeds).clip(-1, 1)
        amps = (VOLTS * duty - TORQUE_PER_AMP * speeds) / OHMS
        torques = TORQUE_PER_AMP * amps
        if not self._linear:
            torques = np.sign(amps) * np.interp(abs(amps), MEASURED_AMPS, MEASURED_TORQUES)
        forces, bullet = (TURNS * torques).tolist(), self._bullet
        bullet.setJointMotorControlArray(
            self._robot, self._motors, bullet.TORQUE_CONTROL, forces=forces, **self._own
        )
        bullet.stepSimulation(**self._own)
        return abs(torques @ speeds)

    def _joints(self) -> np.ndarray:
        states = self._bullet.getJointStates(self._robot, self._motors, **self._own)
        return TURNS * np.array([state[:2] for state in states]).T

    def _pose(self) -> Any:
        return self._bullet.getBasePositionAndOrientation(self._robot, **self._own)

    def _observe(self) -> np.ndarray:
        place, orientation = self._pose()
        velocities = self._bullet.getBaseVelocity(self._robot, **self._own)
        return np.concatenate([place[2:], orientation, *velocities, *self._joints()])
