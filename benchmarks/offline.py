"""Offline RL on regenerated data sets and on real logs."""

import json
from functools import cache, partial
from itertools import product
from statistics import fmean

import h5py
import numpy as np

import sojourn
from benchmarks.harness import (
    DATA,
    SEEDS,
    mean_return,
    one_per_core,
    outcome_of_checks,
    run,
    run_seeds,
    save_arrays,
    scratch_folder,
    steps_per_second,
)
from benchmarks.offline_data import LOCOMOTION, data_set, environment, normalised_score
from benchmarks.peers import run_peer
from benchmarks.runner import benchmark, main, peak_flops

UPDATES, SHORT_SECONDS = 20_000, 45
CHEETAH, HOPPER = "halfcheetah-medium", "hopper-medium-replay"
SETS = (CHEETAH, HOPPER, "walker2d-medium-expert", "maze-medium", "door-expert")
SETS += ("maze-large", "pen-expert", "pen-cloned", "door-human")
SHORT_VERDICT = "verdict.members=2", "verdict.dynamics.updates=100", "verdict.episodes=2"
"""For the methods whose policy does not depend on the off-policy evaluation."""
OTHER_METHODS = [
    method.name
    for method in sojourn.methods()
    if method.job == "offline" and method.name not in ("improve", "bc", "sdm-gan")
]
LOGS = {
    "Pendulum-v1": "d3rlpy/pendulum_replay.h5",
    "CartPole-v0": "d3rlpy/cartpole_replay.h5",
    "Acrobot-v1": "csv/acrobot_dataset.csv",
}
SDM_SETTINGS = ("real=1", "matching=0", "cloning_kept=0", "matching=0 cloning_kept=0")
ABLATIONS = ("sdm-gan", *(f"sdm-gan {setting}" for setting in SDM_SETTINGS), "sdm-wgan")
ABLATED_SETS = HOPPER, "door-expert"
FIXED_UPDATES, SHORT_MODEL_FIT = ("--steps", 12_000), "models.updates=3000"
NETWORK_PASSES = {"td3-bc": 9 + 2.5, "iql": 6 + 2 + 4 + 3, "cql": 6 * 31 + 3 + 2 + 7}
"""In one update. A pass is one network over one batch, in one direction."""
SCORE, RATE = "{:.1f}", "{:,.0f}"


def score(name, policy):
    episodes = 10 if name.partition("-")[0] in LOCOMOTION else 50
    return normalised_score(name, mean_return(policy, partial(environment, name), episodes))


def train(method, data, *settings, seed=0, budget=("--steps", UPDATES)):
    words = ["--method", method, "--seed", seed, *budget, "--action-bounds", -1, 1]
    if settings:
        words += ["--settings", *settings]
    return run("offline", data, *words, may_diverge=True)


def train_seeds(method, name, *settings):
    return [train(method, data_set(name), *settings, seed=seed) for seed in SEEDS]


def log_score(name):
    logged = sojourn.inspect(data_set(name)).mean_return
    return None if logged is None else normalised_score(name, logged)


def selected_policy(done):
    """Which of its candidates `improve` saved, from the run's notes."""
    note = next(note for note in done.result["notes"] if note.startswith("Kept "))
    return note.removeprefix("Kept ").partition(",")[0]


@benchmark(
    SETS,
    {"Data set": "{}", "Log": SCORE, "`improve`": SCORE, "Selected policy": "{}"}
    | {"Its checks": "{}", "Time": "{:.0f} s", "Peak memory": "{:,.0f} MB"},
    parallel=True,
)
def improve(name):
    runs = train_seeds("improve", name)
    checks = [[check["passed"] for check in done.result["checks"]] for done in runs]
    return (
        log_score(name),
        [score(name, done.policy) for done in runs],
        list(dict.fromkeys(map(selected_policy, runs))),
        list(dict.fromkeys(map(outcome_of_checks, checks))),
        fmean(done.seconds for done in runs),
        max(done.megabytes for done in runs),
    )


@benchmark(
    SETS,
    {"Data set": "{}", "Steps": "{:,}", "Log": SCORE, "`bc`": SCORE, "`sdm-gan`": SCORE}
    | {"Time of `bc`": "{:.0f} s", "Time of `sdm-gan`": "{:.0f} s"},
    parallel=True,
)
def sets(name):
    by_method = [train_seeds(method, name, *SHORT_VERDICT) for method in ("bc", "sdm-gan")]
    scores = [[score(name, done.policy) for done in runs] for runs in by_method]
    seconds = [fmean(done.seconds for done in runs) for runs in by_method]
    return sojourn.inspect(data_set(name)).steps, log_score(name), *scores, *seconds


@benchmark(
    OTHER_METHODS,
    {"Method": "`{}`"} | dict.fromkeys([*SETS, "Mean"], SCORE) | {"Mean time": "{:.0f} s"},
    parallel=True,
)
def methods(method):
    runs = {name: train(method, data_set(name), *SHORT_VERDICT) for name in SETS}
    scores = [score(name, done.policy) for name, done in runs.items()]
    return *scores, fmean(scores), fmean(done.seconds for done in runs.values())


@benchmark(
    ["bc", "algaedice", "algaedice preset=paper"],
    {"Method and setting": "`{}`", "Score": SCORE},
    parallel=True,
)
def algaedice(variant):
    method, *settings = variant.split()
    runs = train_seeds(method, CHEETAH, *SHORT_VERDICT, *settings)
    return [[score(CHEETAH, done.policy) for done in runs]]


