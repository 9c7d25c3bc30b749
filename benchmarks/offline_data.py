"""Data sets made by D4RL's recipes, in its file layout. They are not D4RL's own data.

python -m benchmarks.offline_data hopper-medium-replay maze-large pen-cloned
"""

import sys
import tempfile
import zlib
from contextlib import suppress
from functools import cache, partial
from statistics import fmean

import gymnasium
import h5py
import numpy as np

import sojourn
from benchmarks import mazes
from benchmarks.harness import RECORDINGS, RESULTS, make, row, shared_expert

FOLDER = RESULTS / "offline"
KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
LOCOMOTION = {"halfcheetah": "HalfCheetah-v4", "hopper": "Hopper-v4", "walker2d": "Walker2d-v4"}
ADROIT = {"pen": ("AdroitHandPen-v1", 100), "door": ("AdroitHandDoor-v1", 200)}
RANGES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "maze-umaze": (23.85, 161.86),
    "maze-medium": (13.13, 277.39),
    "maze-large": (6.7, 273.99),
    "pen": (96.262799, 3076.833102),
    "door": (-56.512833, 2880.569309),
}
"""The returns that D4RL scores as 0 and 100."""
LOCOMOTION_STEPS, ADROIT_STEPS, DEMONSTRATIONS = 1_000_000, 200_000, 25
MAZE_STEPS = {"umaze": 1_000_000, "medium": 2_000_000, "large": 4_000_000}
NAMES = [
    *(f"{task}-medium{kind}" for task in LOCOMOTION for kind in ("", "-replay", "-expert")),
    *(f"maze-{name}" for name in MAZE_STEPS),
    *(f"{task}-{kind}" for task in ADROIT for kind in ("expert", "cloned")),
]


def environment(name):
    task, _, kind = name.partition("-")
    if task == "maze":
        return mazes.maze(kind)
    if task in ADROIT:
        env, limit = ADROIT[task]
        return gymnasium.make(f"gymnasium_robotics:{env}", max_episode_steps=limit)
    return make(LOCOMOTION[task])


def score(name, total):
    low, high = RANGES.get(name) or RANGES[name.partition("-")[0]]
    return 100 * (total - low) / (high - low)


class Recorder(gymnasium.Wrapper):
    """Hands over each episode, unless it starts from a seed as a learner's trials do."""

    def __init__(self, env, receive):
        super().__init__(env)
        self.receive = receive

    def reset(self, *, seed=None, options=None):
        self.obs, info = super().reset(seed=seed, options=options)
        self.rows, self.counts = [], seed is None
        return self.obs, info

    def step(self, action):
        obs, reward, terminated, truncated, _ = outcome = super().step(action)
        self.rows.append((self.obs, action.copy(), reward, obs, terminated, truncated))
        self.obs = obs
        if self.counts and (terminated or truncated):
            columns = zip(KEYS, zip(*self.rows, strict=True), strict=True)
            self.receive({key: np.array(column, np.float32) for key, column in columns})
        return outcome


def joined(parts):
    return {key: np.concatenate([part[key] for part in parts]) for key in KEYS}


