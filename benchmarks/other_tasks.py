"""`match` at its defaults on other people's recordings, on arms, and on black-box processes."""

from functools import partial
from itertools import product
from statistics import fmean, median

import numpy as np

from benchmarks import arms, processes, tasks
from benchmarks.harness import (
    DATA,
    TEST_SEED,
    cached,
    make,
    mean_return,
    record_episodes,
    run,
    run_seeds,
)
from benchmarks.ranking import METHOD, RANKING_COLUMNS, ranking
from benchmarks.runner import benchmark, main

RECORDINGS = {
    "opolo/humanoid": ("Humanoid-v4", 5087, 840),
    "dm_control/walker_walk": ("dm_control/walker-walk-v0", 992, 130),
    "dm_control/cheetah_run": ("dm_control/cheetah-run-v0", 878, 130),
    "opolo/hopper": ("Hopper-v4", 3590, 60),
    "opolo/halfcheetah": ("HalfCheetah-v4", 7560, 60),
}
"""Each recording's environment, mean return and budget in seconds."""
HELD_OUT_BODIES = {"finger-spin": 150_000, "quadruped-walk": 400_000}
"""dm_control tasks on which no default was tuned, and the steps that train an expert for each."""
BODY_SECONDS, PROCESS_SECONDS = 130, 20
FETCH = "sojourn/FetchPickAndPlace-v0"
ARM_SECONDS = {"states": 120, "actions": 60}
ARM_EPISODES = 30
PROCESSES = {
    "two_tanks": processes,
    "kiln": processes,
    "crane": processes,
    "boiler": tasks,
    "docking": tasks,
}
DEMONSTRATIONS = 10
SCORE, SECONDS = "{:.2f}", "{:.0f} s"
RUN_COLUMNS = {"Time": SECONDS} | RANKING_COLUMNS


def imitate(data, env, score, *words):
    """Each seed's `score`, and then `RUN_COLUMNS`."""
    runs = run_seeds("imitate", data, *METHOD, *words)
    seconds = median(done.seconds for done in runs)
    return [score(done.policy) for done in runs], seconds, *ranking(runs, data, env)


def imitate_body(data, env, expert_return, seconds):
    def score(policy):
        plain = f"shimmy:{env}" if env.startswith("dm_control") else env
        return mean_return(policy, plain) / expert_return

    return imitate(data, env, score, "--env", env, "--states-only", "--seconds", seconds)


@benchmark(
    RECORDINGS,
    {"Recording": "`{}`", "Budget": SECONDS, "Score": SCORE} | RUN_COLUMNS,
    parallel=True,
)
def recordings(name):
    env, expert_return, seconds = RECORDINGS[name]
    return seconds, *imitate_body(DATA / f"{name}.npz", env, expert_return, seconds)


def trained_recording(task):
    """The path of episodes by an expert that is trained on the task's reward."""
    env = f"dm_control/{task}-v0"

    def record():
        expert = run("train", "--env", env, "--steps", HELD_OUT_BODIES[task])
        return record_episodes(expert.policy, env, DEMONSTRATIONS)

    return cached(f"dm_control/{task}.npz", record)


@benchmark(
    HELD_OUT_BODIES,
    {"Task": "{}", "Expert's return": "{:.0f}", "Score": SCORE} | RUN_COLUMNS,
    parallel=True,
)
def held_out_bodies(task):
    data = trained_recording(task)
    expert_return = np.load(data)["rewards"].sum() / DEMONSTRATIONS
    return expert_return, *imitate_body(data, f"dm_control/{task}-v0", expert_return, BODY_SECONDS)


def success_rate(policy, env, *, at_any_step):
    """Meta-World counts success at any step, and Fetch at the last."""

    def succeeds(seed):
        obs, _ = env.reset(seed=seed)
        while True:
            obs, _, _, truncated, info = env.step(policy(obs))
            success = bool(info.get("success", info.get("is_success")))
            if truncated or (success and at_any_step):
                return success

    return fmean(map(succeeds, range(TEST_SEED, TEST_SEED + ARM_EPISODES)))


def imitate_arm(task, given):
    """The cells of `ARM_COLUMNS` after the labels."""
    if task == "FetchPickAndPlace":
        env, expert, words = FETCH, arms.fetch_expert, [FETCH]
    else:
        env, expert = partial(arms.meta_world, task), arms.meta_world_expert(task)
        words = ["benchmarks.arms:meta_world", "--env-kwargs", f"task={task}"]
    data = cached(f"arms/{task}.npz", lambda: record_episodes(expert, env, DEMONSTRATIONS))
    score = partial(success_rate, env=make(env), at_any_step=env is not FETCH)
    words = ["--env", *words, "--seconds", ARM_SECONDS[given]]
    if given == "states":
        return score(expert), None, *imitate(data, env, score, *words, "--states-only")
    clone = run("imitate", data, "--method", "bc").policy
    return None, score(clone), *imitate(data, env, score, *words)


ARM_COLUMNS = (
    {"Task": "{}", "Given": "{}"}
    | dict.fromkeys(["Expert", "`bc`", "`match`"], "{:.0%}")
    | RUN_COLUMNS
)


@benchmark(product((*arms.TUNED, "FetchPickAndPlace"), ARM_SECONDS), ARM_COLUMNS, parallel=True)
def tuned_arms(task, given):
    return imitate_arm(task, given)


@benchmark(product(arms.HELD_OUT, ARM_SECONDS), ARM_COLUMNS, parallel=True)
def held_out_arms(task, given):
    return imitate_arm(task, given)


@benchmark(PROCESSES, {"Task": "`{}`", "Score": SCORE} | RUN_COLUMNS, parallel=True)
def black_box(task):
    module = PROCESSES[task]
    env, expert = getattr(module, task), getattr(module, f"{task}_expert")
    space = make(env).action_space
    middle = np.mean([space.low, space.high], axis=0)
    low, high = (mean_return(policy, env, 100) for policy in (lambda _: middle, expert))

    def score(policy):
        return (mean_return(policy, env, 100) - low) / (high - low)

    data = record_episodes(expert, env, DEMONSTRATIONS, states_only=True)
    words = "--env", f"{module.__name__}:{task}", "--seconds", PROCESS_SECONDS
    return imitate(data, env, score, *words)


if __name__ == "__main__":
    main(globals())
