"""Map preparation beside OSRM's, a country-sized map, start-up, and the gain from a second core."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import maps_generated, matcher_peers
from benchmarks.matcher import cpu_seconds
from roadlake.maps.graph import read_graph
from roadlake.matching.matcher import match_traces
from roadlake.settings.matching import MatchingSettings
from tests.support import truth

PREPARE = """
import sys
from roadlake.maps.graph import write_graph
from roadlake.maps.osm import read_osm
write_graph(read_osm(sys.argv[1]), sys.argv[2])
"""
FIRST_MATCH = """
import sys, pyarrow
from roadlake.maps.graph import read_graph
from roadlake.matching.matcher import match_traces
from roadlake.settings.matching import MatchingSettings
fixes = pyarrow.ipc.open_file(sys.argv[2]).read_all()
match_traces(read_graph(sys.argv[1]), fixes, MatchingSettings())
"""


def in_new_process(program, *arguments, **environment):
    """CPU seconds and peak memory in GB, from the start of Python."""
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.Popen(command, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def preparation(data, scratch):
    print("| Map, CPU seconds | roadlake, with Python's start | OSRM (MLD) |\n|---|---|---|")
    for name in ("baltimore-2015", "liechtenstein-2021", "porto-2022"):
        source = data / f"osm/{name}.osm.pbf"
        own_s, _ = in_new_process(PREPARE, source, scratch / name)
        print(f"| {name} | {own_s:.2f} | {matcher_peers.prepare('OSRM', source):.2f} |", flush=True)


def start_up(graph_file, taxis, scratch):
    with pa.ipc.new_file(scratch / "fixes", taxis.schema) as writer:
        writer.write_table(taxis.slice(0, 100))
    cold_s, warm_s = (
        in_new_process(
            FIRST_MATCH, graph_file, scratch / "fixes", NUMBA_CACHE_DIR=scratch / "cache"
        )[0]
        for _ in range(2)
    )
    print(f"\nStart-up to the first match: {cold_s:.1f} CPU seconds cold, {warm_s:.1f} warm")


def two_cores(graph, taxis):
    copies = [
        taxis.set_column(0, "vehicle_id", pc.binary_join_element_wise(taxis[0], str(copy), "-"))
        for copy in range(64)
    ]
    fixes = pa.concat_tables(copies).sort_by("timestamp")
    best_s = {1: np.inf, 2: np.inf}
    for threads in (1, 2) * 3:
        began = time.perf_counter()
        truth.match_by_window(graph, fixes, 5, threads)
        best_s[threads] = min(best_s[threads], time.perf_counter() - began)
    print(
        f"{len(fixes):,} Porto fixes in 5-minute windows: {len(fixes) / best_s[1]:,.0f} a second\n"
        f"on one thread, {best_s[1] / best_s[2]:.2f} times that on two (needs two idle cores)",
        flush=True,
    )


def large_map(scratch):
    print("\n| Generated map | CPU seconds | Peak GB | Graph GB | Fixes per CPU-second |")
    print("|---|---|---|---|---|")
    for side in (300, 3000):
        source = matcher_peers.WORK / f"grid-{side}.osm.pbf"
        if not source.exists():
            maps_generated.write_grid(scratch / source.name, side)
            (scratch / source.name).rename(source)
        graph_file = scratch / f"grid-{side}"
        cpu_s, peak_gb = in_new_process(PREPARE, source, graph_file)
        rate = matching_rate(read_graph(graph_file), maps_generated.drives(side, vehicles=20_000))
        size_gb = graph_file.stat().st_size / 1e9
        cells = f"{cpu_s:.1f} | {peak_gb:.2f} | {size_gb:.2f} | {rate:,.0f}"
        print(f"| {side**2 * 50 // 9:,} nodes | {cells} |", flush=True)


def matching_rate(graph, fixes):
    return len(fixes) / cpu_seconds(lambda: match_traces(graph, fixes, MatchingSettings(), 1))


def main():
    data = matcher_peers.parse_options(__doc__).data
    taxis = truth.read_fixes(data / "traces/porto-taxi.csv.xz")
    with tempfile.TemporaryDirectory(dir=matcher_peers.WORK) as folder:
        scratch = Path(folder)
        # An installation by pip has its bytecode compiled, which not every environment does.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(scratch / "bytecode"))
        in_new_process("import pandas, roadlake.maps.osm, roadlake.matching.matcher")
        preparation(data, scratch)
        start_up(scratch / "porto-2022", taxis, scratch)
        large_map(scratch)
        print()
        two_cores(read_graph(scratch / "porto-2022"), taxis)


if __name__ == "__main__":
    main()
