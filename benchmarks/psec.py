"""Policy sampling error correction (PSEC) for batch TD(0), with tables and with networks."""

from functools import cache
from itertools import product

import gymnasium
import numpy as np
from scipy.special import expit
from scipy.stats import norm, sem, t

from benchmarks.harness import cached, figure, run
from benchmarks.runner import benchmark, main
from sojourn import estimation, load_policy, tabular
from sojourn.core.settings import prefixed

TRIALS, NEURAL_TRIALS, PAPER_TRIALS = 200, 300, 40
SIZES = (1, 2, 5, 10, 20, 30, 60)
"""Episodes in a gridworld batch."""
BATCHES = ("on-policy", "off-policy", "mixed from two policies")
NEURAL_EPISODES = {"CartPole-v1": 10, "InvertedPendulum-v5": 20}
GAINS = {"weak": 0.3, "strong": 1}
NETWORK, NETWORK_STEPS = "network", {"CartPole-v1": 6000, "InvertedPendulum-v5": 10_000}
"""A policy from so little PPO that it soon falls."""
METHODS = ("td", "psec-td", "psec-td-estimate")
# A few hundred steps need small, smooth networks. These were chosen on other batches.
SOLVER = prefixed("values", tau=0.2, learning_rate=0.01, updates=1500)
VALUES = SOLVER | prefixed("values", hidden=32, layer_norm=False, smoothing=1.0)
BEHAVIOUR = prefixed(
    "behaviour", hidden=(16, 16), updates=400, learning_rate=0.02, weight_penalty=1e-3
)


