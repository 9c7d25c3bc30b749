"""Multi-agent RL and imitation, on SMAX and on a particle task."""

import shutil
import timeit
from functools import cache, partial
from itertools import product
from statistics import median
from unittest.mock import patch

import jax

import sojourn
from benchmarks.harness import SEEDS, FinishedRun, cached, run, scratch_folder, steps_per_second
from benchmarks.peers import run_peer
from benchmarks.runner import benchmark, main
from sojourn.core.config import EnvConfig
from sojourn.simulators.task import TeamTask
from sojourn.training import collector, loop

KITING, HARDER_KITING, SPREAD = "3s_vs_4z", "3s_vs_5z", "simple_spread"
STEPS = {
    KITING: 600_000,
    HARDER_KITING: 3_000_000,
    SPREAD: 120_000,
    "3m": 2 * 10**6,
    "2s3z": 1_500_000,
    "5m_vs_6m": 2_500_000,
}
DEMONSTRATIONS, DEMONSTRATOR_SEED = 256, 100
TOLERANCE = 0.02
"""A return within this fraction of the demonstrators' has reached it."""
BATTLES = {
    ("3m", "ippo", STEPS["3m"]): [0],
    ("3m", "dm2", STEPS["3m"]): [0],
    ("2s3z", "ippo", STEPS["2s3z"]): SEEDS,
    ("2s3z", "ippo", 4_000_000): SEEDS,
    **{("2s3z", method, STEPS["2s3z"]): [0] for method in ("mappo", "qmix")},
    **{("5m_vs_6m", method, STEPS["5m_vs_6m"]): [0] for method in ("ippo", "dm2", "qmix")},
}
"""The seeds of each row."""
MIXED = "dm2 (mixed teams)"
METHODS = ("ippo", "dm2", MIXED, "dm2 matching.task_reward=0", "dm2-sil", "mappo", "qmix")
RATE = "{:,.0f}"


def env_id(task):
    return "mpe2.simple_spread_v4:parallel_env" if task == SPREAD else f"smax/{task}"


def coordinate(task, method, seed, *words, steps=None):
    """`method` may be followed by its settings."""
    method, *settings = method.split()
    if method == "dm2" and "--demos" not in words:
        words += "--demos", demonstrators(task) / "demos"
    words += "--env", env_id(task), "--method", method, "--steps", steps or STEPS[task]
    settings.insert(0, f"trial_steps={STEPS[task] // 30}")
    return run("coordinate", *words, "--seed", seed, "--settings", *settings)


def demonstrators(task, seed=DEMONSTRATOR_SEED):
    """The run of an IPPO team with the learners' budget. It holds their states in `demos`."""

    def create():
        folder = coordinate(task, "ippo", seed).folder
        options = {"episodes": DEMONSTRATIONS, "states_only": True}
        played = sojourn.record(folder, env_id(task), out=folder / "demos", **options)
        print(f"{task}, demonstrators of seed {seed}: {played}")
        return folder

    return cached(f"teams/{task}-{seed}", create)


def mixed_demonstrations(task):
    """Each agent's come from its counterpart in a different team."""
    folder = scratch_folder()
    for offset, agent in enumerate(sojourn.load_policy(demonstrators(task))):
        team = demonstrators(task, DEMONSTRATOR_SEED + offset)
        shutil.copytree(team / "demos" / agent, folder / agent)
    return folder


@cache
def target_return(task, seed):
    """The demonstrators' return on the evaluation episodes of this seed, less the tolerance."""
    first = coordinate(task, "ippo", seed, "--init", demonstrators(task), steps=1).metrics[0]
    return first["return"] - TOLERANCE * abs(first["return"])


def first_reaching(done, key, target):
    """The first evaluation of a saved policy with this figure at the target or above, if any."""
    return next((row for row in done.evaluations if row["kept"] and row[key] >= target), None)


@benchmark(
    BATTLES,
    {"Battle": "`{}`", "Method": "`{}`", "Steps": "{:,}", "Win rate": "{:.0%}"}
    | {"Seconds to 80%": "{:.0f}", "Seconds in all": "{:.0f}"},
    parallel=True,
)
def battles(task, method, steps):
    runs = [coordinate(task, method, seed, steps=steps) for seed in BATTLES[task, method, steps]]
    firsts = [first_reaching(done, "success", 0.8) for done in runs]
    return (
        [done.result["success_rate"] for done in runs],
        [row["seconds"] if row else "never" for row in firsts],
        [done.seconds for done in runs],
    )


