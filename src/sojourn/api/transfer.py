"""The public function that carries a policy from a simulator to a real system that it can call."""

from collections.abc import Mapping
from typing import Annotated, Unpack

from sojourn.api import options
from sojourn.core import config
from sojourn.core.config import Environment, EnvOptions, Option, PathLike
from sojourn.experiments.result import Transfer


def transfer(
    policy: Annotated[PathLike, Option("The simulator's policy.", "RUN", positional=True)],
    env: options.Env,
    *,
    real: Annotated[Environment, Option("The real system, named as --env is.", "ID")],
    out: Annotated[PathLike, Option("A new folder, or that of a transfer to continue.", "DIR")],
    real_kwargs: Annotated[config.Pairs, Option("Its arguments.", "KEY=VALUE")] = None,
    real_dynamics: Annotated[
        Mapping[str, float] | None, Option("Its --dynamics, if it is a simulator too.", "KEY=VALUE")
    ] = None,
    rounds: Annotated[int, Option("Rounds of recording, grounding and retraining.", "N")] = 3,
    real_steps: Annotated[int, Option("Real steps to record in each round.", "N")] = 3000,
    action_noise: Annotated[
        float, Option("Noise on those actions, in [-1, 1]; if discrete, a probability.", "S")
    ] = 0.15,
    episodes: Annotated[
        int, Option("Real episodes that score each policy. With 0, the last is kept.", "N")
    ] = 3,
    method: options.MethodChoice = None,
    settings: options.Settings = None,
    steps: Annotated[int, Option("Simulator steps of each retraining.", "N")] = 200_000,
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
    **keywords: Unpack[EnvOptions],
) -> Transfer:
    """Adapt a policy to a real system that can be called, by rounds of `ground` and `train`.

    Each round records the real system, grounds the simulator on all the logs so far with --method,
    and retrains the policy there. The policy with the highest real return is saved.
    """
    from sojourn.experiments.transfer import TransferPlan, run_transfer

    simulator = options.env_config(env, keywords, transfer)
    # One environment in this process, since there may be only one real system.
    system = config.EnvConfig(
        real, real_kwargs, real_dynamics, simulator.max_episode_steps, "gymnasium"
    )
    grounding = config.MethodConfig(method, settings)
    plan = TransferPlan(
        simulator, system, grounding, real_steps, action_noise, steps, episodes, seed
    )
    return run_transfer(plan, policy, rounds, out, quiet=quiet)