@cache
def errors(batch):
    """Mean squared value errors by method and size.

    Each trial has its own copy of the states, so that one linear system solves them all.
    """
    task, uniform = tabular.gridworld(), np.full((16, 4), 0.25)
    one, other = np.exp(np.random.default_rng(0).normal(size=(2, 16, 4)))
    one, other = (each / each.sum(1, keepdims=True) for each in (one, other))
    logging_policies, target, behaviour = {
        "on-policy": ([uniform], uniform, None),
        "off-policy": ([uniform], one, uniform),
        BATCHES[2]: ([uniform, other], tabular.mixture(task, [uniform, other]), None),
    }[batch]
    true, found = task.values(target, 1)[:-1], {method: [] for method in METHODS}
    drawn = [
        tabular.sample(task, each, TRIALS * SIZES[-1], seed)
        for seed, each in enumerate(logging_policies)
    ]
    tiled = [None if each is None else np.tile(each, (TRIALS, 1)) for each in (target, behaviour)]
    rng = np.random.default_rng(0)
    logger = rng.integers(len(logging_policies), size=TRIALS * SIZES[-1])
    parts = []
    for at, steps in enumerate(drawn):
        episode = steps.episodes
        shift = task.states * (episode % TRIALS)
        shifted = steps._replace(states=steps.states + shift, successors=steps.successors + shift)
        parts.append([field[logger[episode] == at] for field in (episode // TRIALS, *shifted)])
    episode_index, *fields = map(np.concatenate, zip(*parts, strict=True))
    for size in SIZES:
        steps = tabular.Steps(*fields).take(episode_index < size)
        for method in METHODS:
            values = tabular.td(steps, tiled[0], 1, method, tiled[1]).reshape(TRIALS, -1)[:, :-1]
            found[method].append(np.mean((values - true) ** 2))
    return found


def plot(_table):
    with figure("psec", 3) as panels:
        for axes, batch in zip(panels, BATCHES, strict=True):
            for method, style in zip(METHODS, ("-", "-", "--"), strict=True):
                axes.loglog(SIZES, errors(batch)[method], style, label=method)
            axes.set(title=batch, xlabel="episodes")
        panels[0].set(ylabel="mean squared value error")
        panels[0].legend(frameon=False)


@benchmark(BATCHES, {"Batch": "{}"} | {f"`{method}`": "{:.3g}" for method in METHODS}, plot=plot)
def gridworld(batch):
    return [errors(batch)[method][-1] for method in METHODS]


class NoisyController:
    """Linear feedback for a pole, with enough noise that it soon falls."""

    def __init__(self, discrete, gain):
        self.discrete, self.gain, self.rng = discrete, gain, np.random.default_rng(1)

    def feedback(self, obs):
        return self.gain * obs @ ([0, 0.2, 6, 0.8] if self.discrete else [0, 3, 0.1, 0.25])

    def __call__(self, obs):
        if self.discrete:
            return int(self.rng.random() < expit(self.feedback(obs)))
        return np.clip([self.feedback(obs) + 0.6 * self.rng.normal()], -3, 3)

    def log_prob(self, obs, action):
        if self.discrete:
            return np.log(expit((2 * action - 1) * self.feedback(obs)))
        return norm.logpdf(action[:, 0], self.feedback(obs), 0.6)


class SampledPolicy:
    """A trained policy with its exploration noise."""

    def __init__(self, name):
        words = "train", "--env", name, "--method", "ppo", "--steps", NETWORK_STEPS[name]
        self.policy = load_policy(cached(f"psec/{name}", lambda: run(*words).folder))
        self.actions, self.discrete = self.policy.spaces.actions, self.policy.spaces.discrete
        self.rng = np.random.default_rng(1)

    def distribution(self, obs):
        return self.policy.actor(self.policy.scaler(obs.astype(np.float32)))

    def __call__(self, obs):
        noise = self.rng.gumbel(size=2) if self.discrete else self.rng.normal(size=1)
        action = self.actions.to_task(self.distribution(obs).sample(noise))
        return int(action) if self.discrete else action

    def log_prob(self, obs, action):
        log_prob = self.distribution(obs).log_prob(self.actions.to_unit(action))
        return log_prob if self.discrete else log_prob - np.log(self.actions.high[0])


def rollout(env, policy, obs):
    steps, terminated = [], False
    while not terminated:
        next_obs, _, terminated, *_ = env.step(action := policy(obs))
        steps.append((obs, action, 1.0, next_obs, terminated))
        obs = next_obs
    return steps


def true_values(env, policy, count=100, repeats=60):
    """States that the policy visits, and a Monte Carlo estimate of the value of each."""
    visited = [
        step[0] for seed in range(50) for step in rollout(env, policy, env.reset(seed=seed)[0])
    ]
    states, found = policy.rng.choice(visited, count), []
    for state in states.repeat(repeats, 0):
        env.reset()
        if policy.discrete:
            env.state = state
        else:
            env.set_state(*np.split(state, 2))
        found.append(len(rollout(env, policy, state)))
    return states, np.reshape(found, (count, -1)).mean(1)


def compare(name, controller, trials, values, behaviour):
    """The mean value, and the errors of TD and PSEC with these settings, and their difference."""
    keys = ("observations", "actions", "rewards", "next_observations", "terminals")
    env, episodes = gymnasium.make(name).unwrapped, NEURAL_EPISODES[name]
    if controller == NETWORK:
        policy = SampledPolicy(name)
    else:
        policy = NoisyController(name == "CartPole-v1", GAINS[controller])
    states, true = true_values(env, policy)
    td, psec = [], []
    for trial in range(trials):
        starts = (env.reset(seed=1000 + episodes * trial + at)[0] for at in range(episodes))
        steps = [step for obs in starts for step in rollout(env, policy, obs)]
        data = dict(zip(keys, map(np.array, zip(*steps, strict=True)), strict=True))
        for method, settings, found in (("td", values, td), ("psec-td", values | behaviour, psec)):
            options = {"method": method, "settings": settings, "seed": trial, "ends": "terminal"}
            estimate = estimation.values(policy, data, 1, **options)
            found.append(np.mean((estimate(states) - true) ** 2))
    yield true.mean()
    for each in (td, psec, np.subtract(td, psec)):
        yield {"mean": np.mean(each), "margin": t.ppf(0.975, len(each) - 1) * sem(each)}


COLUMNS = {"Task": "{}", "Policy": "{}", "Mean value": "{:.0f}"} | dict.fromkeys(
    ["`td`", "`psec-td`", "Paired difference"], "{mean:.1f} ± {margin:.1f}"
)


@benchmark(product(NEURAL_EPISODES, [*GAINS, NETWORK]), COLUMNS)
def neural(name, controller):
    return compare(name, controller, NEURAL_TRIALS, VALUES, BEHAVIOUR)


@benchmark(product(NEURAL_EPISODES, [NETWORK]), COLUMNS)
def paper(name, controller):
    return compare(name, controller, PAPER_TRIALS, SOLVER | {"preset": "paper"}, {})


if __name__ == "__main__":
    main(globals())
