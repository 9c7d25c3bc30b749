"""What every method promises. Whether it learns is tested with its job."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sojourn
from sojourn.core.settings import prefixed
from sojourn.networks.onnx_file import OnnxPolicy
from sojourn.training.run import Run
from tests.algorithms.test_offline import random_log
from tests.breaking import (
    OFF_POLICY,
    POLE,
    QUERYING,
    SMALL_PPO,
    Killed,
    balance,
    broken_every,
)
from tests.evaluation.test_ope import NoisyPolicy, corridor_log
from tests.team_toys import Road, keep_to

pytestmark = pytest.mark.usefixtures("coarse_distance")

NAMED = {
    "train": "ppo trpo n-step-sac sac td3 soft-q",
    "imitate": "match bc abc dagger searn bco gail gaifo gail-s dac airl i2l",
    "reward": "airl maxent t-rex d-rex preferences",
    "reach": "aim her her-l2 her-mc her-rnd her-gail",
    "ground": "calibrate garat gat rgat ane rarl fit randomize",
    "coordinate": "dm2 dm2-sil ippo mappo qmix",
    "offline": "improve bc sdm-gan sdm-wgan td3-bc rebrac iql cql fisher-brc optidice algaedice "
    "mopo combo wmopo",
    "evaluate": "model td psec-td psec-td-estimate fqe dualdice",
}
TRAINING = [(job, name) for job in NAMED if job != "evaluate" for name in NAMED[job].split()]
LAKE, GRID = "FrozenLake-v1", "sojourn/TorusGrid-v0"
QUICK = {"ppo", "sac", "bc", "gail", "t-rex", "maxent", "her", "fit", "ippo", "iql", "model"}
"""One or two methods of each job, which `make quick` runs."""
CEILINGS = {"hidden": (16,), "batch_size": 32, "updates": 100, "epochs": 1, "fits_per_update": 2}
CEILINGS |= {"members": 2, "episodes": 60, "rollout_steps": 1000, "segment": 10}
"""For the settings of these names, in any part of a method."""
ONLINE = prefixed("learner", **SMALL_PPO)
SETTINGS = {
    "train": dict.fromkeys(("ppo", "trpo"), SMALL_PPO)
    | dict.fromkeys(("n-step-sac", "sac", "td3", "soft-q"), OFF_POLICY),
    "imitate": dict.fromkeys(("gail", "gail-s", "gaifo", "airl", "i2l"), ONLINE)
    | dict.fromkeys(("dagger", "searn"), QUERYING)
    | {"match": prefixed("learner", **OFF_POLICY) | {"cloning.updates": 1500}}
    | {
        "bco": {"learner.horizon": 8, "learner.warmup": 128},
        "dac": prefixed("learner", **OFF_POLICY),
    },
    "reward": {
        "airl": ONLINE | {"recall": 2},
        "d-rex": {"cloning.updates": 900, "model.updates": 400, "episodes": 1},
    },
    "ground": {
        "garat": prefixed("game.learner", **SMALL_PPO),
        "rarl": prefixed("agent", **SMALL_PPO) | prefixed("adversary", **SMALL_PPO) | {"rounds": 1},
    },
    "coordinate": {
        name: {"learner.envs": 8, "learner.horizon": 32} for name in NAMED["coordinate"].split()
    },
    "offline": {"improve": {"cloning.updates": 200}},
}


def case(job, method):
    return pytest.param(job, method, marks=() if method in QUICK else pytest.mark.slow)


def small(job, method):
    """Settings that make each part of a method cheap, and its rounds short."""
    (listing,) = (each for each in sojourn.methods(method) if each.job == job)
    lowered = {
        name: min(about["default"], CEILINGS[last])
        for name, about in listing.settings.items()
        if (last := name.rpartition(".")[2]) in CEILINGS
    }
    return lowered | SETTINGS.get(job, {}).get(method, {})


def test_these_are_all_the_methods():
    listed = {(method.job, method.name) for method in sojourn.methods()}
    assert listed == {(job, name) for job in NAMED for name in NAMED[job].split()}


def arguments(job, method):
    """Those of a small run, what makes it unusable, and the refusal's cause."""
    narrow = {
        "data": {
            "observations": np.zeros((9, 1)),
            "actions": np.zeros((9, 1)),
            "timeouts": [0] * 8 + [1],
        }
    }
    if job == "train":
        return {"env": LAKE if method == "soft-q" else POLE}, {"env": Road}, "team's environment"
    if job == "reach":
        return {"env": GRID, "steps": 1500}, {"env": POLE}, "achieved_goal"
    if job == "coordinate":
        sojourn.record(keep_to(0), Road, out="team")
        given = {"env": Road, "demos": "team" if method == "dm2" else None}
        given["simulator"] = "gymnasium"  # or each start would start a worker for each core
        return given, {"demos": {"ann": narrow["data"]}}, "nothing for bob|does not use"
    if job == "offline":
        np.savez("log.npz", **random_log(episodes=30))
        return {"data": "log.npz", "steps": 1100}, narrow, "rewards"
    if method == "maxent":
        sojourn.record(lambda state: 1 + state % 2, LAKE, out="demos", episodes=20)
        return {"data": "demos", "env": LAKE}, {"env": POLE}, "shape"
    real = {"dynamics": {"mass.pole": 2}} if job == "ground" else {}
    sojourn.record(balance, POLE, out="demos", episodes=6, max_episode_steps=30, **real)
    given = {"data": "demos", "env": None if method in ("bc", "abc") else POLE}
    if method in ("ane", "rarl", "randomize"):
        return given, {"init": "demos"}, "no grounding"
    if method in ("t-rex", "preferences"):
        Path("ranks.csv").write_text("episode,rank\n" + "".join(f"{n},{n}\n" for n in range(6)))
        Path("pairs.csv").write_text("better,worse\n0,1\n1,2\n3,4\n0,5\n")
        given["steps"] = 1200
        given |= {"ranking": "ranks.csv"} if method == "t-rex" else {"comparisons": "pairs.csv"}
    given |= {"expert": balance} if method in ("dagger", "searn") else {}
    return given, narrow | {"env": POLE}, "shape"


