"""`transfer`: rounds of recording, grounding and retraining."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn.cli.main import main
from tests.toys import corridor, recording, score

QUICK = {"real_steps": 200, "steps": 2000, "method": "ane", "quiet": True, "out": "out"}
STEPS_TAKEN = []


class Leaning(gymnasium.ActionWrapper):
    """The corridor with a motor that is weak, and that pushes left when it is off."""

    def __init__(self):
        super().__init__(corridor())

    def action(self, action):
        STEPS_TAKEN.append(action)
        assert self.action_space.contains(action)
        return np.clip(0.6 * action - 0.3, -1, 1)


@pytest.fixture
def start():
    """A gentle controller, which such a motor leaves far from the goal."""
    STEPS_TAKEN.clear()
    demos = recording(lambda obs: 0.5 - obs[:1])
    return sojourn.imitate(demos, steps=300, action_bounds=(-1, 1), quiet=True)


def test_rounds_adapt_a_policy_to_the_real_system(start, seed):
    options = QUICK | {"method": "gat", "steps": 24_000, "rounds": 2, "seed": seed}
    done = sojourn.transfer(start, corridor, real=Leaning, **options)
    assert done.real_steps == len(STEPS_TAKEN)
    assert done.returns[done.best_round] == max(done.returns)
    assert score(done, Leaning) > score(start, Leaning) + 0.3


def test_an_interrupted_transfer_continues_without_recording_again(start, monkeypatch):
    transfer = partial(sojourn.transfer, start, corridor, real=Leaning, episodes=0, **QUICK)
    with monkeypatch.context() as patch:
        patch.setattr("sojourn.training.run.Run.finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            transfer(rounds=1)
    recorded, log = len(STEPS_TAKEN), Path("out/round-1/real.npz").read_bytes()
    assert transfer(rounds=1).real_steps == recorded == len(STEPS_TAKEN)
    done = transfer(rounds=2)
    assert (done.best_round, done.returns, done.real_steps) == (2, (), len(STEPS_TAKEN))
    assert Path("out/round-1/real.npz").read_bytes() == log
    last = sojourn.load_policy("out/round-2/train")
    assert sojourn.load_policy(done)(np.array([0, 7.0])) == last(np.array([0, 7.0]))
    with pytest.raises(sojourn.InputError, match="with another action_noise"):
        transfer(rounds=3, action_noise=0.3)


def interrupt(*_):
    raise KeyboardInterrupt


def test_the_given_policy_is_kept_where_every_round_does_worse(start, capsys):
    """Only the simulator has its goal on the left, so training there is harmful."""
    words = ["transfer", str(start.path), "--env", "tests.toys:corridor", "--json", "--out", "out"]
    words += ["--env-kwargs", "goal=-0.5", "--real", "tests.toys:corridor", "--method", "ane"]
    assert main([*words, "--rounds", "1", "--real-steps", "50", "--steps", "24000"]) == 0
    assert json.loads(capsys.readouterr().out)["best_round"] == 0
    assert sojourn.load_policy("out")(np.array([0, 7.0])) == start.policy(np.array([0, 7.0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "garrat"}, "garat"),
        ({"method": "fit"}, "fit replays the log"),
        ({"settings": {"nois": 1}}, "noise"),
        ({"rounds": 0}, "rounds must be"),
        ({"real_steps": 5}, "real_steps must be"),
        ({"real": "Pendulum-v1"}, "The real system has"),
        ({"out": "."}, "already exists"),
    ],
)
def test_bad_arguments_are_refused_before_the_real_system_moves(start, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.transfer(start, corridor, **{"real": Leaning} | QUICK | options)
    assert not STEPS_TAKEN
    assert not Path("out").exists()
