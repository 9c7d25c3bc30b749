"""Imitation from states when the learner's dynamics differ from the demonstrator's."""

from itertools import product

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformAction

import sojourn
from benchmarks.harness import SEEDS, TEST_SEED, expert_policy, expert_return, make, recording, run
from benchmarks.runner import benchmark, main

TASKS = ("Hopper", "Walker2d", "HalfCheetah", "Ant")
CHANGES = GRAVITY, DENSITY, FRICTION = ("gravity=0.5", "density=2", "joint_friction=3")
SECONDS, MATCH_SECONDS = 60, 120
EPISODES, MATCH_EPISODES = 5, 20
STEPS = 600_000
"""Of `i2l` and its controls."""
PLAIN = "--settings discriminator.penalty=0 absorbing=false end_weight=0 learner.envs=8"
PLAIN += " learner.horizon=256 learner.gamma=0.99"
"""No gradient penalty and no absorbing states, as they were published, and `i2l`'s rollouts."""
CONTROLS = {
    "Constant reward": "--method i2l --settings discriminator.learning_rate=0",
    "Plain `gaifo`": f"--method gaifo {PLAIN}",
    "Plain `gail-s`": f"--method gail-s {PLAIN}",
}
HOPPER_VARIANTS = {
    "`match`": "--states-only",
    "`gaifo --learner trpo`": "--states-only --method gaifo --learner trpo",
    "`gail-s`": "--states-only --method gail-s",
    "`bco`": "--states-only --method bco",
    "`gail` with actions": "--method gail",
    "`airl` with actions": "--method airl",
    "`i2l`, buffer of 1 episode": "--states-only --method i2l --settings capacity=1",
    "`i2l`, buffer of 20 episodes": "--states-only --method i2l --settings capacity=20",
    "control: `i2l` with a constant reward": (
        "--states-only --method i2l --settings discriminator.learning_rate=0"
    ),
    "`match`, six motors": "--states-only --method match",
    "`i2l`, six motors": "--states-only --method i2l",
}
LABELS = {"Task": "{}", "`--dynamics`": "`{}`"}
SCORE = "{:.2f}"


def six_motor_hopper():
    """A hopper with two opposed motors on each joint: six actions from 0 to 1."""
    space = Box(0, 1, (6,), np.float32)
    return TransformAction(make("Hopper-v4"), lambda pull: pull[:3] - pull[3:], space)


def score(policy, task, change, env=None, episodes=EPISODES):
    """As a fraction of the recording's return, in Gymnasium's own environment."""
    name, factor = change.split("=")
    options = {"dynamics": {name: float(factor)}, "simulator": "gymnasium", "seed": TEST_SEED}
    found = sojourn.evaluate(policy, env or f"{task}-v4", episodes=episodes, **options)
    return found.mean_return / expert_return(task)


def learn(task, change, *words, env=None, budget=("--seconds", SECONDS), episodes=EPISODES):
    """The run of a command under the changed dynamics, and its score."""
    done = run(*words, "--env", env or f"{task}-v4", "--dynamics", change, *budget)
    return done, score(done.policy, task, change, env, episodes)


def imitate(task, change, flags, **options):
    return learn(task, change, "imitate", recording(task), *flags.split(), **options)


def at_steps(task, change, flags, steps):
    return imitate(task, change, f"--states-only {flags}", budget=("--steps", steps))


@benchmark(
    product(TASKS, CHANGES),
    LABELS
    | {"Demonstrator": SCORE, "`i2l`": SCORE}
    | dict.fromkeys(CONTROLS, SCORE)
    | {"`i2l`'s time": "{:.0f} s", "`gaifo`'s": "{:.0f} s"},
    parallel=True,
)
def i2l(task, change):
    own = [at_steps(task, change, f"--method i2l --seed {seed}", STEPS) for seed in SEEDS]
    controls = [at_steps(task, change, flags, STEPS) for flags in CONTROLS.values()]
    yield from (score(expert_policy(task), task, change), [found for _, found in own])
    yield from (found for _, found in controls)
    yield from (np.median([done.seconds for done, _ in own]), controls[1][0].seconds)


@benchmark(
    [("Hopper", GRAVITY, "paper", 5_000_000)]
    + [(task, GRAVITY, "quick", 1_500_000) for task in ("Hopper", "Walker2d")],
    LABELS | {"Preset": "`{}`", "Steps": "{:,}", "`i2l`": SCORE, "Time": "{:.0f} s"},
    parallel=True,
)
def longer_i2l(task, change, preset, steps):
    seeds = [0] if preset == "paper" else SEEDS
    flags = f"--method i2l --settings preset={preset}"
    results = [at_steps(task, change, f"{flags} --seed {seed}", steps) for seed in seeds]
    return [found for _, found in results], np.median([done.seconds for done, _ in results])


@benchmark(
    product(TASKS, CHANGES),
    LABELS | dict.fromkeys(["`match`", "Reference", "Ratio"], SCORE),
    parallel=True,
)
def match(task, change):
    """The reference is PPO on the true reward, from the best seed's policy."""
    options = {"budget": ("--seconds", MATCH_SECONDS), "episodes": MATCH_EPISODES}
    results = [imitate(task, change, f"--states-only --seed {seed}", **options) for seed in SEEDS]
    runs, scores = zip(*results, strict=True)
    best = runs[np.argmax(scores)]
    # Five times the default learning rate undoes the reduction that comes with --init.
    words = "train", "--method", "ppo", "--init", best.folder, "--settings", "learning_rate=3e-3"
    _, reference = learn(task, change, *words, **options)
    return scores, reference, np.median(scores) / reference


@benchmark(HOPPER_VARIANTS, {"Method": "{}", "Score": SCORE}, parallel=True)
def hopper(variant):
    env = f"{__spec__.name}:six_motor_hopper" if variant.endswith("six motors") else None
    seeds = SEEDS if variant == "`match`" else [0]
    flags = HOPPER_VARIANTS[variant]
    yield [imitate("Hopper", GRAVITY, f"{flags} --seed {seed}", env=env)[1] for seed in seeds]


if __name__ == "__main__":
    main(globals())
