import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sojourn
from sojourn.algorithms import configuration
from sojourn.algorithms.imitation import match
from sojourn.algorithms.imitation.i2l import I2L
from sojourn.algorithms.reward.preferences import PreferenceOracle
from sojourn.core.settings import prefixed
from sojourn.experiments import plan
from sojourn.parts import TD3, Adversarial, Anchored, Discriminator
from sojourn.training import loop
from sojourn.training.checkpoint import read_checkpoint
from sojourn.training.folder import RunFolder
from tests.breaking import (
    OFF_POLICY,
    POLE,
    SMALL_PPO,
    balance,
    broken_every,
    outcome,
)
from tests.toys import LFS_POINTER, NARROW, corridor, metrics, policy_bytes, recording, score

pytestmark = pytest.mark.usefixtures("coarse_distance")

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ppo", {"settings": SMALL_PPO, "recurrent": True}),
        ("sac", {"settings": OFF_POLICY, "history": 2, "noise": "pink"}),
        ("td3", {"settings": OFF_POLICY, "env": "Ant-v5", "max_episode_steps": 40}),
        (
            "bc",
            {"env": None, "head": "flow", "chunk": 2, "settings": {"hidden": 16, "batch_size": 16}},
        ),
        (
            "match",
            {
                "states_only": True,
                "steps": 5000,
                "settings": {"cloning.updates": 900} | prefixed("learner", **OFF_POLICY),
            },
        ),
        (
            "match",
            {
                "states_only": True,
                "recurrent": True,
                "steps": 5000,
                "settings": {"solver_passes": 0} | prefixed("learner", **OFF_POLICY | {"span": 4}),
            },
        ),
        ("trpo", {"settings": SMALL_PPO, "dynamics": {"delay": 1, "gravity": 0.5}}),
    ],
)
@pytest.mark.slow
def test_every_kind_of_policy_and_task_ends_as_in_an_unbroken_run(method, options, monkeypatch):
    job = sojourn.train
    if method not in ("ppo", "trpo", "sac", "td3"):
        sojourn.record(balance, POLE, out="demos", episodes=6, max_episode_steps=30)
        job = partial(sojourn.imitate, "demos")
    job = partial(job, **{"env": POLE, "method": method, "steps": 2600, "quiet": True} | options)
    broken, stops = broken_every(9, job, monkeypatch)
    assert stops >= 2
    np.testing.assert_equal(outcome(broken), outcome(job()))


@pytest.mark.slow
def test_a_grounding_and_training_in_it_end_as_unbroken_runs_do(monkeypatch):
    sojourn.record(
        balance, POLE, out="real", episodes=4, max_episode_steps=30, dynamics={"delay": 1}
    )
    options = {"env": POLE, "steps": 2600, "quiet": True}
    job = partial(sojourn.ground, "real", method="garat", **options)
    job = partial(job, settings=prefixed("game.learner", **SMALL_PPO), dynamics={"delay": 1})
    grounded, stops = broken_every(9, job, monkeypatch)
    assert stops >= 2
    assert grounded.grounding.transformer is not None
    options |= {"grounding": grounded.path.rename("grounded"), "dynamics": {"delay": 1}}
    job = partial(sojourn.train, method="ppo", settings=SMALL_PPO, **options)
    np.testing.assert_equal(outcome(broken_every(9, job, monkeypatch)[0]), outcome(job()))


@pytest.mark.slow
def test_a_run_whose_networks_have_since_changed_starts_again_from_its_best_policy():
    run = sojourn.resume(shutil.copytree(SAVED / "reach-0.3", "run"), quiet=True)
    assert any("It starts again from its best policy" in note for note in run.notes)
    assert run.steps == 640


@pytest.mark.slow
def test_a_run_that_reaches_goals_goes_on_with_its_replay(monkeypatch):
    options = {"steps": 8000, "settings": {"hindsight": 0.5}, "quiet": True}
    job = partial(sojourn.reach, "sojourn/TorusGrid-v0", **options)
    broken, stops = broken_every(40, job, monkeypatch)
    assert stops >= 2
    assert (broken.steps, broken.success_rate) == (8000, 1)


