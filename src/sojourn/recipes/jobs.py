"""The public training functions. They import what is heavy only when called, so help is instant."""

from collections.abc import Mapping
from typing import Annotated, Any

from sojourn.core.errors import InputError
from sojourn.core.settings import number, values
from sojourn.recipes import options
from sojourn.recipes.catalogue import configure
from sojourn.recipes.options import Option
from sojourn.training.budget import Budget
from sojourn.training.result import Result


def imitate(
    data: Annotated[
        options.PathLike | Mapping[str, Any],
        Option("Demonstrations: an npz file with D4RL's keys.", "DATA", positional=True),
    ],
    env: options.OptionalEnv = None,
    *,
    states_only: Annotated[bool, Option("Ignore any recorded actions.", form="flag")] = False,
    method: options.MethodChoice = None,
    steps: options.Steps = None,
    seconds: options.Seconds = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    ends: Annotated[
        str | None,
        Option("What the data's end flag marks, if that is ambiguous.", "terminal|timeout"),
    ] = None,
    action_bounds: Annotated[
        tuple[Any, Any] | None,
        Option("Keep actions within these: numbers, or lists with commas.", "LOW HIGH", "bounds"),
    ] = None,
    discrete: Annotated[
        bool | int,
        Option("Without --env: the actions are choices, N of them if given.", "[N]", "count"),
    ] = False,
    settings: options.Settings = None,
    env_kwargs: options.EnvKwargs = None,
    max_episode_steps: options.MaxEpisodeSteps = None,
    simulator: options.Backend = "auto",
    quiet: options.Quiet = False,
) -> Result:
    """Learn a policy from demonstrations, with or without their actions.

    The task's reward is only reported. The policy that is kept is the one whose episodes come
    closest to the demonstrations, and with no budget the run stops when they come no closer.
    """
    budget, seed = Budget.of(steps, seconds), number("seed", seed, int, 0)
    from sojourn.recipes.imitation.posing import pose, reason_for_default
    from sojourn.simulators.task import Task
    from sojourn.training.run import start_run

    name, imitator = configure("imitate", method or "match", settings)
    if env is None and env_kwargs:
        raise InputError("--env-kwargs was given without --env.")
    task = None if env is None else Task(env, env_kwargs, max_episode_steps, simulator)
    problem, notes = pose(
        data,
        task,
        name,
        imitator,
        states_only=states_only,
        ends=ends,
        action_bounds=action_bounds,
        discrete=discrete,
    )
    description = {
        "job": "imitate",
        "method": name,
        "seed": seed,
        "data": problem.name,
        "states_only": problem.demos.steps.action is None,
        "env": task and task.description,
        "settings": values(imitator),
    }
    with start_run(description, budget, out, quiet) as run:
        for note in notes if method else [*notes, reason_for_default(problem)]:
            run.note(note)
        imitator.fit(run, problem)
        return run.finish()


def train(
    env: options.Env,
    *,
    method: options.MethodChoice = None,
    steps: options.Steps = None,
    seconds: options.Seconds = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    settings: options.Settings = None,
    env_kwargs: options.EnvKwargs = None,
    max_episode_steps: options.MaxEpisodeSteps = None,
    simulator: options.Backend = "auto",
    quiet: options.Quiet = False,
) -> Result:
    """Learn a policy from the task's own reward.

    The policy that is kept is the one with the highest return in trials along the way. With no
    budget, ppo takes 1,000,000 steps, and sac and td3 take 100,000.
    """
    budget, seed = Budget.of(steps, seconds), number("seed", seed, int, 0)
    from sojourn.recipes.reinforcement import choose_learner, reinforce
    from sojourn.simulators.task import Task
    from sojourn.training.run import start_run

    task = Task(env, env_kwargs, max_episode_steps, simulator)
    default, reason = choose_learner(task.spaces)
    name, learner = configure("train", method or default, settings)
    learner.check(task.spaces)
    description = {
        "job": "train",
        "method": name,
        "seed": seed,
        "env": task.description,
        "settings": values(learner),
    }
    with start_run(description, budget, out, quiet) as run:
        if not method:
            run.note(reason)
        reinforce(run, task, learner)
        return run.finish()


def demo(
    *,
    steps: options.Steps = None,
    seconds: options.Seconds = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    quiet: options.Quiet = False,
) -> Result:
    """Teach a simulated hopper to hop from a bundled recording of states alone."""
    from importlib.resources import as_file, files

    with as_file(files("sojourn") / "assets" / "hopper_states.npz") as recording:
        return imitate(
            recording, "Hopper-v5", steps=steps, seconds=seconds, seed=seed, out=out, quiet=quiet
        )
