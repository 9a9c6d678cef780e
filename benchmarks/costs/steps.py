"""The parts of workloads that run inside a release: `python steps.py STEP ARGUMENT...`.

Each leaves its figures in `figures.json`. It imports nothing else from this checkout.
"""

import atexit
import json
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import roadlake
from roadlake.project import Project

IS_FIRST = not Path(roadlake.__file__).with_name("roads").exists()
FLUSH_MS, HOUR_MS, DAY_MS = 30_000, 3_600_000, 86_400_000
figures = {}


def count_matched():
    """The matcher makes one row for each fix that it is to place."""
    from roadlake.matching import matcher

    run, counts = matcher._run, []

    def counting(*arguments):
        counts.append(len((matches := run(*arguments)).fixes))
        return matches

    matcher._run = counting
    return counts


def time_parts():
    """The CPU-s of trips and of publishing tables, in a release that has them."""
    with suppress(ModuleNotFoundError):
        from roadlake.roads.pipeline import Pipeline
        from roadlake.roads.trips.stage import TripStage
        from roadlake.tables.publisher import Publisher

        for part, owner, methods in [
            ("trips", TripStage, ["run"]),
            ("trips", Pipeline, ["load_trips"]),
            ("publishing", Publisher, ["is_due", "publish"]),
        ]:
            figures[part] = 0
            for name in methods:
                setattr(owner, name, timed(part, getattr(owner, name)))


def timed(part, method):
    def timing(*arguments, **options):
        began = time.process_time()
        try:
            return method(*arguments, **options)
        finally:
            figures[part] += time.process_time() - began

    return timing


def command(*arguments):
    from roadlake_cli.main import main

    counts = count_matched()
    time_parts()
    atexit.register(lambda: figures.update(matched=sum(counts)))
    sys.argv = ["roadlake", *arguments]
    main()


def trickle(messages, start_ms):
    """What `up` does, but for Dagster, at each flush of an hour that passes on our own clock."""
    from roadlake.archive.landing import land
    from roadlake.herd.base_map import register_map
    from roadlake.herd.days import DayRegistrar, days_to_register
    from roadlake.streams.writer import Writer

    counts, now = count_matched(), [int(start_ms)]
    time_parts()
    sent = pq.read_table(messages)
    flushes = (sent["sent_ms"].to_numpy() - now[0]) // FLUSH_MS
    with Project(".", lambda: now[0]) as project:
        layer, writer, sets = (
            project.layer("gps"),
            Writer(project.kafka, "gps"),
            project.result_sets,
        )
        inputs = project.maps, project.layer
        if "base_map" in DayRegistrar.__annotations__:  # The first release.
            active = sets.require_active()
            inputs = active, layer, register_map(project.lake, project.maps, active.map_id, None)

        def send(chosen):
            for batch in sent.filter(chosen).to_batches(100_000):
                writer.send(zip(batch["key"].to_pylist(), batch["value"].to_pylist(), strict=True))

        def follow(paced):
            refresh(project, paced)
            for day in days_to_register(sets, not paced):
                DayRegistrar(sets, *inputs, None, not paced).register(day)
            if hasattr(project, "tables") and project.tables.publisher.is_due(paced):
                project.tables.publisher.publish()

        send(flushes < 0)
        land(layer, project.kafka)
        compact(project)
        follow(paced=False)
        counts.clear()
        before = stored_bytes()
        for flush in range(HOUR_MS // FLUSH_MS):
            now[0] += FLUSH_MS
            send(flushes == flush)
            land(layer, project.kafka)
            follow(paced=True)
        # What still gathers is counted too.
        refresh(project, paced=False)
        compact(project)
    figures.update(matched=sum(counts), bytes=stored_bytes() - before)


def refresh(project, paced):
    if IS_FIRST:
        from roadlake.clock import Period

        for stage in (project.matches, project.speeds, project.loads):
            stage.refresh(Period())
    else:
        from roadlake.archive.compaction import sort_into_cells

        sort_into_cells(project.layer("gps"), at_once=not paced)
        for stage in ("matched", "measured", "loaded"):
            project.pipeline.run(stage, paced=paced)


def compact(project):
    if IS_FIRST:
        from roadlake.upkeep import compact_files
    else:
        from roadlake.operations.upkeep import compact_files
    compact_files(project)


def stored_bytes():
    """By the kind of result, or else by the top folder."""
    sizes = Counter()
    for path in filter(Path.is_file, Path("lake").rglob("*")):
        sizes[path.parts[3 if path.parts[1] == "results" else 1]] += path.stat().st_size
    return sizes


def read_vehicle(vehicle, day):
    days = f"{day};{{0}}<{datetime.fromisoformat(day).date() + timedelta(days=1)}"
    for name in ("time", "timestamp"):
        wanted = f"vehicle_id=={vehicle};{name}>={days.format(name)}"
        figures[name] = cpu_s(lambda project, wanted=wanted: project.query("gps", wanted))


def read_road(days):
    """The newest day's speeds are stored again for earlier days, and one busy road is read."""
    import shapely

    if IS_FIRST:
        from roadlake.catalog.results import Results
        from roadlake.catalog.schema import windows
        from roadlake.speeds.measure import SPEEDS
        from roadlake.speeds.product import speeds_product
    else:
        from roadlake.roads.products import products_of
        from roadlake.roads.results import Results
        from roadlake.roads.schema import windows
        from roadlake.roads.speeds import SPEEDS
    with Project(".") as project:
        week, active = project.speeds.read().to_arrow(), project.result_sets.require_active()
        starts = week["window_start"].cast(pa.int64()).to_numpy()
        first_day, last_day = starts.min() // DAY_MS, starts.max() // DAY_MS
        speeds = week.filter(starts // DAY_MS == first_day).select(SPEEDS.names)
        starts = starts[starts // DAY_MS == first_day]
        for back in range(1, int(days) - (last_day - first_day)):
            moved = pa.array(starts - back * DAY_MS, SPEEDS.field(0).type)
            counters = dict.fromkeys(np.unique(starts - back * DAY_MS).tolist(), 1)
            row = {"result_set": active.id, "changes": 1, "matched": 1, "sealed": False}
            with project.lake.catalog.write() as tx:
                rows = [row | {"start": start, "measured": 0, "loaded": 1} for start in counters]
                tx.execute(windows.insert(), rows)
            table = speeds.set_column(0, SPEEDS.field(0), moved)
            made = {"speeds": speeds_product(table)} if IS_FIRST else [products_of(speeds=table)]
            Results(project.lake, active).store("measured", counters, made)
    busiest = week["geometry"][int(np.argmax(week["vehicles"]))].as_py()
    area = shapely.from_wkb(busiest).interpolate(0.5, normalized=True).buffer(1e-6)
    since = datetime.fromtimestamp(0, UTC)
    figures["road"] = cpu_s(lambda project: project.speeds.read(since, area=area))


def cpu_s(read):
    """The median of five, each in a project that has just been opened, and the rows."""
    spent = []
    for _ in range(5):
        with Project(".") as project:
            began = time.process_time()
            rows = len(read(project).to_arrow())
            spent.append(time.process_time() - began)
    return statistics.median(spent), rows


if __name__ == "__main__":
    atexit.register(lambda: Path("figures.json").write_text(json.dumps(figures)))
    globals()[sys.argv[1]](*sys.argv[2:])
