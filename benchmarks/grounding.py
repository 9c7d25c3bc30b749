"""Sim-to-real transfer by grounding a simulator. The real system is a second simulator."""

import json
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

import sojourn
from benchmarks.harness import SEEDS, TEST_SEED, cached, run, save_arrays
from benchmarks.runner import benchmark, main
from sojourn.core.config import EnvConfig
from sojourn.simulators.task import Task

EPISODES = 20
ACTION_NOISE = 0.15
"""Standard deviation of the noise on a log's actions, where their bounds are -1 and 1."""
SENSOR_NOISE = 0.02
"""In the logs of `identification`, as a fraction of each observation's standard deviation."""


class Pair(NamedTuple):
    """A task, with the options that make it the real system and the simulator."""

    env: str
    real: dict
    training_steps: int = 400_000
    retraining_steps: int = 600_000
    sim: dict = {}  # noqa: RUF012


PAIRS = {
    "heavy pendulum": Pair("InvertedPendulum-v5", {"dynamics": {"mass.pole": 50}}, 30_000, 10**5),
    "heavy Hopper": Pair("Hopper-v5", {"dynamics": {"mass.torso": 1.64}}),
    "heavy HalfCheetah": Pair("HalfCheetah-v5", {"dynamics": {"density": 1.43}}),
    "heavy Walker2d": Pair("Walker2d-v5", {"dynamics": {"mass.torso": 2.73}}),
    "delayed HalfCheetah": Pair("HalfCheetah-v5", {"dynamics": {"delay": 2, "motor": 0.7}}),
    "high-friction Hopper": Pair("Hopper-v5", {"dynamics": {"contact_friction": 1.1}}),
    "Ant": Pair("Ant-v4", {}, 600_000, 250_000, {"dynamics": {"gravity": 0.5}}),
    "Minitaur": Pair("sojourn/Minitaur-v0", {"env_kwargs": {"motors": "measured"}}, 60_000, 25_000),
    "unchanged Hopper": Pair("Hopper-v5", {"dynamics": {}}),
}
*GAPS, UNCHANGED = PAIRS
HEAVY, DELAYED = GAPS[:4], GAPS[4]
PENDULUM, HOPPER, CHEETAH, WALKER = HEAVY
REAL_STEPS = 10_000
METHODS = {"calibrate": 1, "garat": 3, "garat preset=paper": 1, "gat": 3, "rgat": 3}
METHODS |= {"garat game.learner.learning_rate=0": 1, "ane": 1, "rarl": 1, "randomize": 1}
"""The rounds of each. A second gains nothing for a method that is exact or that ignores the log."""
NO_NOISE = "--settings", "noise=0"
SCORE = "{:.2f}"


def flags(options):
    for name, value in options.items():
        yield from (f"--{name.replace('_', '-')}", json.dumps(value))


def cached_run(name, *words):
    return cached(f"grounding/{name.replace('/', '-')}", lambda: run(*words).folder)


def fine_tuned(name, pair, start, steps, options):
    """An identity grounding makes `train` use the settings of a retraining."""
    words = "--env", pair.env, *flags(options)
    identity = cached_run(f"{name}-identity", "ground", *words, "--method", "ane", *NO_NOISE)
    words += "--grounding", identity, "--init", start, "--steps", steps
    return cached_run(name, "train", *words)


def simulator_policy(pair):
    """Trained by `train`'s default, and then by the retraining's learner."""
    words = "--env", pair.env, "--steps", pair.training_steps, *flags(pair.sim)
    start = cached_run(pair.env, "train", *words)
    return fine_tuned(f"{pair.env}-tuned", pair, start, 2 * pair.retraining_steps, pair.sim)


@cache
def real_return(name, policy):
    env, real = PAIRS[name][:2]
    return sojourn.evaluate(policy, env, episodes=EPISODES, seed=TEST_SEED, **real).mean_return


def reference_returns(name):
    """The real returns that score 0 and 1.

    The first is the simulator's policy's. The second is that policy's after fine-tuning in the
    real system, for twice the steps of a retraining.
    """
    pair, start = PAIRS[name], simulator_policy(PAIRS[name])
    tuned = fine_tuned(f"{name}-real", pair, start, 2 * pair.retraining_steps, pair.real)
    return real_return(name, start), real_return(name, tuned)


