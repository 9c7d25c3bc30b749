"""A Markov decision process in full."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sojourn.core.errors import InputError, unknown
from sojourn.core.settings import number
from sojourn.tabular.chains import Matrix, accumulate, long_run, reachable, within
from sojourn.tabular.visitation import KINDS, Visitation

TOLERANCE = 1e-6
"""How far from 1 probabilities may sum, as they do in single precision."""


class TabularTask:
    """Once a terminal state is entered, the episode stays there and earns nothing more.

    `transitions` is `[state, action, successor]`, or sparse with row `state * actions + action`.
    `rewards` is indexed by the first one, two or three of those, or is a function of three arrays.
    `start` is a state or a distribution. `terminal` is a list of states or a mask.
    A policy is a `[state, action]` table of probabilities, or one action for each state.
    """

    def __init__(self, transitions: Any, rewards: Any, start: Any = 0, terminal: Any = ()) -> None:
        moves = _as_moves(transitions)
        self.states = moves.shape[1]
        self.actions = moves.shape[0] // self.states
        self.terminal = self.mask("terminal", terminal)
        given = self.mask("start", [start]) if np.ndim(start) == 0 else start
        self.start = distributions("start", given, (self.states,))
        ends, rows = self.terminal.repeat(self.actions), np.arange(moves.shape[0])
        loops = sparse.csr_array((ends.astype(float), (rows, rows // self.actions)), moves.shape)
        moves = sparse.diags_array((~ends).astype(float)) @ moves + loops
        moves.eliminate_zeros()
        sums = moves.sum(1)
        _check_sums("transitions", sums.reshape(self.states, self.actions), moves.data)
        self.transitions: Matrix = (sparse.diags_array(1 / sums) @ moves).sorted_indices()
        self.rewards = self._paid(rewards)
        """One for each stored entry of `transitions`."""

    @classmethod
    def from_env(cls, env: Any) -> "TabularTask":
        """Of an environment made by `env()`, or one with `P` and `initial_state_distrib`."""
        from sojourn.tabular.env import task_of

        return task_of(env)

    def env(self) -> Any:
        """As a Gymnasium environment with no time limit."""
        from sojourn.tabular.env import TabularEnv

        return TabularEnv(self)

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The state, action and successor of each stored entry of `transitions`."""
        moves = self.transitions.tocoo()
        return *np.divmod(moves.row, self.actions), moves.col

    @property
    def expected_rewards(self) -> np.ndarray:
        """`[state, action]`."""
        paid = np.add.reduceat(self.transitions.data * self.rewards, self.transitions.indptr[:-1])
        return paid.reshape(self.states, self.actions)

    def with_rewards(self, rewards: Any) -> "TabularTask":
        return TabularTask(self.transitions, rewards, self.start, self.terminal)

    def shaped(self, potential: Any, gamma: float) -> "TabularTask":
        """With gamma * potential[s'] - potential[s] added, which counts as 0 at terminal states."""
        height = np.where(self.terminal, 0, potential)
        return self.with_rewards(lambda s, _, then: self.rewards + gamma * height[then] - height[s])

    def table(self, policy: Any) -> np.ndarray:
        """A policy as `[state, action]` probabilities."""
        given = np.asarray(policy)
        if given.shape == (self.states,):
            given = given[:, None] == np.arange(self.actions)
        return distributions("the policy", given, (self.states, self.actions))

    def chain(self, policy: Any) -> Matrix:
        """`[state, successor]` probabilities under a policy."""
        pairs = self.states * self.actions
        layout = np.arange(pairs), np.arange(0, pairs + 1, self.actions)
        return sparse.csr_array((self.table(policy).ravel(), *layout)) @ self.transitions

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """`[state, action]`: the expected value of the successor."""
        return (self.transitions @ values).reshape(self.states, self.actions)

    def values(self, policy: Any, gamma: float) -> np.ndarray:
        """The expected discounted return from each state."""
        chain = self.chain(policy)
        if number("gamma", gamma, float, 0, 1) == 1:
            self._check_ends(chain, ~self.terminal, "Use a gamma below 1.")
        paid = (self.table(policy) * self.expected_rewards).sum(1)
        return accumulate(gamma * within(chain, ~self.terminal), paid)

    def action_values(self, policy: Any, gamma: float) -> np.ndarray:
        return self.expected_rewards + gamma * self.ahead(self.values(policy, gamma))

    def optimal(self, gamma: float) -> np.ndarray:
        """The best policy, by policy iteration. Equally good actions are equally likely."""
        policy = np.full((self.states, self.actions), 1 / self.actions)
        while True:
            q = self.action_values(policy, gamma)
            slack = 1e-10 * abs(q).max()
            best = q >= q.max(1, keepdims=True) - slack
            settled = ((policy * q).sum(1) >= q.max(1) - 2 * slack).all()
            policy = best / best.sum(1, keepdims=True)
            if settled:
                return policy

    def visitation(self, policy: Any, kind: str = "discounted", gamma: float = 0.99) -> Visitation:
        """discounted: (1 - gamma) times the sum of gamma^t P(s_t = s), terminal states included.

        episodic: the share of an episode's steps taken from each state.
        stationary: the share of all time, in which a terminal state is never left.
        """
        chain = self.chain(policy)
        if kind == "discounted":
            visits = accumulate(number("gamma", gamma, float, 0, 1 - 1e-9) * chain.T, self.start)
        elif kind == "episodic":
            running = reachable(chain, self.start > 0) & ~self.terminal
            self._check_ends(chain, running, "Ask for its discounted or stationary visitation.")
            visits = accumulate(within(chain, running).T, self.start * running)
        elif kind == "stationary":
            visits = long_run(chain, self.start)
        else:
            raise unknown("kind of visitation", kind, KINDS)
        pairs = visits.clip(0)[:, None] * self.table(policy)
        flow = sparse.diags_array(pairs.ravel() / pairs.sum()) @ self.transitions
        return Visitation(flow, float(pairs.sum()))

    def visits_within(self, policy: Any, horizon: int, gamma: float = 1.0) -> np.ndarray:
        """The discounted share of the first steps spent in each state, terminal ones included.

        The policy may also be `[time, state, action]`.
        """
        tables = policy if np.ndim(policy) == 3 else [self.table(policy)] * horizon
        here, visits, onward = self.start, np.zeros(self.states), self.transitions.T
        for time in range(horizon):
            visits += gamma**time * here
            here = onward @ (here[:, None] * tables[time]).ravel()
        return visits / visits.sum()

    def _check_ends(self, chain: Matrix, among: np.ndarray, remedy: str) -> None:
        if (stuck := among & ~reachable(chain.T, self.terminal)).any():
            raise InputError(f"From state {stuck.argmax()} this policy never terminates. {remedy}")

    def mask(self, name: str, states: Any) -> np.ndarray:
        given, mask = np.asarray(states), np.zeros(self.states, bool)
        if given.dtype == bool and given.shape == mask.shape:
            return given
        if given.dtype == bool or not np.isin(given, np.arange(self.states)).all():
            raise InputError(f"{name} must name states from 0 to {self.states - 1}, not {states}.")
        mask[given.astype(int)] = True
        return mask

    def _paid(self, rewards: Callable[..., Any] | Any) -> np.ndarray:
        entries, full = self.entries, (self.states, self.actions, self.states)
        if callable(rewards):
            paid = rewards(*entries)
        elif (given := np.asarray(rewards, float)).shape == full[: given.ndim]:
            paid = given[entries[: given.ndim]]
        else:
            raise InputError(
                f"rewards has shape {given.shape}, but must be {full[:1]}, {full[:2]} or {full}."
            )
        if not np.isfinite(paid).all():
            raise InputError("rewards holds NaN or infinity.")
        return np.where(self.terminal[entries[0]], 0.0, paid)


def _as_moves(transitions: Any) -> Matrix:
    given = transitions if sparse.issparse(transitions) else np.asarray(transitions, float)
    if given.ndim == 3 and given.shape[0] == given.shape[2]:
        given = given.reshape(-1, given.shape[2])
    if given.ndim != 2 or not min(given.shape) or given.shape[0] % given.shape[1]:
        raise InputError(
            f"transitions has shape {given.shape}, but must be (states, actions, states) or "
            "(states * actions, states)."
        )
    return sparse.csr_array(given, dtype=float)


def distributions(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    if (array := np.asarray(given, float)).shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but must be {shape}.")
    _check_sums(name, array.sum(-1), array)
    return array / array.sum(-1, keepdims=True)


def _check_sums(name: str, sums: np.ndarray, entries: np.ndarray) -> None:
    if (entries < 0).any():
        raise InputError(f"{name} holds a negative probability.")
    if (wrong := ~(abs(sums - 1) < TOLERANCE)).any():
        place = np.argwhere(wrong)[0].tolist()
        raise InputError(
            f"The probabilities of {name}{f' at {place}' * bool(place)} sum to "
            f"{sums[tuple(place)]:g}, not 1."
        )
