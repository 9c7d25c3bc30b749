"""RLlib's PPO with a policy for each agent, at `ippo`'s settings; and the simulator alone."""

import json
import time

from mpe2.simple_spread_v4 import parallel_env
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

ROUND, ROUNDS = 1024, 5

env, started = parallel_env(), time.perf_counter()
for _ in range(100):
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))
alone = 2500 / (time.perf_counter() - started)

register_env("spread", lambda _: ParallelPettingZooEnv(parallel_env()))
learner = (
    PPOConfig()
    .environment("spread")
    .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
    .multi_agent(policies=set(env.possible_agents), policy_mapping_fn=lambda agent, *_, **__: agent)
    .training(train_batch_size_per_learner=ROUND, minibatch_size=256, num_epochs=4)
    .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
    .build_algo()
)
learner.train()
started = time.perf_counter()
for _ in range(ROUNDS):
    learner.train()
rate = ROUNDS * ROUND / (time.perf_counter() - started)
print(json.dumps({"steps_per_second": round(rate), "simulator_alone": round(alone)}))
