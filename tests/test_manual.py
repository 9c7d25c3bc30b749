"""The examples, and the manual's own code."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest

import sojourn
from tests.toys import corridor, recording, score

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def example(monkeypatch, seed):
    """Runs one by name, with the seed for each of its jobs."""
    for job in ("train", "imitate", "offline", "reach", "ground"):
        monkeypatch.setattr(sojourn, job, partial(getattr(sojourn, job), seed=seed))
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_plant_logs_give_a_better_controller(example):
    found = example("plant_to_onnx")
    assert found["run"].verdict.verdict == "better"
    assert found["valves"][0] - found["valves"][1] > 20, "the logged loop gave 8"


def test_a_few_demonstrations_give_a_policy_for_ones_own_goals(example):
    assert example("own_goal_task")["score"].success_rate >= 0.9


def test_a_grounded_simulator_gives_a_policy_for_the_real_system(example):
    found = example("ground_from_logs")
    assert found["grounded"].parameters["delay"]["estimate"] == 2
    assert found["after"] > 2 * found["before"]


@pytest.mark.usefixtures("coarse_distance")
def test_the_method_that_the_manual_composes_is_short_and_learns(seed):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/composing.md").read_text(), re.S)[-1]
    exec(code, made := {"__name__": __name__})
    run = sojourn.imitate(
        recording(), corridor, method=made["method"], steps=20_000, seed=seed, quiet=True
    )
    assert len(code.splitlines()) < 30
    assert score(run) > 0.85


def test_the_manual_has_every_public_name_and_method():
    reference, methods = ((ROOT / f"docs/{name}.md").read_text() for name in ("api", "methods"))
    assert [name for name in sojourn.__all__ if f"`{name}" not in reference] == []
    assert [each.name for each in sojourn.methods() if f"`{each.name}`" not in methods] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, place in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if place else [""]
        assert place in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
        ]
