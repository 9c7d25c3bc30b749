"""Print the steady steps a second of Stable-Baselines3 or SBX. Runs in the peer's environment."""

import argparse
import importlib
import json
import time

from stable_baselines3.common.env_util import make_vec_env


def build(library, method, env_id):
    if method == "ppo":
        return library.PPO(
            "MlpPolicy",
            make_vec_env(env_id, n_envs=16),
            n_steps=128,
            batch_size=256,
            n_epochs=10,
            policy_kwargs={"net_arch": [64, 64]},
            seed=0,
            device="cpu",
        )
    # Collecting 32 steps and then making 32 updates is SBX's fast path, and Sojourn's rhythm.
    return library.SAC(
        "MlpPolicy",
        make_vec_env(env_id, n_envs=1 if method == "sac" else 8),
        batch_size=256,
        learning_starts=256,
        train_freq=1 if method == "sac" else 4,
        gradient_steps=-1,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
        device="cpu",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("method", choices=["ppo", "sac", "sac-batched"])
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    args = parser.parse_args()

    model = build(importlib.import_module(args.library), args.method, args.env)
    model.learn(4096 if args.method == "ppo" else 384)  # compiles, and passes the random steps
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - started)
    print(json.dumps({"steps_per_second": rate}))


if __name__ == "__main__":
    main()