def saved(run):
    kinds = ("policy", "reward", "grounding")
    return {
        kind: path.read_bytes()
        for kind in kinds
        if (path := run.path / f"{kind}.safetensors").exists()
    }


def check_export(run):
    policy, written = sojourn.load_policy(run), sojourn.export(run, "policy.onnx")
    policies = policy.values() if isinstance(written, list) else [policy]
    for own, export in zip(
        policies, written if isinstance(written, list) else [written], strict=True
    ):
        obs = own.spaces.observations.decode(own.scaler.mean)
        np.testing.assert_allclose(OnnxPolicy.read(export.path)(obs), own(obs), atol=1e-3)


@pytest.mark.parametrize(("job", "method"), [case(*each) for each in TRAINING])
def test_it_trains_saves_loads_resumes_exports_repeats_and_refuses(job, method, monkeypatch):
    given, unusable, cause = arguments(job, method)
    given = {"steps": 2600, "settings": small(job, method)} | given
    start = partial(getattr(sojourn, job), method=method, quiet=True, **given)
    with pytest.raises(sojourn.InputError, match=cause):
        start(**unusable)
    assert not Path("runs").exists()

    whole = start()
    product = job if job == "reward" else "grounding" if job == "ground" else "policy"
    assert getattr(whole, product) is not None
    assert "<svg" in (whole.path / "report.html").read_text() or method in ("ane", "randomize")
    if "policy" in saved(whole):
        check_export(whole)

    finish, kills = Run.finish, [Killed()]

    def killed_once(*parts):
        if kills:
            raise kills.pop()
        return finish(*parts)

    monkeypatch.setattr(Run, "finish", killed_once)
    broken, stops = broken_every(9, start, monkeypatch)
    assert (stops > 0, broken.steps, saved(broken).keys()) == (
        True,
        whole.steps,
        saved(whole).keys(),
    )
    # Where the simulator cannot be saved, only an unbroken run can repeat.
    again = start() if any("start afresh" in note for note in broken.notes) else broken
    assert (saved(again), again.verdict) == (saved(whole), whole.verdict)


@pytest.mark.parametrize(
    ("job", "method"), [case("evaluate", name) for name in NAMED["evaluate"].split()]
)
def test_a_verdict_repeats_and_needs_rewards(job, method):
    settings = small(job, method)
    behaviour, log = NoisyPolicy(0.1) if method == "td" else None, corridor_log(NoisyPolicy(0.1))

    def estimate(data):
        options = {"method": method, "settings": settings, "behaviour": behaviour, "gamma": 0.95}
        return sojourn.evaluate(NoisyPolicy(0.2), data=data, **options)

    first = estimate(log)
    assert first == estimate(log)
    assert first.low <= first.estimate <= first.high
    with pytest.raises(sojourn.InputError, match="rewards"):
        estimate({key: value for key, value in log.items() if key != "rewards"})
