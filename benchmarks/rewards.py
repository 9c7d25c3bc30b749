"""True returns of new policies that are trained on learned rewards."""

from functools import cache, partial
from statistics import fmean

import numpy as np

import sojourn
from benchmarks import processes
from benchmarks.harness import (
    SEEDS,
    TEST_SEED,
    mean_return,
    one_per_core,
    record_episodes,
    run,
    scratch_folder,
)
from benchmarks.runner import benchmark, main
from benchmarks.tasks import docking_expert

DOCKING, CHEETAH = "benchmarks.tasks:docking", "HalfCheetah-v5"
TRANSFERS = {
    "maze": ("sojourn/MazeGapLeft-v0", "sojourn/MazeGapRight-v0", SEEDS),
    "ant": ("sojourn/Ant-v0", "sojourn/DisabledAnt-v0", [0]),
}
"""The source task, the target task and the seeds."""
TRANSFER_STEPS = {
    "maze": {"expert": 100_000, "reward": 300_000, "gail": 135_000, "policy": 150_000},
    "ant": {"expert": 500_000, "reward": 700_000, "gail": 315_000, "policy": 500_000},
}
GAIL, TRUE_REWARD = "`gail`, transferred", "PPO on the true reward"
AIRL_VIEWS = {"PPO on `airl`'s g(s)": "s", "PPO on `airl`'s g(s, a)": "sa"}
SET_POINT_EXPERTS = {
    # With its usual gain, this expert would make up for a weaker pump by itself.
    "two_tanks": partial(processes.two_tanks_expert, gain=3),
    "kiln": processes.kiln_expert,
}
WEAK, SET_POINT_STEPS = 0.6, 100_000


def true_preference(first, second):
    """Prefers the segment with the higher true return."""
    lead = first["rewards"].sum() - second["rewards"].sum()
    return "tie" if lead == 0 else bool(lead > 0)


def random_preference(first, second):
    return bool(np.sin(1e6 * first["observations"].sum()) > 0)


def docking_preference(first, second):
    """Prefers the segment that docks, or else the one that ends nearer the dock."""

    def cost(segment):
        distance = np.linalg.norm(segment["observations"][-1])
        return 0 if segment["terminated"] and distance < 1 else distance

    return "tie" if cost(first) == cost(second) else bool(cost(first) < cost(second))


def evaluate(done, env, episodes=10):
    return sojourn.evaluate(done.folder, env, episodes=episodes, seed=TEST_SEED)


def ppo(env, steps, *words):
    return run("train", "--env", env, "--method", "ppo", "--steps", steps, *words)


def ppo_on_learned_reward(env, steps, seed, *words, target=None):
    """Learn a reward in `env`, and train in `target`. Gives that run and the reward's seconds."""
    reward = run("reward", *words, "--env", env, "--seed", seed)
    return ppo(target or env, steps, "--reward", reward.folder, "--seed", seed), reward.seconds


@cache
def transfer_demonstrations(task):
    source = TRANSFERS[task][0]
    return record_episodes(ppo(source, TRANSFER_STEPS[task]["expert"]).folder, source, 20)


@cache
def transfer_returns(task, policy):
    source, target, seeds = TRANSFERS[task]
    steps, demos = TRANSFER_STEPS[task], transfer_demonstrations(task)

    def target_return(seed):
        if policy == TRUE_REWARD:
            done = ppo(target, steps["policy"], "--seed", seed)
        elif policy == GAIL:
            words = "--env", source, "--method", "gail", "--steps", steps["gail"], "--seed", seed
            done = run("imitate", demos, *words)
        else:
            view = f"discriminator.view={AIRL_VIEWS[policy]}"
            words = demos, "--steps", steps["reward"], "--settings", view
            done, _ = ppo_on_learned_reward(source, steps["policy"], seed, *words, target=target)
        return evaluate(done, target).mean_return

    return list(one_per_core(target_return, seeds))


@benchmark(
    [(task, policy) for task in TRANSFERS for policy in (GAIL, TRUE_REWARD, *AIRL_VIEWS)],
    {"Task": "{}", "Policy": "{}", "Return": "{:.1f}", "Gap closed": "{:.0%}"},
)
def transfer(task, policy):
    returns = transfer_returns(task, policy)
    if policy not in AIRL_VIEWS:
        return returns, None
    low, high = (fmean(transfer_returns(task, each)) for each in (GAIL, TRUE_REWARD))
    return returns, (fmean(returns) - low) / (high - low)


