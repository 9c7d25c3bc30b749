"""Exploration noise of each colour."""

import sys
from itertools import product

import numpy as np

from benchmarks.figures import figure
from benchmarks.harness import SEEDS, one_per_core, plain_return, row, run, spread
from sojourn.maths.noise import noise

CAR, SOLVED = "MountainCarContinuous-v0", 80
COLOURS = ("white", "ou", "pink")
CONTESTS = (
    ("sac", "Pendulum-v1", 5000, "pink"),
    ("sac", "HalfCheetah-v5", 15_000, "pink"),
    ("td3", CAR, 20_000, "pink"),
    ("ppo", "Hopper-v5", 150_000, 0.5),
)


def train(method, env, steps, seed, *words, core):
    options = ("--method", method, "--env", env, "--steps", steps, "--seed", seed)
    done = run("train", *options, *words, core=core)
    return plain_return(done.policy, env), done.metrics


def mountain_car():
    arms = {f"{colour}, scale 0.3": ("--noise", colour, "--noise-scale", 0.3) for colour in COLOURS}
    arms["pink"] = ("--noise", "pink")
    curves = {}
    for name, words in arms.items():

        def cell(seed, core, words=words):
            return train("sac", CAR, 20_000, seed, *words, core=core)

        returns, curves[name] = zip(*one_per_core(cell, range(10)), strict=True)
        row(name, sum(each >= SOLVED for each in returns), spread(returns, 0))
    with figure("noise", len(COLOURS), 2, sharey="row") as (above, below):
        for colour, trace, learning in zip(COLOURS, above, below, strict=True):
            trace.plot(noise(np.random.default_rng(0), colour, (1000,)), lw=0.5)
            trace.set(title=colour, xlabel="step of an episode")
            for metrics in curves[f"{colour}, scale 0.3"]:
                trials = [(each["steps"], each["return"]) for each in metrics if "kept" in each]
                learning.plot(*zip(*trials, strict=True), color="C0", alpha=0.5)
            learning.set(xlabel="training steps")
        above[0].set(ylabel="noise")
        below[0].set(ylabel="return, for each of 10 seeds")


def defaults():
    for method, env, steps, colour in CONTESTS:

        def cell(job, core, fixed=(method, env, steps)):
            return train(*fixed, job[1], "--noise", job[0], core=core)[0]

        returns = list(one_per_core(cell, product(("white", colour), SEEDS)))
        row(method, env, steps, spread(returns[:3], 0), colour, spread(returns[3:], 0))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mountain_car", "defaults"):
        {"mountain_car": mountain_car, "defaults": defaults}[name]()
