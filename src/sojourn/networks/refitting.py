"""A trained policy in a task whose bounds, choices or mask differ from those that it learned."""

from dataclasses import replace

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.observations import Mask
from sojourn.core.spaces import ContinuousActions, DiscreteActions, Spaces
from sojourn.maths.moments import MASK_GAIN, Scaler
from sojourn.networks.actor import Actor
from sojourn.networks.encoder import feature_count
from sojourn.networks.policy import Policy


def refitted(policy: Policy, spaces: Spaces) -> Policy:
    """`policy` with the actions of `spaces`, and obeying their mask. It sees as it did.

    One whose actions pass through tanh keeps its own bounds, if the task allows them.
    """
    actor, old, new = policy.actor, policy.spaces.actions, spaces.actions
    if isinstance(old, DiscreteActions) and isinstance(new, DiscreteActions):
        actor = _with_choices(actor, old, new)
    elif isinstance(old, ContinuousActions) and isinstance(new, ContinuousActions):
        actor = _with_bounds(actor, old, new)
    policy, mask = Policy(policy.scaler, actor, policy.columns), spaces.observations.mask
    return policy if mask is None or actor.masked else _with_mask(policy, mask)


def _with_choices(actor: Actor, old: DiscreteActions, new: DiscreteActions) -> Actor:
    if bool(old.groups) != bool(new.groups):
        raise _immovable(old, new, "Clone it first, with this task as --env.")
    place_of = {label: place for place, label in enumerate(old.labels)}
    known = np.array([label in place_of for label in new.labels])
    places = np.array([place_of.get(label, 0) for label in new.labels])
    if new.groups:
        rows = np.split(np.arange(new.size), np.cumsum(new.groups[:-1]))
        for row in rows:
            places[row] = np.where(known[row], places[row], places[row].max())
    # A new choice copies an old one's logit from below, so it is tried but never preferred.
    network = actor.network.keeping(places).rescaled(np.float32(-5) * ~known, np.float32(1))
    return replace(actor, network=network, spaces=replace(actor.spaces, actions=new))


def _with_bounds(actor: Actor, old: ContinuousActions, new: ContinuousActions) -> Actor:
    (centre, radius), (to_centre, to_radius) = old.centre_and_radius, new.centre_and_radius
    moved = np.array([centre - to_centre, radius]) / to_radius
    shift, scale = np.tile(moved, actor.chunk).astype(np.float32)
    if actor.zoom is not None:
        actor = replace(actor, zoom=np.array([shift, 0 * shift]) + scale * actor.zoom)
    elif actor.head == "gaussian":
        actor = replace(actor, network=actor.network.rescaled(shift, scale))
    elif np.all(np.less_equal([new.low, old.high], [old.low, new.high])):
        new = replace(new, low=old.low, high=old.high)
    elif not np.allclose(moved, [[0], [1]], atol=1e-6):
        raise _immovable(old, new, "Use the same bounds, or clone it first.")
    return replace(actor, spaces=replace(actor.spaces, actions=new))


def _immovable(old: object, new: object, remedy: str) -> InputError:
    return InputError(f"The policy has actions {old}, and cannot be moved to {new}. {remedy}")


def _with_mask(policy: Policy, mask: Mask) -> Policy:
    """Each frame of features grows by the mask, which every layer ignores."""
    actor, encoder, size = policy.actor, policy.actor.encoder, mask.size
    frame = feature_count(policy.spaces.observations, history=1, recurrent=False)
    ends = frame * np.arange(1, 1 + (encoder.history if encoder else 1)).repeat(size)
    layout = replace(policy.spaces.observations, mask=mask)
    if encoder is not None:
        gain, gru = encoder.change_gain, encoder.gru
        encoder = replace(
            encoder,
            change_gain=None if gain is None else np.pad(gain, (0, size)),
            gru=gru and replace(gru, from_input=gru.from_input.ignoring(ends)),
            observations=layout,
        )
    spaces = replace(policy.spaces, observations=layout)
    actor = replace(
        actor, network=actor.network.ignoring(ends), spaces=spaces, encoder=encoder, masked=True
    )
    scaler = Scaler(
        np.pad(policy.scaler.mean, (0, size)),
        np.pad(policy.scaler.gain, (0, size), constant_values=MASK_GAIN),
    )
    return Policy(scaler, actor, policy.columns)
