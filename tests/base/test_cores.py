"""A container's share of a large host."""

import os
import subprocess
import sys

import pytest

from roadlake.base import cores
from roadlake.base.duckdb_connection import open_duckdb
from tests.support import needs

V1 = "4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n0::/\n"


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Lays out what the kernel would show, on a host of 64 cores."""

    def lay_out(memberships, limits):
        for name, text in ({"memberships": memberships} | limits).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}")

    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    return lay_out


@pytest.mark.parametrize(
    ("memberships", "limits", "expected"),
    [
        ("0::/\n", {}, 64),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/pod/app\n", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": 400_000, "cpu/cpu.cfs_period_us": 100_000}, 4),
        (V1, {"cpu/pod/app/cpu.cfs_quota_us": -1, "cpu/pod/app/cpu.cfs_period_us": 100_000}, 64),
    ],
)
def test_the_lowest_quota_above_the_process_counts(cgroup, memberships, limits, expected):
    cgroup(memberships, limits)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize("file", ["memory.max", "memory/pod/memory.limit_in_bytes"])
def test_duckdb_keeps_to_a_quarter_of_the_containers_memory(cgroup, file):
    cgroup(V1, {file: 1 << 30})
    with open_duckdb() as database:
        assert database.sql("SELECT current_setting('memory_limit')").fetchall() == [("256.0 MiB",)]


def test_under_a_quota_no_library_sizes_its_pool_by_the_host(cgroup, tmp_path):
    needs.full_run("a process")
    if not sys.platform.startswith("linux"):
        needs.missing("Linux")
    cgroup("0::/\n", {"cpu.max": "100000 100000"})
    program = f"""
import os, pathlib
from roadlake.base import cores
for name in [name for name in os.environ if "_THREADS" in name]:
    del os.environ[name]  # The import has gone by this machine's own limits.
os.cpu_count = lambda: 64
cores._CGROUPS = pathlib.Path({str(tmp_path)!r})
cores._MEMBERSHIPS = cores._CGROUPS / "memberships"
cores.limit_thread_pools()

import numba, numpy, osmium, pyarrow as pa
from roadlake.archive.export import write_jsonl
before = len(os.listdir("/proc/self/task"))
write_jsonl([pa.table({{"bytes": [b"x"]}})], open(os.devnull, "wb"))
pool = osmium.io.ThreadPool()
started = len(os.listdir("/proc/self/task")) - before
print(pa.cpu_count(), numba.config.NUMBA_NUM_THREADS, pool.num_threads, started <= 3)
"""
    env = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed.split() == ["1", "1", "1", "True"]