@pytest.mark.slow
def test_a_match_that_solves_and_adapts_ends_as_an_unbroken_one_does(monkeypatch):
    for name, value in {"STEPS_TO_ADAPT": 0, "FALLEN": np.inf}.items():
        monkeypatch.setattr(match, name, value)
    sojourn.record(balance, POLE, out="demos", episodes=6, max_episode_steps=30)
    settings = {"cloning.updates": 300} | prefixed("adapter", **SMALL_PPO)
    options = {"states_only": True, "steps": 5000, "settings": settings, "quiet": True}
    job = partial(sojourn.imitate, "demos", POLE, **options)
    broken, stops = broken_every(5, job, monkeypatch)
    assert stops >= 2
    assert any("kl" in row for row in metrics(broken))
    np.testing.assert_equal(outcome(broken), outcome(job()))


@pytest.mark.slow
def test_ctrl_c_loses_no_work(monkeypatch):
    job = partial(sojourn.train, POLE, method="sac", steps=2200, settings=OFF_POLICY, quiet=True)
    broken, stops = broken_every(4, job, monkeypatch, KeyboardInterrupt)
    assert stops == 8, "each try went on from where the last one stopped"
    np.testing.assert_equal(outcome(broken), outcome(job()))


def test_an_environment_that_cannot_be_saved_starts_afresh_and_still_learns(monkeypatch, seed):
    options = {"steps": 4000, "settings": NARROW, "seed": seed, "quiet": True}
    job = partial(sojourn.train, corridor, method="sac", **options)
    broken, _ = broken_every(20, job, monkeypatch)
    assert any("episodes start afresh" in note for note in broken.notes)
    assert broken.steps == 4032
    assert score(broken) > 0.85


def started_cloning():
    """A process that has been cloning for long enough to have a checkpoint."""
    np.savez("demos.npz", **recording())
    line = "imitate demos.npz --method bc --steps 10000000 --settings holdout=0 --out run"
    process = subprocess.Popen(
        [sys.executable, "-m", "sojourn", *line.split()], stderr=subprocess.PIPE, text=True
    )
    while not Path("run/checkpoint.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.05)
    return process


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.slow
def test_signals_save_and_exit_and_a_second_process_is_kept_out(stop, status):
    process = started_cloning()
    try:
        with pytest.raises(sojourn.InputError, match="Another process"):
            sojourn.resume("run")
        with pytest.raises(sojourn.InputError, match="never overwritten"):
            sojourn.imitate("demos.npz", out="run")
        first = read_checkpoint(Path("run/checkpoint.safetensors"))["under_way"]
        time.sleep(0.2)
        process.send_signal(stop)
        said = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, said.splitlines()[-1]) == (status, "To go on: sojourn resume run")
    last = read_checkpoint(Path("run/checkpoint.safetensors"))["under_way"]
    assert last["run"]["spent_steps"] > first["run"]["spent_steps"]
    assert score("run") > 0.5


def interrupted(job, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop._Loop, "_between_rounds", stop)
        with pytest.raises(KeyboardInterrupt):
            job(out="run", quiet=True)


@pytest.fixture
def cloning(monkeypatch):
    np.savez("demos.npz", **recording())
    interrupted(job := partial(sojourn.imitate, "demos.npz", steps=600), monkeypatch)
    return job


def test_a_full_disk_harms_nothing_that_was_saved(cloning, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in Path("run").glob("*.safetensors")}
    with monkeypatch.context() as patch:
        patch.setattr(loop._Loop, "_between_rounds", lambda _: patch.setattr(os, "fsync", full))
        with pytest.raises(OSError, match="No space"):
            sojourn.resume("run", quiet=True)
    assert len(before) == 2
    assert all(path.read_bytes() == content for path, content in before.items())
    assert policy_bytes(sojourn.resume("run", quiet=True)) == policy_bytes(cloning(quiet=True))


