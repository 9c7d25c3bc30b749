"""Time to 0.9 of the demonstrations' return: `match` from states, the peer's GAIL with actions."""

import math
from statistics import median

from benchmarks.harness import SEEDS, imitate, one_per_core, recording, row, spread
from benchmarks.peers import run_peer

GOAL, HANDICAP = 0.9, 20
BUDGETS = (10, 12, 15, 18, 20, 25, 30, 45, 60)


def our_time(task):
    """The wall time of the smallest budget whose median saved policy reaches the goal."""
    for seconds in BUDGETS:
        options = ("--states-only", "--seconds", seconds)
        runs, scores = zip(*(imitate(task, *options, "--seed", s) for s in SEEDS), strict=True)
        row(
            task,
            f"match, --seconds {seconds}",
            spread([run.seconds for run in runs], 1),
            spread(scores),
        )
        if median(scores) >= GOAL:
            return median(run.seconds for run in runs)
    return math.inf


def main():
    ours = {task: our_time(task) for task in ("Hopper", "HalfCheetah")}

    def peer(job, core):
        task, seed = job
        words = (recording(task), f"{task}-v4", seed, HANDICAP * ours[task])
        return run_peer("imitation", "imitation_gail.py", *words, core=core)

    # The peer is no faster on two cores than on one, so its runs share the machine.
    curves = one_per_core(peer, [(task, seed) for task in ours for seed in SEEDS])
    for task, seconds in ours.items():
        best = [max(point["score"] for point in next(curves)) for _ in SEEDS]
        row(task, "imitation's GAIL, best score seen", f"{HANDICAP * seconds:.0f}", spread(best))


if __name__ == "__main__":
    main()
