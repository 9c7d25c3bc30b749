"""Which numbers of a compiled MuJoCo model make up its gravity, masses, friction and motors."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDisableBit, mjtGain, mjtTrn

from sojourn.core.errors import InputError, unknown

PARTS = {"mass": "body", "joint_friction": "joint", "motor": "actuator"}
"""What can be scaled for one part alone, as in `mass.torso`. A part with no name has a number."""

_ON_JOINT = [int(mjtTrn.mjTRN_JOINT), int(mjtTrn.mjTRN_JOINTINPARENT)]
_PEAK_FORCE, _FORCE_SCALE = 2, 3
"""Places among a muscle's parameters."""


class Parameter(NamedTuple):
    values: np.ndarray
    """A view into the model."""
    inverse: bool = False
    """Whether a factor divides it."""


def labels(model: Any, kind: str) -> dict[str, int]:
    count = {"mass": model.nbody, "joint_friction": model.njnt, "motor": model.nactuator}[kind]
    part = getattr(model, PARTS[kind])
    return {part(index).name or str(index): index for index in range(kind == "mass", count)}


def parameters(model: Any, name: str) -> list[Parameter]:
    """All that `name`, a key of `--dynamics`, scales. It omits what the model switches off."""
    kind, dot, label = name.partition(".")
    part = None
    if dot:
        if label not in (known := labels(model, kind)):
            raise unknown(PARTS[kind], label, known)
        part = known[label]
    if kind == "motor":
        return _motors(model, part)
    if kind == "joint_friction":
        arrays = _joint_friction(model, part)
    elif kind == "contact_friction":
        arrays = _contact_friction(model)
    elif kind == "gravity":
        arrays = [model.opt.gravity] if _on(model, mjtDisableBit.mjDSBL_GRAVITY) else []
    else:  # a compiled model has no densities
        arrays = [model.body_mass[_rows(part)], model.body_inertia[_rows(part)]]
    return list(map(Parameter, arrays))


def fix_muscle_forces(model: Any) -> None:
    """By default a muscle's peak force follows the masses that it moves. Write it down instead."""
    for kinds, muscle, table in (
        (model.actuator_gaintype, mjtGain.mjGAIN_MUSCLE, model.actuator_gainprm),
        (model.actuator_biastype, mjtBias.mjBIAS_MUSCLE, model.actuator_biasprm),
    ):
        rows = np.flatnonzero((kinds == int(muscle)) & (table[:, _PEAK_FORCE] < 0))
        acceleration = np.maximum(model.actuator_acc0[model.actuator_outadr[rows]], mujoco.mjMINVAL)
        table[rows, _PEAK_FORCE] = table[rows, _FORCE_SCALE] / acceleration


def _on(model: Any, flag: Any) -> bool:
    return not model.opt.disableflags & int(flag)


def _rows(part: int | None) -> slice:
    return slice(None) if part is None else slice(part, part + 1)


def _contact_friction(model: Any) -> list[np.ndarray]:
    types = np.append(model.geom_contype, model.flex_contype)
    affinities = np.append(model.geom_conaffinity, model.flex_conaffinity)
    touches = (types.any() and affinities.any()) or model.npair
    # A contact of dimension 1 has no friction.
    rubs = (np.concatenate([model.geom_condim, model.flex_condim, model.pair_dim]) > 1).any()
    if not (touches and rubs and _on(model, mjtDisableBit.mjDSBL_CONTACT)):
        return []
    arrays = [model.geom_friction, model.flex_friction, model.pair_friction]
    if model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        arrays.append(model.opt.o_friction)
    return arrays


def _joint_friction(model: Any, joint: int | None) -> list[np.ndarray]:
    """With what a joint's actuators add. A tendon's belongs to no single joint."""
    if joint is None:
        dofs, actuators = slice(None), np.arange(model.nactuator)
    else:
        dofs = slice(*np.searchsorted(model.dof_jntid, [joint, joint + 1]))
        on_joints = np.isin(model.actuator_trntype, _ON_JOINT)
        actuators = np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint))
    viscous = [model.dof_damping[dofs], model.dof_dampingpoly[dofs]]
    dry, bristles = [model.dof_frictionloss[dofs]], []
    for index in actuators:
        viscous += [model.actuator_damping[_rows(index)], model.actuator_dampingpoly[index]]
        if model.actuator_biastype[index] == int(mjtBias.mjBIAS_DCMOTOR):
            bristles += _lugre(model, index)
    if joint is None:
        viscous += [model.tendon_damping, model.tendon_dampingpoly]
        dry.append(model.tendon_frictionloss)
    return [
        *(viscous if _on(model, mjtDisableBit.mjDSBL_DAMPER) else ()),
        *(dry if _on(model, mjtDisableBit.mjDSBL_FRICTIONLOSS) else ()),
        *bristles,
    ]


