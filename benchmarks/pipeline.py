"""From the archive to stored matches, beside OSRM's matching alone, on one thread each.

Porto's real taxi trips are repeated under new ids, at other times of day and on other days.
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import matcher_peers
from roadlake.base.clock import DAY_MS, HOUR_MS
from roadlake.matching.matcher import match_traces
from roadlake.operations.status import status
from roadlake.project import Project
from tests.support import truth
from tests.support.projects import import_fixes, write_settings

_FIXES = 2_000_000
_COPIES_A_DAY = 12


def repeated(taxis, fixes=_FIXES):
    times_ms = taxis["timestamp"].cast(pa.int64()).to_numpy()
    copies = []
    for copy in range(-(-fixes // len(taxis))):
        day, place = divmod(copy, _COPIES_A_DAY)
        ids = pc.binary_join_element_wise(taxis["vehicle_id"], str(copy), "-")
        seconds = (times_ms + day * DAY_MS + place * HOUR_MS) / 1000
        copies.append(truth.fixes_table(ids, taxis["lon"], taxis["lat"], seconds))
    return pa.concat_tables(copies).sort_by("timestamp")


def compare(data):
    porto = data / "osm/porto-2022.osm.pbf"
    taxis = truth.read_fixes(data / "traces/porto-taxi.csv.xz", vehicle="trip_id")
    fixes = repeated(taxis)
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_settings(Path(scratch))
        with Project(folder) as project:
            graph = project.maps.graph(project.maps.add(porto).id)
            import_fixes(project, fixes)
            match_traces(graph, taxis, project.settings.matching)  # Loads the compiled matcher.
        pa.set_cpu_count(1)
        began = time.process_time()
        with Project(folder) as project, mock.patch("os.cpu_count", return_value=1):
            project.pipeline.run("matched")
            ours_s = time.process_time() - began
            results = status(project)["results"]
        osrm_s, _ = matcher_peers.match("OSRM", porto, graph, fixes, noise_m=10)
    print("| Traces | Archive to stored matches | OSRM, matching alone | roadlake over OSRM |")
    print("|---|---|---|---|")
    name = f"Porto taxis, {results['fixes']:,} fixes in {results['windows']:,} windows"
    rates = (f"{len(fixes) / seconds / 1000:,.1f}k" for seconds in (ours_s, osrm_s))
    print("|", " | ".join([name, *rates, f"{osrm_s / ours_s:.1f}×"]), "|")


if __name__ == "__main__":
    compare(matcher_peers.parse_options(__doc__).data)
