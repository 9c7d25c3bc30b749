"""Steps a second of the `imitation` package's GAIL, AIRL or DAgger, after a first round."""

import json
import sys
import tempfile
import time

import numpy as np
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.algorithms.dagger import SimpleDAggerTrainer
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.util import logger
from imitation.util.util import make_vec_env
from imitation_gail import transitions
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy

ENVS, HORIZON, HIDDEN = 16, 128, (64, 64)

method, data, env_id = sys.argv[1:]
rng, quiet = np.random.default_rng(0), logger.configure(format_strs=[])
envs = make_vec_env(env_id, n_envs=ENVS, rng=rng)
spaces = envs.observation_space, envs.action_space


def adversarial():
    if method == "gail":
        kind, network = GAIL, BasicRewardNet(*spaces, hid_sizes=HIDDEN)
    else:
        kind = AIRL
        network = BasicShapedRewardNet(*spaces, reward_hid_sizes=HIDDEN, potential_hid_sizes=HIDDEN)
    trainer = kind(
        demonstrations=transitions(np.load(data), 128),
        demo_batch_size=128,
        n_disc_updates_per_round=16,
        venv=envs,
        gen_algo=PPO("MlpPolicy", envs, n_steps=HORIZON, batch_size=256, n_epochs=10),
        reward_net=network,
        custom_logger=quiet,
    )
    trainer.train(ENVS * HORIZON)
    return lambda: trainer.train(steps := 8 * ENVS * HORIZON) or steps


def dagger():
    """One round: an episode in each environment, and a quarter as many updates as steps."""
    student, expert = (ActorCriticPolicy(*spaces, lambda _: 1e-3) for _ in range(2))
    names = {"observation_space": spaces[0], "action_space": spaces[1]}
    cloner = BC(**names, policy=student, batch_size=128, rng=rng, custom_logger=quiet)
    trainer = SimpleDAggerTrainer(
        venv=envs,
        scratch_dir=scratch.name,
        expert_policy=expert,
        bc_trainer=cloner,
        rng=rng,
        custom_logger=quiet,
    )
    steps = ENVS * 1000
    updates = {"n_batches": steps // 4, "progress_bar": False, "log_rollouts_venv": None}
    return lambda: trainer.train(steps, bc_train_kwargs=updates) or steps


scratch = tempfile.TemporaryDirectory()
work = dagger() if method == "dagger" else adversarial()
started = time.perf_counter()
print(json.dumps({"steps_per_second": work() / (time.perf_counter() - started)}))
