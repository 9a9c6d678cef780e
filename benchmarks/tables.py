"""What the tables cost: `python -m benchmarks.tables [sql] [year]`.

`sql` holds `project.sql` and the command against DuckDB on the same files, found by a wildcard.
`year` publishes a year of 150 tiles and of results. Most of its files exist only in the catalog.
"""

import argparse
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.costs.fleet import driven, moved
from benchmarks.costs.releases import releases
from benchmarks.costs.snapshots import FIXES_AN_HOUR, add_history
from benchmarks.history import history
from roadlake.base.cores import usable_cores
from roadlake.base.parquet import WRITER
from roadlake.operations.upkeep import compact_files
from roadlake.project import Project
from roadlake.simulation.town import write_town
from tests.support.archive import before_writes
from tests.support.projects import (
    LAST_WEEK,
    ROADLAKE,
    drive,
    import_file,
    import_fixes,
    refresh,
    write_settings,
)

_QUERIES = {
    "by vehicle": "SELECT vehicle_id, count(*), avg(lat), max(timestamp) FROM gps GROUP BY ALL",
    "by hour and place": "SELECT date_trunc('hour', timestamp), round(lon, 2), round(lat, 2), "
    "count(DISTINCT vehicle_id) FROM gps GROUP BY ALL",
    "one day": f"SELECT vehicle_id, avg(lon) FROM gps WHERE timestamp >= '{LAST_WEEK.date()}' "
    f"AND timestamp < '{LAST_WEEK.date() + timedelta(days=1)}' GROUP BY ALL",
}
_PUBLISH = "import roadlake; roadlake.open().tables.publisher.publish()"
_BARE = """
import duckdb, sys
database = duckdb.connect(config={"threads": sys.argv[3]})
database.execute(f"SET TimeZone = 'UTC'; CREATE VIEW gps AS FROM '{sys.argv[1]}'")
database.sql(sys.argv[2]).write_csv("/dev/stdout")
"""


def cpu_s(work, repeats=3):
    def spent():
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in both)

    found = []
    for _ in range(repeats):
        before = spent()
        work()
        found.append(spent() - before)
    return statistics.median(found)


def sql(folder):
    """2,000 vehicles for two hours on each of seven days."""
    few = driven(100, 120).select(range(4))
    names = (pc.binary_join_element_wise(few[0], str(n), "-") for n in range(20))
    day = pa.concat_tables(few.set_column(0, "vehicle_id", each) for each in names)
    with Project(write_settings(folder)) as project:
        for days in range(7):
            pq.write_table(moved(day, days).sort_by("timestamp"), folder / "fixes.parquet")
            import_file(project, folder / "fixes.parquet")
        compact_files(project)
        project.tables.publisher.publish()
        (bare := folder / "bare").mkdir()  # The archive's folders hold replaced files too.
        for file in project.lake.catalog.rows(project.layer("gps").live_files("records")):
            (bare / f"{file.id}.parquet").hardlink_to(project.storage.uri(file.path))
        pattern, threads = f"{bare}/*.parquet", usable_cores()

        def in_duckdb(query):
            with duckdb.connect(config={"threads": threads}) as database:
                database.execute(f"SET TimeZone = 'UTC'; CREATE VIEW gps AS FROM '{pattern}'")
                return database.sql(query).to_arrow_table()

        def run(*command):
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        print(f"| CPU-s on {7 * len(day):,} fixes | DuckDB | roadlake | Ratio |")
        for name, query in _QUERIES.items():
            assert len(in_duckdb(query)) == len(project.sql(query).to_arrow()) > 0
            pairs = {
                "in Python": (
                    lambda q=query: in_duckdb(q),
                    lambda q=query: project.sql(q).to_arrow(),
                ),
                "as a command": (
                    lambda q=query: run(sys.executable, "-c", _BARE, pattern, q, str(threads)),
                    lambda q=query: run(ROADLAKE, "sql", q),
                ),
            }
            for way, works in pairs.items():
                theirs, ours = map(cpu_s, works)
                print(
                    f"| {name}, {way} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |",
                    flush=True,
                )


def year(folder):
    write_town(town := folder / "town.osm.pbf")
    with Project(write_settings(folder)) as project:
        graph = project.maps.graph(project.maps.add(town).id)
        fixes = history(graph, 365, 0)
        import_fixes(project, fixes.filter(pc.equal(pc.hour(fixes["timestamp"]), 10)))
        refresh(project)
        with closing(sqlite3.connect(catalog := folder / ".roadlake/catalog.sqlite")) as database:
            ((shape, definition),) = database.execute(
                "SELECT DISTINCT schema_hash, definition FROM roadlake_files WHERE kind = 'records'"
            )
        publisher, sizes = project.tables.publisher, []
        publisher.publish()  # So that it knows the schema.
        add_history(catalog, 365, schema_hash=shape, definition=definition, writer=WRITER)
        with closing(sqlite3.connect(catalog)) as database, database:  # Nothing is to match those.
            database.execute(f"DELETE FROM roadlake_coverage WHERE fixes >= {FIXES_AN_HOUR}")
            database.execute("UPDATE roadlake_tables SET mark = ''")  # No commit told of them.

        first = releases()["now"].measure(folder, [sys.executable, "-c", _PUBLISH])
        print("First time: {:.1f} CPU-s, {:,.0f} MB at most".format(*first), flush=True)
        print(f"Asking whether it is due: {cpu_s(publisher.is_due):.3f} CPU-s")
        for number in range(3):
            # Onto a day that has all of its 3,600 files.
            late = drive(graph, 5, 10, LAST_WEEK + timedelta(hours=2 + number)).fixes
            import_fixes(project, late)
            refresh(project)
            with before_writes(project, sizes.append):
                spent = cpu_s(publisher.publish, 1)
            size = sum(Path(project.storage.uri(path)).stat().st_size for path in sizes)
            print(f"A day of four tables: {spent:.2f} CPU-s, {len(sizes)} files, {size:,} bytes")
            sizes.clear()


def main():
    parts = {"sql": sql, "year": year}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory(prefix="roadlake-tables-") as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