@benchmark(
    SET_POINT_EXPERTS,
    {"Task": "`{}`"}
    | dict.fromkeys(["Constant action", "Expert", "`airl`'s policy"], "{:.0f}")
    | dict.fromkeys(["Weak: expert", "Weak: true reward", "Weak: `airl`'s reward"], "{:.0f}")
    | {"Gap closed": "{:.2f}"},
    parallel=True,
)
def set_points(task):
    env, expert, name = getattr(processes, task), SET_POINT_EXPERTS[task], processes.__name__
    score = partial(mean_return, env=env, episodes=50)
    weak_score = partial(score, env=partial(env, WEAK))
    data, middle = record_episodes(expert, env, 20), env().action_space.high / 2

    def retrained(seed, *words):
        weak = "--env", f"{name}:{task}", "--env-kwargs", f"strength={WEAK}"
        done = run("train", *weak, "--steps", SET_POINT_STEPS, "--seed", seed, *words)
        return weak_score(done.policy)

    rewards = {
        seed: run("reward", data, "--env", f"{name}:{task}", "--seed", seed) for seed in SEEDS
    }
    yield from (score(lambda _: middle), score(expert))
    yield [score(done.policy) for done in rewards.values()]
    low, high = weak_score(expert), retrained(0)
    returns = [retrained(seed, "--reward", done.folder) for seed, done in rewards.items()]
    yield from (low, high, returns, [(each - low) / (high - low) for each in returns])


@cache
def suboptimal_cheetahs():
    """A folder of three episodes from each of six short runs, its best file, and their returns."""
    folder, returns = scratch_folder(), {}
    runs = one_per_core(lambda steps: ppo(CHEETAH, steps), range(20_000, 120_001, 20_000))
    for at, done in enumerate(runs):
        path = folder / f"{at}.npz"
        returns[path] = sojourn.record(done.folder, CHEETAH, episodes=3, out=path).returns
    best = max(returns, key=lambda path: max(returns[path]))
    return folder, best, returns[best]


@benchmark(
    ["best demonstration", "best run's policy", "`bc` of the best run", "`t-rex`", "`d-rex`"],
    {"Policy": "{}", "Return": "{:.0f}", "Time to learn the reward": "{:.0f} s"},
)
def ranked(policy):
    folder, best, returns = suboptimal_cheetahs()
    if policy == "best demonstration":
        return max(returns), None
    if policy == "best run's policy":
        return fmean(returns), None
    if policy == "`bc` of the best run":
        clone = run("imitate", best, "--env", CHEETAH, "--method", "bc")
        return evaluate(clone, CHEETAH).mean_return, None
    words = folder if policy == "`t-rex`" else best, "--method", policy.strip("`")
    found = one_per_core(lambda s: ppo_on_learned_reward(CHEETAH, 1_000_000, s, *words), SEEDS)
    runs, seconds = zip(*found, strict=True)
    return [evaluate(done, CHEETAH).mean_return for done in runs], max(seconds)


@benchmark(
    ["true", "random"],
    {"Preferences": "{}", "The run's own policy": "{:.0f}", "New SAC policy": "{:.0f}"}
    | {"Time to learn the reward": "{:.0f} s"},
)
def pendulum(preferences):
    env, labeller = "Pendulum-v1", f"{__spec__.name}:{preferences}_preference"

    def measure(seed):
        common = "--env", env, "--seed", seed
        reward = run("reward", *common, "--comparisons", labeller)
        new = run("train", *common, "--reward", reward.folder, "--steps", 10_000)
        return *(evaluate(done, env, 100).mean_return for done in (reward, new)), reward.seconds

    seeds = SEEDS if preferences == "true" else [0]
    own, new, seconds = zip(*one_per_core(measure, seeds), strict=True)
    return own, new, max(seconds)


def mixed_skill_docking():
    rng, folder = np.random.default_rng(0), scratch_folder()
    for at, skill in enumerate((1, 0.5, 0.2, 0.1, 0.05, 0)):

        def pilot(obs, skill=skill):
            return skill * docking_expert(obs) + (1 - skill) * rng.uniform(-1, 1, 2)

        sojourn.record(pilot, DOCKING, episodes=20, seed=100 * at, out=folder / f"{at}.npz")
    return folder


@benchmark(
    ["airl", "t-rex", "d-rex", "preferences", "true"],
    {"Reward": "`{}`", "Success": "{:.0%}", "Return": "{:.1f}"},
    parallel=True,
)
def docking(reward):
    if reward == "true":
        done = ppo(DOCKING, 150_000)
    else:
        if reward == "preferences":
            words = "--comparisons", f"{__spec__.name}:docking_preference", "--steps", 150_000
        elif reward == "t-rex":
            words = mixed_skill_docking(), "--method", reward
        else:
            flags = ("--steps", 400_000) if reward == "airl" else ("--method", reward)
            words = record_episodes(docking_expert, DOCKING, 20), *flags
        done, _ = ppo_on_learned_reward(DOCKING, 150_000, 0, *words)
    found = evaluate(done, DOCKING, 100)
    return found.success_rate, found.mean_return


if __name__ == "__main__":
    main(globals())