@benchmark(
    [row for row in product([KITING, SPREAD], METHODS) if row != (SPREAD, MIXED)],
    {"Task": "`{}`", "Method and setting": "`{}`", "Thousand steps to the target": "{:.0f}"}
    | {"Win rate": "{:.0%}", "Return": "{:.1f}"},
    parallel=True,
)
def matching(task, method):
    steps, results = [], []
    for seed in SEEDS if method in ("ippo", "dm2", MIXED) else [0]:
        if method == MIXED:
            done = coordinate(task, "dm2", seed, "--demos", mixed_demonstrations(task))
        else:
            done = coordinate(task, method, seed)
        first = first_reaching(done, "return", target_return(task, seed))
        steps.append(first["steps"] / 1000 if first else "never")
        results.append(done.result)
    if task == SPREAD:
        return steps, None, [result["mean_return"] for result in results]
    return steps, [result["success_rate"] for result in results], None


@benchmark(
    [(HARDER_KITING, 200_000)],
    {"Battle": "`{}`", "Steps": "{:,}", "Demonstrators": "{:.0%}"}
    | {"`ippo`": "{:.0%}", "`dm2`": "{:.0%}", "`ippo`'s time": "{:.0f} s", "`dm2`'s": "{:.0f} s"},
    parallel=True,
)
def equal_steps(task, steps):
    yield FinishedRun(demonstrators(task), 0).result["success_rate"]
    runs = [[coordinate(task, m, seed, steps=steps) for seed in SEEDS] for m in ("ippo", "dm2")]
    yield from ([done.result["success_rate"] for done in each] for each in runs)
    yield from (median(done.seconds for done in each) for each in runs)


def ippo_rate(task, steps):
    done = run("coordinate", "--env", env_id(task), "--steps", steps)
    return steps_per_second(done.logged("policy_loss")[1:])


def median_seconds(call):
    return median(timeit.repeat(lambda: jax.block_until_ready(call()), number=1, repeat=15))


def component_rates(env):
    """Steps a second of the simulator alone, and of the networks alone: acting, then updating."""
    with patch.object(loop, "train_round", wraps=loop.train_round) as spy:
        sojourn.coordinate(env, steps=1, quiet=True, out=scratch_folder())
    learner, _, state, batches, *_ = arguments = spy.call_args_list[0].args
    obs, actions = jax.device_put((batches.steps.obs[0], batches.steps.action[0]))
    policy, key = loop.policy_of(learner, state), jax.random.PRNGKey(0)
    act = partial(
        collector._sample, (policy.scaler, policy.actor), policy.initial_memory(obs.shape[1])
    )
    act_all = jax.jit(lambda obs: jax.lax.map(lambda now: act(now, key), obs))
    battle, keys = TeamTask(EnvConfig(env)).jax_env, jax.random.split(key, obs.shape[1])

    @jax.jit
    def simulate(start):
        return jax.lax.scan(partial(jax.vmap(battle.step), keys), start, actions)

    start, steps = jax.vmap(battle.reset)(keys)[0], actions[..., 0].size
    networks = median_seconds(lambda: act_all(obs))
    networks += median_seconds(lambda: loop.train_round(*arguments))
    return steps / median_seconds(lambda: simulate(start)), steps / networks


@benchmark(
    [KITING, "5m_vs_6m"],
    {"Battle": "`{}`", "Simulator alone": RATE, "Networks alone": RATE, "Both in series": RATE}
    | {"`ippo`": RATE, "Fraction of that": "{:.0%}"},
)
def speed(task):
    rate = ippo_rate(task, 400_000)
    simulator, networks = component_rates(env_id(task))
    bound = 1 / (1 / simulator + 1 / networks)
    return simulator, networks, bound, rate, rate / bound


@benchmark(
    [SPREAD],
    {"Task": "`{}`", "`ippo`": RATE, "RLlib": RATE, "Ratio": "{:.1f}"}
    | {"Simulator alone, one core": RATE},
)
def rllib(task):
    rate, peer = ippo_rate(task, 40_000), run_peer("rllib", "rllib_ippo.py")[0]
    return rate, peer["steps_per_second"], rate / peer["steps_per_second"], peer["simulator_alone"]


if __name__ == "__main__":
    main(globals())
