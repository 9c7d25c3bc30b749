import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The workers already fill the cores, so splitting each program among threads only adds work.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

MAPS, MOST_MAPS = Path("/proc/self/maps"), 40_000
SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def _forget_old_programs():
    """Each compiled kernel is a memory mapping, and Linux allows a process 65,530."""
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        import jax

        jax.clear_caches()


@pytest.fixture
def shared():
    """Other people's recordings, which are not part of this repository."""
    if not SHARED.is_dir():
        pytest.skip("the shared recordings are absent")
    return SHARED
