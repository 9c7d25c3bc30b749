"""A single-agent learner for each agent of a team."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp

from sojourn.core.arrays import Metrics
from sojourn.core.roster import Roster
from sojourn.core.step import Batch, Step
from sojourn.learners.interface import Learner
from sojourn.learners.perception import Tick
from sojourn.networks.crew import Crew


@dataclass(frozen=True)
class Apart:
    """Each agent has a state of its own, and updates it from its own columns alone.

    Only if `central` does its critic also see the global state.
    """

    learner: Learner
    roster: Roster
    central: bool = False

    def actor(self, states: Sequence[Any]) -> Any:
        return Crew(tuple(map(self.learner.actor, states)), self.roster)

    def update(self, states: Sequence[Any], batch: Batch, tick: Tick) -> tuple[Any, Metrics]:
        joint, roster = batch.steps, self.roster
        seen = {"world": joint.obs, "next_world": joint.next_obs} if self.central else {}
        worlds = {name: roster.overview(obs) for name, obs in seen.items()}

        def share(place: int) -> Batch:
            def own(samples: Step | None) -> Step | None:
                return samples and samples.seen(lambda obs: obs[..., roster.members[place].obs])

            return Batch(roster.steps_of(place, joint), own(batch.ours), own(batch.target))

        def learn(state: Any, own: Batch, key: Any) -> tuple[Any, Metrics]:
            own = own._replace(steps=own.steps._replace(**worlds))
            state, metrics = self.learner.update(state, own, tick._replace(key=key))
            return state, jax.tree.map(jnp.mean, metrics)

        keys = jax.random.split(tick.key, len(states))
        shares = [(state, share(place), keys[place]) for place, state in enumerate(states)]
        states, metrics = zip(*_for_each(learn, shares), strict=True)
        return states, _stacked(metrics)


def _for_each(function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> list[Any]:
    """Agents of one shape take turns in one compiled loop, so a large team compiles no longer."""
    alike: dict[Any, list[int]] = {}
    for place, each in enumerate(arguments):
        leaves, structure = jax.tree.flatten(each)
        alike.setdefault((structure, *(leaf.shape for leaf in leaves)), []).append(place)
    found: dict[int, Any] = {}
    for places in alike.values():
        stack = jax.lax.map(lambda each: function(*each), _stacked([arguments[p] for p in places]))
        found |= {place: jax.tree.map(itemgetter(at), stack) for at, place in enumerate(places)}
    return [found[place] for place in range(len(arguments))]


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