def test_a_run_killed_before_any_checkpoint_starts_over_and_a_finished_one_stays(cloning):
    for name in ("checkpoint", "policy"):
        Path(f"run/{name}.safetensors").replace(f"run/.{name}.1.partial")
    finished = sojourn.resume("run", quiet=True)
    assert policy_bytes(finished) == policy_bytes(cloning(quiet=True))
    assert not list(Path("run").glob("*.partial"))
    assert sojourn.resume("run") == finished


def test_changed_data_and_settings_are_flagged(cloning):
    np.savez("other.npz", **recording(episodes=9))
    with pytest.raises(sojourn.InputError, match="data_checksum changed"):
        sojourn.resume("run", data="other.npz")
    record = Path("run/run.json").read_text()
    Path("run/run.json").write_text(record.replace('batch_size": 128', 'batch_size": 64'))
    with pytest.raises(sojourn.InputError, match=r"batch_size changed: it was 128, and is now 64"):
        sojourn.resume("run")


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("checkpoint.safetensors", lambda content: content[:-9], "truncated"),
        ("checkpoint.safetensors", lambda _: LFS_POINTER, "Git LFS"),
        ("run.json", lambda content: content[:50], "truncated"),
        ("run.json", lambda content: content.replace(b'n": 2', b'n": 3', 1), "Upgrade"),
    ],
)
def test_damaged_and_newer_runs_are_refused(cloning, name, spoil, cause):
    Path("run", name).write_bytes(spoil(Path("run", name).read_bytes()))
    with pytest.raises(sojourn.InputError, match=f"{name}.*{cause}"):
        sojourn.resume("run")


@pytest.mark.slow
def test_python_objects_are_asked_for_again(monkeypatch):
    given = {"data": recording(), "env": lambda: corridor()}
    given["method"] = Adversarial(TD3(warmup=64, hidden=(8,)))
    interrupted(partial(sojourn.imitate, **given, steps=256), monkeypatch)
    for name in given:
        with pytest.raises(sojourn.InputError, match=rf"sojourn.resume\(run, {name}=...\)"):
            sojourn.resume("run", **{key: given[key] for key in given.keys() - {name}})
    assert sojourn.resume("run", **given, quiet=True).steps == 256


@pytest.mark.slow
def test_another_class_with_the_same_settings_is_not_taken_for_the_runs_own(monkeypatch):
    def composed(sign):
        class Signed(Discriminator):
            def reward(self, state, steps):
                return sign * self.score(state, steps)

        return Adversarial(TD3(warmup=64, hidden=(8,)), Signed())

    np.savez("demos.npz", **recording())
    job = partial(sojourn.imitate, "demos.npz", corridor, method=composed(1), steps=256)
    interrupted(job, monkeypatch)
    for other in (composed(-1), Adversarial(TD3(warmup=64, hidden=(8,))), "dac"):
        with pytest.raises(sojourn.InputError, match="its discriminator changed: it was Signed#"):
            sojourn.resume("run", method=other)
    folder = RunFolder.reopen("run")
    del folder.record["call"]["parts"]  # as version 0.4 wrote it
    folder.update_record({})
    folder.close()
    assert sojourn.resume("run", method=composed(1), quiet=True).steps == 256


@pytest.mark.slow
def test_a_run_that_was_given_a_setting_with_no_effect_resumes(monkeypatch):
    with monkeypatch.context() as patch:  # as version 0.4 took it
        patch.setattr(configuration, "ignored", lambda _: set())
        patch.setattr(plan, "_check_settings_apply", lambda *_, **__: None)
        settings = {"span": 4, "warmup": 64}
        job = partial(sojourn.train, "FrozenLake-v1", method="soft-q", steps=256, settings=settings)
        interrupted(job, monkeypatch)
    assert sojourn.resume("run", quiet=True).steps == 256