def real_log(name, policy, steps, seed, sensor_noise=0.0):
    """Exactly `steps` real steps of a policy, with noise on its actions."""
    pair, rng, rows = PAIRS[name], np.random.default_rng(seed), []
    task = Task(EnvConfig(pair.env, **pair.real))
    policy, actions, real = sojourn.load_policy(policy), task.spaces.actions, task.open(1)
    obs = real.reset(1000 * seed)
    for _ in range(steps):
        noise = ACTION_NOISE * rng.standard_normal(actions.size)
        outcome = real.step(action := actions.to_task(actions.to_unit(policy(obs)) + noise))
        rows.append((obs, action, outcome.next_obs, outcome.terminated, outcome.truncated))
        obs = outcome.obs
    obs, action, next_obs, terminals, timeouts = map(np.concatenate, zip(*rows, strict=True))
    noise = sensor_noise * obs.std(0) * rng.standard_normal((steps + 1, obs.shape[1]))
    timeouts[-1] = not terminals[-1]
    states = {"observations": obs + noise[:-1], "next_observations": next_obs + noise[1:]}
    return save_arrays(states | {"actions": action, "terminals": terminals, "timeouts": timeouts})


def transfer(name, method, real_steps, seed=0, rounds=1):
    """The score of `sojourn transfer`, and its seconds.

    `method` may be followed by its settings. The rounds share the real steps and the retraining.
    No real episodes choose among the rounds, so every method is scored by its last policy.
    """
    pair, (method, *settings) = PAIRS[name], method.split()
    real = {"real_kwargs": pair.real.get("env_kwargs"), "real_dynamics": pair.real.get("dynamics")}
    words = ["transfer", simulator_policy(pair), "--env", pair.env, "--real", pair.env]
    words += flags(pair.sim | {option: value for option, value in real.items() if value})
    words += ["--method", method, "--rounds", rounds, "--episodes", 0, "--seed", seed]
    words += ["--real-steps", real_steps // rounds, "--steps", pair.retraining_steps // rounds]
    if settings:
        words += ["--settings", *settings]
    done = run(*words)
    low, high = reference_returns(name)
    return (real_return(name, done.folder) - low) / (high - low), done.seconds


@benchmark(GAPS, {"Pair": "{}", "Score 0": "{:,.0f}", "Score 1": "{:,.0f}"}, parallel=True)
def references(name):
    return reference_returns(name)


@benchmark(
    product(GAPS, METHODS),
    {"Pair": "{}", "Method and setting": "`{}`", "Score": SCORE, "Time": "{:.0f} s"},
    parallel=True,
)
def methods(name, method):
    seeds = SEEDS if method == "garat" else [0]
    results = [transfer(name, method, REAL_STEPS, seed, METHODS[method]) for seed in seeds]
    scores, seconds = zip(*results, strict=True)
    return scores, np.median(seconds)


IDENTIFIED = [*HEAVY, DELAYED, UNCHANGED]


@benchmark(
    IDENTIFIED,
    {"Pair": "{}", "Worst error, changed parameters": "{:.1%}", "Worst error, others": "{:.1%}"}
    | {"Delay found": "{}", "Parameters": "{}", "Within their interval": "{}"}
    | {"Not determined": "{}", "Time": "{:.0f} s"},
)
def identification(name):
    pair = PAIRS[name]
    log = real_log(name, simulator_policy(pair), 2000, IDENTIFIED.index(name), SENSOR_NOISE)
    done = run("ground", log, "--env", pair.env, "--method", "fit")
    found, changes = done.result["parameters"], pair.real["dynamics"]
    delay = found.pop("delay")["estimate"]
    changed, others, covered = [], [], 0
    for key, each in found.items():
        # `density` scales every body's mass, and `motor` every motor.
        group = {"mass": "density", "motor": "motor"}.get(key.split(".")[0])
        true = changes.get(key, changes.get(group, 1))
        (others if true == 1 else changed).append(abs(each["estimate"] / true - 1))
        covered += each["low"] <= true <= each["high"]
    undetermined = sum(not each["determined"] for each in found.values())
    errors = max(changed, default=None), max(others)
    return *errors, delay, len(found), covered, undetermined, done.seconds


if __name__ == "__main__":
    main(globals())
