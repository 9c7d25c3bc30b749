"""No command opens a connection or stores an identifier, unless the user names a cluster."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
# The switches are checked first, so that a failure of this test reports to no one.
WATCHED = f"""
import os, sys

def watch(event, details):
    if event.startswith("socket.") and event != "socket.gethostname":
        os._exit(99)
    if event == "import" and details[0] in ("onnxruntime", "ray"):
        if any(os.environ.get(name) != value for name, value in {json.dumps(SWITCHES)}.items()):
            os._exit(98)

sys.addaudithook(watch)
"""
COMMANDS = """
import glob
from sojourn.cli.main import main

assert main("imitate log.csv --steps 10 --seeds 1 --out all".split()) == 0
(run,) = glob.glob("all/*seed*")
assert main(["export", run, "policy.onnx"]) == 0
"""


@pytest.mark.slow
def test_training_and_export_leave_only_compiled_programs_and_name_no_host():
    for folder in ("home", "work", "hooks"):
        Path(folder).mkdir()
    Path("hooks/sitecustomize.py").write_text(WATCHED)
    rows = (f"{at // 5},{at / 9},{-at / 9}" for at in range(10))
    Path("work/log.csv").write_text("\n".join(["episode,obs_x,action", *rows]))
    given = {k: v for k, v in os.environ.items() if k not in SWITCHES and not k.startswith("XDG_")}
    given["HOME"] = str(home := Path("home").absolute())
    given["PYTHONPATH"] = os.pathsep.join([str(Path("hooks").absolute()), *sys.path])
    subprocess.run([sys.executable, "-c", COMMANDS], cwd="work", env=given, check=True)
    left = [path for path in home.rglob("*") if path.is_file()]
    assert {path.parent for path in left} == {home / ".cache" / "sojourn"}
    others = {path.name for path in left if not path.name.endswith(("-cache", "-atime"))}
    assert others <= {"checked.json", ".lockfile"}
    assert [path.name for path in Path("work").rglob("*tfevents*")] == [
        "events.out.tfevents.sojourn"
    ]
    (record,) = Path("work/all").glob("*/run.json")
    assert f'"{platform.node()}"' not in record.read_text()
