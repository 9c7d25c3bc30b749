"""Other libraries, each installed from PyPI in an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import pinned

HERE = Path(__file__).parent
TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "sb3": ["stable-baselines3", "sbx-rl", "gymnasium[mujoco]"],
    "rllib": ["ray[rllib]", "mpe2"],
    "d3rlpy": ["d3rlpy"],
    # Gymnasium-Robotics cannot make Fetch under newer MuJoCo releases.
    "robotics": ["stable-baselines3", "gymnasium-robotics", "mujoco<3.12"],
    # imitation holds Gymnasium at 0.29, which predates newer MuJoCo releases.
    "imitation": ["imitation", "mujoco<3.2", "imageio"],
}


def install(peer):
    """The peer's interpreter."""
    home = HERE.parent / ".peers" / peer
    python = home / "bin" / "python"
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for packages in ([TORCH], REQUIREMENTS[peer]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        (home / ".installed").touch()
    return python


def run_peer(peer, script, *words, core=None):
    """The JSON values that a script in this folder prints, one to a line."""
    command = pinned([install(peer), HERE / script, *words], core)
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