@pytest.mark.slow
def test_a_run_that_goes_on_in_a_changed_environment_says_so_and_stands_apart(monkeypatch, capsys):
    job = partial(sojourn.train, partial(corridor, goal=0.1), method="ppo", settings=SMALL_PPO)
    interrupted(partial(job, steps=256), monkeypatch)
    for name, goal in {"same": 0.1, "other": 0.2}.items():
        sojourn.resume(shutil.copytree("run", name), env=partial(corridor, goal=goal))
        assert ("environment has changed" in capsys.readouterr().err) == (name == "other")
    assert [len(each.values) for each in sojourn.report("same", "other").standings] == [1, 1]


def test_answers_with_windows_line_ends_survive_any_number_of_resumes():
    Path("answers.txt").write_bytes(b"1.0\r\n0.0\r\n0.5\r\n1.0\r\n0.")
    for _ in range(3):
        PreferenceOracle(SimpleNamespace(folder=RunFolder(Path())), None, None)
    assert Path("answers.txt").read_bytes() == b"1.0\r\n0.0\r\n0.5\r\n1.0\r\n"


def test_a_run_of_format_version_1_opens():
    shutil.copytree(SAVED / "version1", "run")
    assert sojourn.resume("run").steps == 300
    assert score(sojourn.imitate(recording(), init="run", steps=1, quiet=True)) > 0.9
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"status": "running"}))
    with pytest.raises(sojourn.InputError, match="--init"):
        sojourn.resume("run")


def test_a_run_of_format_version_2_resumes():
    shutil.copytree(SAVED / "version2", "run")
    before = read_checkpoint(Path("run/checkpoint.safetensors"))["under_way"]["run"]["spent_steps"]
    run = sojourn.resume("run", data=SAVED / "version2.csv", quiet=True)
    assert 0 < before < run.steps == 600
    assert min(row["steps"] for row in metrics(run)[1:]) >= before
    assert run.policy({"obs_level": 0.3})[0] == pytest.approx(-0.6, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"), [("offline-0.4", "from its best policy"), ("offset-0.4", "afresh")]
)
def test_a_run_whose_checkpoint_an_upgrade_outdated_starts_again_and_loses_nothing(name, how):
    saved = Path(__file__).with_name("saved") / name
    shutil.copytree(saved, "run")
    run = sojourn.resume("run", data=f"{saved}.csv", quiet=True)
    assert any(f"It starts again {how}" in note for note in run.notes)
    for file in ("policy.safetensors", "checkpoint.safetensors", "metrics.jsonl"):
        assert Path("run", f"earlier.{file}").read_bytes() == (saved / file).read_bytes()
    if name == "offset-0.4":  # its readings of 1e9 plus or minus 10 were erased then
        assert run.policy([1e9 + 5]) - run.policy([1e9 - 5]) > 0.5


@pytest.mark.slow
def test_a_run_of_the_former_default_goes_on_with_it_from_its_best_policy():
    """It named no method, and was given `tether`, which no longer exists."""
    run = sojourn.resume(shutil.copytree(SAVED / "train-0.4", "run"), quiet=True)
    assert run.method == "sac"
    assert any("It starts again from its best policy" in note for note in run.notes)
    earlier = Path("run/earlier.policy.safetensors").read_bytes()
    assert earlier == (SAVED / "train-0.4/policy.safetensors").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["i2l-0.4", "match-0.4"])
def test_an_imitation_run_from_before_the_present_distance_goes_on_from_its_policy(name):
    """The one stopped in online training, and the other while cloning with early stopping."""
    shutil.copytree(SAVED / name, "run")
    had_policy = Path("run/policy.safetensors").exists()
    run = sojourn.resume("run", data=SAVED / "pole.npz", quiet=True)
    record = RunFolder.read("run").record
    assert run.steps >= 2600
    assert record["restarted"] == ("from its best policy" if had_policy else "afresh")
    if name == "match-0.4":
        assert record["settings"]["learner.anchor"] == Anchored().anchor
    else:
        assert record["settings"]["critic.learning_rate"] == I2L().critic.learning_rate