def _lugre(model: Any, index: int) -> list[np.ndarray]:
    """A DC motor's friction: the bristles' stiffness and damping, and the two friction levels."""
    return [model.actuator_dynprm[index, 5:7], model.actuator_biasprm[index, 3:5]]


def _motors(model: Any, actuator: int | None) -> list[Parameter]:
    if not _on(model, mjtDisableBit.mjDSBL_ACTUATION):
        return []
    if actuator is None:
        found = [each for index in range(model.nactuator) for each in _actuator(model, index)]
        limits = [model.jnt_actfrcrange, model.tendon_actfrcrange] if found else []
    else:
        found, limits = _actuator(model, actuator), _own_limits(model, actuator)
    return found + list(map(Parameter, limits))


def _actuator(model: Any, index: int) -> list[Parameter]:
    """What multiplies its force in every state, and leaves its time constants alone."""
    gain_kind = mjtGain(model.actuator_gaintype[index])
    bias_kind = mjtBias(model.actuator_biastype[index])
    gain, bias = model.actuator_gainprm[index], model.actuator_biasprm[index]
    if model.actuator_plugin[index] >= 0:
        raise _refusal(model, index, "a plugin computes its force")
    if gain_kind in (mjtGain.mjGAIN_PID, mjtGain.mjGAIN_DCMOTOR) and (
        model.actuator_ctrlspec[index] & int(mujoco.mjtCtrlInput.mjINPUT_FF)
    ):
        raise _refusal(model, index, "its `ff` input is itself a force, which has no gain")
    arrays, divided = [model.actuator_forcerange[index]], []
    match gain_kind:
        case mjtGain.mjGAIN_FIXED | mjtGain.mjGAIN_AFFINE | mjtGain.mjGAIN_SO3 | mjtGain.mjGAIN_PID:
            arrays.append(gain[:3])
        case mjtGain.mjGAIN_MUSCLE:
            arrays.append(gain[_rows(_PEAK_FORCE)])
        case mjtGain.mjGAIN_DCMOTOR:
            # As that many motors in parallel. The controller's gains, the current's rate limit and
            # the heat capacity grow, and the electrical and thermal resistances fall.
            dynamics = model.actuator_dynprm[index]
            arrays += [gain[4:7], dynamics[1:2], dynamics[3:4]]
            divided += [gain[:1], dynamics[2:3]]
        case _:
            raise _refusal(model, index, f"its gain is of the type {gain_kind.name}")
    match bias_kind:
        case mjtBias.mjBIAS_NONE | mjtBias.mjBIAS_AFFINE | mjtBias.mjBIAS_SO3:
            arrays.append(bias[:3])
        case mjtBias.mjBIAS_MUSCLE:
            arrays.append(bias[_rows(_PEAK_FORCE)])
        case mjtBias.mjBIAS_DCMOTOR:
            arrays += [bias[:1], *_lugre(model, index)]  # the first is the cogging torque
        case _:
            raise _refusal(model, index, f"its bias is of the type {bias_kind.name}")
    return [*map(Parameter, arrays), *(Parameter(each, inverse=True) for each in divided)]


def _own_limits(model: Any, index: int) -> list[np.ndarray]:
    """The limits on the total actuator force of the joints and the tendon that it drives."""
    limits, shared = [], False
    on_tendon, targets = model.actuator_trntype == int(mjtTrn.mjTRN_TENDON), model.actuator_trnid
    if on_tendon[index] and model.tendon_actfrclimited[tendon := targets[index, 0]]:
        limits.append(model.tendon_actfrcrange[tendon])
        shared = (on_tendon & (targets[:, 0] == tendon)).sum() > 1
    if model.jnt_actfrclimited.any():
        drives = _driven_joints(model) & model.jnt_actfrclimited.astype(bool)
        limits += [model.jnt_actfrcrange[joint] for joint in np.flatnonzero(drives[index])]
        shared |= (drives[:, drives[index]].sum(0) > 1).any()
    if shared:
        raise _refusal(model, index, "it shares an `actuatorfrcrange` with other actuators")
    return limits


def _driven_joints(model: Any) -> np.ndarray:
    """`[actuator, joint]`, from where MuJoCo keeps a moment arm."""
    data, drives = mujoco.MjData(model), np.zeros((model.nactuator, model.njnt), bool)
    mujoco.mj_fwdPosition(model, data)
    owners = np.arange(model.nactuator).repeat(model.actuator_outnum)
    for owner, start, count in zip(owners, data.moment_rowadr, data.moment_rownnz, strict=True):
        drives[owner, model.dof_jntid[data.moment_colind[start : start + count]]] = True
    return drives


def _refusal(model: Any, index: int, cause: str) -> InputError:
    return InputError(
        f"--dynamics cannot scale the actuator {model.actuator(index).name or index}, since "
        f"{cause}. Change it in the model's file, and scale others as motor.ACTUATOR."
    )
