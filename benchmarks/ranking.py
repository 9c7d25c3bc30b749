"""How well the distance ranks the checkpoints of runs, with an idle and a random policy added."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.stats import spearmanr

import sojourn
from benchmarks.harness import TEST_SEED, scratch_folder
from sojourn.algorithms.imitation.matching import prepare_matching
from sojourn.evaluation.rollouts import rollout_episodes
from sojourn.networks.policy_file import save_policy
from sojourn.parts import Match
from sojourn.simulators.rollouts import mean_return, success_rate

MAX_CHECKPOINTS = 6
"""Of each run, evenly spaced."""
STEPS_PER_CHECKPOINT = 4000
CLEAR_GAP = 0.2
"""A difference in the true score, as a share of its range, that is taken to be more than noise."""
RANKING_COLUMNS = {"Rank correlation": "{:.2f}", "Clear pairs in order": "{:.0%}"}


@dataclass(frozen=True)
class SavingCheckpoints(Match):
    """`match`, which also saves every policy that it evaluates."""

    def solve(self, run, problem):
        save_if_best, numbers = run.save_if_best, count()

        def save(stage, policy, **options):
            save_policy(policy, run.folder.path / f"candidate-{next(numbers):04}.safetensors")
            save_if_best(stage, policy, **options)

        run.save_if_best = save
        super().solve(run, problem)


METHOD = "--method", f"{__name__}:SavingCheckpoints"


class MeasuredError(Exception):
    """Ends a run that has nothing to train. Its arguments are (distance, true score) pairs."""


@dataclass(frozen=True)
class Measuring(Match):
    """Sets up the distance as `match` does, and scores policies by it from common start states."""

    paths: tuple[str, ...] = ()

    def solve(self, run, problem):
        evaluator, task = prepare_matching(run, problem, problem.demos).evaluator, problem.task
        actions, rng = task.spaces.actions, np.random.default_rng(0)
        size = max(STEPS_PER_CHECKPOINT // task.max_steps, 4)

        def scores(policy):
            episodes = rollout_episodes(policy, task, size, TEST_SEED)
            rate = success_rate(episodes)
            return evaluator.loss(episodes), mean_return(episodes) if rate is None else rate

        def idle(_):
            return actions.to_task(np.zeros(actions.size))

        def random(_):
            return actions.to_task(actions.random(rng, 1)[0])

        raise MeasuredError(*map(scores, [idle, random, *map(sojourn.load_policy, self.paths)]))


def checkpoints(done):
    paths = sorted(map(str, done.folder.glob("candidate-*")))
    return [paths[i] for i in set(np.linspace(0, len(paths) - 1, MAX_CHECKPOINTS, dtype=int))]


def ranking(runs, data, env):
    """`RANKING_COLUMNS`, for runs of `METHOD`. The true score is the success rate, or the return.

    Spearman's correlation is low where most checkpoints are equally good, whatever the measure.
    The second figure counts only the pairs whose true scores differ by `CLEAR_GAP`.
    """
    method = Measuring(paths=tuple(path for done in runs for path in checkpoints(done)))
    try:
        options = {"states_only": True, "out": scratch_folder(), "quiet": True}
        sojourn.imitate(data, env, method=method, **options)
    except MeasuredError as measured:
        distance, score = np.transpose(measured.args)
    is_better = score[:, None] - score > CLEAR_GAP * np.ptp(score)
    return -spearmanr(distance, score).statistic, (distance[:, None] < distance)[is_better].mean()
