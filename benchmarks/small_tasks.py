"""States-only imitation on small tasks, from 0 for a constant action to 1 for the expert."""

import tempfile
from pathlib import Path

import numpy as np

import sojourn
from benchmarks import tasks
from benchmarks.harness import SEEDS, make, plain_return, row, run, spread, swept

EPISODES = 100


def experts():
    for env, method, steps in [("CartPole-v1", "ppo", 60_000), ("Pendulum-v1", "sac", 20_000)]:
        yield env, env, run("train", "--env", env, "--method", method, "--steps", steps).policy
    yield "benchmarks.tasks:docking", tasks.docking, tasks.docking_expert
    yield "benchmarks.tasks:boiler", tasks.boiler, tasks.boiler_expert


def measure(name, env, expert, data):
    space = make(env).action_space
    constant = 0 if space.shape == () else np.mean([space.low, space.high], axis=0)
    floor, top = (plain_return(policy, env, EPISODES) for policy in (lambda _: constant, expert))
    sojourn.record(expert, env, out=data, episodes=10, states_only=True)
    runs = swept("imitate", data=data, env=name, seeds=len(SEEDS))
    scores = [(plain_return(done.policy, env, EPISODES) - floor) / (top - floor) for done in runs]
    row(
        name,
        f"{floor:.0f}",
        f"{top:.0f}",
        spread(scores),
        spread([done.seconds for done in runs], 0),
    )


if __name__ == "__main__":
    for task in experts():
        with tempfile.TemporaryDirectory() as folder:
            measure(*task, Path(folder, "demonstrations.npz"))
