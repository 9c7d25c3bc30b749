"""Kill runs with SIGKILL at random moments, resume them, and compare with unbroken ones."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import one_per_core, pinned, recording, row

KILLS = 20
JOBS = {
    "bc, no simulator": ["imitate", recording("Hopper"), "--steps", 300_000],
    "match, states only": [
        *("imitate", recording("Hopper"), "--env", "Hopper-v4", "--states-only"),
        *("--steps", 120_000),
    ],
    "sac": ["train", "--env", "HalfCheetah-v5", "--method", "sac", "--steps", 40_000],
    "ppo, recurrent": [
        *("train", "--env", "Walker2d-v5", "--method", "ppo", "--recurrent", "--steps", 120_000)
    ],
}


def compare(name, core):
    def start(*words):
        command = pinned([sys.executable, "-m", "sojourn", *words, "--quiet"], core)
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as scratch:
        whole, broken, draw = Path(scratch, "whole"), Path(scratch, "broken"), random.Random(0)
        start(*JOBS[name], "--out", whole).wait()
        process, kills = start(*JOBS[name], "--out", broken), 0
        while kills < KILLS:
            time.sleep(draw.uniform(0.3, 8))
            if process.poll() is not None:
                break
            process.kill()
            process.wait()
            process, kills = start("resume", broken), kills + 1
        status = process.wait()
        ours, theirs = ((run / "policy.safetensors").read_bytes() for run in (broken, whole))
        return name, kills, f"exit status {status}", "identical" if ours == theirs else "DIFFERENT"


if __name__ == "__main__":
    for cells in one_per_core(compare, JOBS):
        row(*cells)