@benchmark(
    LOGS,
    {"Task": "{}", "Log": "{:.0f}", "`bc`": "{:.0f}", "`improve`": "{:.0f}"}
    | {"Its verdict": "{}", "Its time": "{:.0f} s"},
    parallel=True,
)
def logs(env):
    path = DATA / LOGS[env]
    cloned, improved = (run("offline", path, "--method", method) for method in ("bc", "improve"))
    returns = [mean_return(done.policy, env, 100) for done in (cloned, improved)]
    verdict = improved.result["verdict"]["verdict"]
    return sojourn.inspect(path).mean_return, *returns, verdict, improved.seconds


@benchmark(
    ABLATIONS, {"Method and setting": "`{}`"} | dict.fromkeys(ABLATED_SETS, SCORE), parallel=True
)
def ablations(variant):
    method, *settings = variant.split()
    settings += [SHORT_MODEL_FIT, *SHORT_VERDICT]
    return [
        score(name, train(method, data_set(name), *settings, budget=FIXED_UPDATES).policy)
        for name in ABLATED_SETS
    ]


@benchmark(
    ["improve", "sdm-gan"],
    {"Method": "`{}`", "Unscaled": SCORE, "Rewards x 1,000": SCORE, "Observations x 1,000": SCORE},
    parallel=True,
)
def scales(method):
    def scaled_score(reward_scale, obs_scale):
        factors = {"rewards": reward_scale, "observations": obs_scale}
        factors["next_observations"] = obs_scale
        with h5py.File(data_set(HOPPER)) as file:
            data = save_arrays({key: file[key][:] * factors.get(key, 1) for key in file})
        settings = [SHORT_MODEL_FIT] if method == "sdm-gan" else []
        policy = train(method, data, *settings, budget=FIXED_UPDATES).policy
        return score(HOPPER, lambda obs: policy(obs_scale * obs))

    return scaled_score(1, 1), scaled_score(1000, 1), scaled_score(1, 1000)


def d3rlpy(method, width, batch_size, seconds):
    """The peer's updates a second, and its policy."""
    out = scratch_folder() / "actor.npz"
    words = data_set(HOPPER), method, out, width, batch_size, seconds
    rate = run_peer("d3rlpy", "d3rlpy_offline.py", *words)[0]["updates_per_second"]
    saved = dict(np.load(out))

    def act(obs):
        x = (obs - saved["mean"]) / saved["std"]
        for layer in (0, 2, 4):
            x = (x.clip(0) if layer else x) @ saved[f"arr_{layer}"].T + saved[f"arr_{layer + 1}"]
        return np.tanh(x)

    np.testing.assert_allclose(act(saved["probe"]), saved["action"], atol=1e-3)
    return rate, act


@benchmark(
    [("Sojourn", "improve"), ("d3rlpy", "td3-bc"), ("d3rlpy", "iql")],
    {"Library": "{}", "Method": "`{}`", "Time": "{} s", "Score": SCORE},
    parallel=True,
)
def peers(library, method):
    if library == "d3rlpy":
        return 5 * SHORT_SECONDS, score(HOPPER, d3rlpy(method, 256, 256, 5 * SHORT_SECONDS)[1])
    budget = "--seconds", SHORT_SECONDS
    runs = one_per_core(lambda s: train(method, data_set(HOPPER), seed=s, budget=budget), SEEDS)
    return SHORT_SECONDS, [score(HOPPER, done.policy) for done in runs]


@cache
def offline_policy():
    return run("offline", data_set(HOPPER), "--seconds", SHORT_SECONDS)


@benchmark(
    [("ppo", 300_000), ("n-step-sac", 100_000)],
    {"Method": "`{}`", "Steps": "{:,}"}
    | dict.fromkeys(["Offline policy", "Worst evaluation", "Saved policy"], SCORE),
)
def fine_tuning(method, steps):
    start = offline_policy()
    words = "--env", LOCOMOTION["hopper"], "--init", start.folder, "--method", method
    runs = run_seeds(
        "train", *words, "--steps", steps, "--settings", f"evaluation_interval={steps // 10}"
    )
    lowest = [min(row["return"] for row in done.evaluations[1:]) for done in runs]
    worst = [normalised_score(HOPPER, each) for each in lowest]
    return score(HOPPER, start.policy), worst, [score(HOPPER, done.policy) for done in runs]


@benchmark(
    [(method, size, size) for size, method in product((256, 128), NETWORK_PASSES)],
    {"Method": "`{}`", "Layers": "2x{}", "Batch": "{}", "Sojourn": RATE, "d3rlpy": RATE}
    | {"Ratio": "{:.1f}", "Compute bound": RATE, "Fraction of the bound": "{:.0%}"},
)
def speed(method, width, batch_size):
    settings = {"hidden": [width, width], "batch_size": batch_size, "layer_norm": False}
    settings |= {"verdict.dynamics.updates": 100, "verdict.members": 2}
    if method == "cql":
        settings["proposals"] = 10
    words = "--method", method, "--seconds", 30 if method == "cql" else 13
    done = run("offline", data_set(HOPPER), *words, "--settings", json.dumps(settings))
    rate = steps_per_second(row for row in done.metrics if row["stage"] == "learn")
    peer, _ = d3rlpy(method, width, batch_size, 3)
    bound = peak_flops() / (NETWORK_PASSES[method] * 2 * batch_size * width * (width + 14))
    return rate, peer, rate / peer, bound, rate / bound


if __name__ == "__main__":
    main(globals())