def played(task, act, steps, rng):
    """Whole episodes of a policy that acts on batches."""
    episodes, envs = [], []
    for seed in rng.integers(2**31, size=min(16, steps // 10_000 + 1)):
        envs.append(Recorder(environment(task), episodes.append))
        envs[-1].reset(seed=int(seed))
        envs[-1].reset()
    while steps > 0:
        actions = act(np.array([env.obs for env in envs])).reshape(len(envs), -1).clip(-1, 1)
        for env, action in zip(envs, actions, strict=True):
            if any(env.step(action)[2:4]):
                steps -= len(env.rows)
                env.reset()
    return joined(episodes)


class HalfwayError(BaseException):
    """Stops the training. An ordinary exception would count as a failure of the environment."""


@cache
def half_trained(task):
    """SAC's policy when its episodes earn a third of an expert's return, and those so far."""
    episodes = []

    def receive(episode):
        episodes.append(episode)
        if fmean(each["rewards"].sum() for each in episodes[-8:]) > RANGES[task][1] / 3:
            raise HalfwayError

    with tempfile.TemporaryDirectory() as folder:
        with suppress(HalfwayError):
            recorded = lambda: Recorder(environment(task), receive)  # noqa: E731
            options = {"method": "sac", "steps": 10**6, "simulator": "gymnasium", "quiet": True}
            sojourn.train(recorded, out=folder, **options)
        return sojourn.load_policy(folder), joined(episodes)


def sampled(policy, rng):
    def act(obs):
        choice = policy.actor(policy.scaler(obs.astype(np.float32)))
        return choice.shifted(rng.standard_normal(choice.mode().shape))

    return act


def expert(task, rng):
    """A shared policy, with its own noise."""
    kind = {"halfcheetah": "sac", "pen": "dapg", "door": "dapg"}.get(task, "cs285")
    weights = dict(np.load(RECORDINGS.parent / "policies" / f"{task}_{kind}.npz"))
    mean = shared_expert(task) if kind == "cs285" else None

    def layer(x, name):
        return x @ weights[f"w{name}"] + weights[f"b{name}"]

    def act(obs):
        noise = rng.standard_normal((len(obs), weights["b_out"].size))
        if kind == "cs285":
            return np.array([mean(each) for each in obs]) + np.exp(weights["log_std"]) * noise
        if kind == "sac":
            x = layer(layer(obs, 0).clip(0), 1).clip(0)
            return np.tanh(layer(x, "_out") + np.exp(layer(x, "_log_std").clip(-20, 2)) * noise)
        x = (obs - weights["in_shift"]) / (weights["in_scale"] + 1e-8)
        x = layer(np.tanh(layer(np.tanh(layer(x, 0)), 1)), "_out")
        return x * weights["out_scale"] + weights["out_shift"] + np.exp(weights["log_std"]) * noise

    return act


def cloned(task, rng):
    """Half is a few demonstrations, repeated, and half is their clone's play.

    D4RL's demonstrations are people's. These are the expert policy's.
    """
    shown = played(task, expert(task, rng), DEMONSTRATIONS * ADROIT[task][1], rng)
    with tempfile.TemporaryDirectory() as folder:
        clone = sojourn.imitate(shown, action_bounds=(-1, 1), out=folder, quiet=True).policy
    repeats = ADROIT_STEPS // 2 // len(shown["rewards"])
    return joined([shown] * repeats + [played(task, clone, ADROIT_STEPS // 2, rng)])


def generate(name):
    (task, _, kind), rng = name.partition("-"), np.random.default_rng(zlib.crc32(name.encode()))
    play = partial(played, task, rng=rng)
    if task == "maze":
        return mazes.walk(kind, MAZE_STEPS[kind], rng)
    if task in ADROIT:
        return cloned(task, rng) if kind == "cloned" else play(expert(task, rng), ADROIT_STEPS)
    policy, replay = half_trained(task)
    if kind == "medium-replay":
        return replay
    policies = [sampled(policy, rng)] + [expert(task, rng)] * (kind == "medium-expert")
    return joined([play(act, LOCOMOTION_STEPS) for act in policies])


def data_set(name):
    """The file, which is made if it is missing."""
    if name == "door-human":
        return RECORDINGS.parent / "adroit" / "door_human.npz"
    if name not in NAMES:
        raise SystemExit(f"Unknown set {name!r}. Choose from: {', '.join(NAMES)}.")
    if not (path := FOLDER / f"{name}.hdf5").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        arrays, partial_path = generate(name), path.with_suffix(".partial")
        with h5py.File(partial_path, "w") as file:
            for key, array in arrays.items():
                file[key] = array.astype(bool if key in KEYS[-2:] else np.float32)
        partial_path.rename(path)
    return path


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        found = sojourn.inspect(data_set(name))
        row(
            name, f"{found.steps:,}", f"{found.episodes:,}", f"{score(name, found.mean_return):.1f}"
        )
