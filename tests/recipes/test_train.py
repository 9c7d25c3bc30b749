from functools import partial

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import sojourn
from tests.toys import corridor, seek

BEST = 28.5
"""The corridor's optimal return, less a little. Standing still earns about 15."""


def test_the_bar_is_near_the_optimum():
    assert BEST - 0.5 < sojourn.evaluate(seek, corridor, episodes=100).mean_return < BEST + 1


@pytest.mark.parametrize(
    ("method", "steps", "options"),
    [
        ("ppo", 60_000, {}),
        ("ppo", 60_000, {"discrete": True}),
        ("ppo", 60_000, {"low": -np.inf, "high": np.inf}),
        ("trpo", 60_000, {}),
        ("trpo", 60_000, {"discrete": True}),
        ("sac", 4000, {"low": 10, "high": 50, "unit": 1e6, "offset": 3e6}),
        ("sac", 4000, {"discrete": True}),
        ("td3", 6000, {}),
    ],
)
def test_learners_solve_the_corridor(method, steps, options, seed):
    env = partial(corridor, **options)
    run = sojourn.train(env, method=method, steps=steps, seed=seed, quiet=True)
    assert sojourn.evaluate(run, env, episodes=100).mean_return > 0.93 * BEST


def test_a_users_vector_environment_trains():
    run = sojourn.train(
        lambda: SyncVectorEnv([corridor] * 16), method="ppo", steps=60_000, quiet=True
    )
    assert sojourn.evaluate(run, corridor, episodes=100).mean_return > 0.93 * BEST


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [("td3", {"discrete": True}, "use ppo or sac"), ("sac", {"high": np.inf}, "needs bounded")],
)
def test_pairings_that_cannot_work_are_refused(method, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.train(corridor, method=method, env_kwargs=options)
