"""Exploration noise of each colour."""

import sys

import numpy as np

from benchmarks.figures import figure
from benchmarks.harness import SEEDS, plain_return, row, spread, swept
from sojourn.maths.noise import noise

CAR, SOLVED = "MountainCarContinuous-v0", 80
COLOURS = ("white", "ou", "pink")
CONTESTS = (
    ("sac", "Pendulum-v1", 5000, "pink"),
    ("sac", "HalfCheetah-v5", 15_000, "pink"),
    ("td3", CAR, 20_000, "pink"),
    ("ppo", "Hopper-v5", 150_000, 0.5),
)


def train(method, env, steps, seeds, **noise):
    runs = swept("train", method=method, env=env, steps=steps, seeds=seeds, **noise)
    return [plain_return(done.policy, env) for done in runs], [done.metrics for done in runs]


def mountain_car():
    arms = {f"{colour}, scale 0.3": {"noise": colour, "noise_scale": 0.3} for colour in COLOURS}
    curves = {}
    for name, options in (arms | {"pink": {"noise": "pink"}}).items():
        returns, curves[name] = train("sac", CAR, 20_000, 10, **options)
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
        white, coloured = (
            train(method, env, steps, len(SEEDS), noise=each)[0] for each in ("white", colour)
        )
        row(method, env, steps, spread(white, 0), colour, spread(coloured, 0))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mountain_car", "defaults"):
        {"mountain_car": mountain_car, "defaults": defaults}[name]()
