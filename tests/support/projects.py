"""Projects, generated fixes, and the command line as users call it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
import yaml

from roadlake.archive.export import CsvWriter
from roadlake.archive.importing import FileImport
from roadlake.archive.tracefiles.files import find_files
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.base.clock import DAY_MS, MINUTE_MS, system_clock, to_ms
from roadlake.maps.osm import read_osm
from roadlake.project import Project
from roadlake.settings.storage import S3Settings
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.town import write_town
from tests.support import needs
from tests.support.forks import forked_python

ROADLAKE = str(Path(sys.executable).with_name("roadlake"))
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
#: Long enough ago for every window to be due.
LAST_WEEK = TODAY - timedelta(days=7, hours=-10)

_COMMAND = "from roadlake_cli.main import main; main()"
_DYING_COMMAND = """
import contextlib, itertools, os, sys
from roadlake.lake.catalog.database import Catalog
from roadlake_cli.main import main

fatal, numbers, write = int(sys.argv.pop()), itertools.count(1), Catalog.write

@contextlib.contextmanager
def dying_write(catalog):
    number = next(numbers)
    with write(catalog) as tx:
        yield tx
    if number == fatal:
        os.kill(os.getpid(), 9)

Catalog.write = dying_write
main()
"""


class FakeClock:
    """The real time, plus what a test has skipped."""

    skipped_ms = 0

    def __call__(self):
        return system_clock() + self.skipped_ms

    def skip(self, **duration):
        self.skipped_ms += timedelta(**duration) // timedelta(milliseconds=1)

    def set(self, moment):
        self.skipped_ms = to_ms(moment) - system_clock()


def write_settings(folder, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "roadlake.yaml").write_text(yaml.safe_dump({"layers": {"gps": {}}} | settings))
    return folder


def gps_message(vehicle="van", lon=2.2, lat=54.8, seconds=0, **others):
    """`seconds` counts from `LAST_WEEK`."""
    fix = {"vehicle_id": vehicle, "lon": lon, "lat": lat}
    return json.dumps(fix | {"timestamp": LAST_WEEK.timestamp() + seconds} | others).encode()


def drive(graph, minutes=20, vehicles=10, start=LAST_WEEK, **options):
    """The simulator's `fixes` and `truth`."""
    return Fleet(graph, start, vehicles, **options).finish(start + timedelta(minutes=minutes))


def write_csv(path, fixes):
    with path.open("wb") as out:
        CsvWriter(out, ["vehicle_id", "lon", "lat", "timestamp"]).write(fixes)
    return path


def import_file(project, path, layer="gps"):
    (file,) = find_files([str(path)], S3Settings())
    return FileImport.of(project.layer(layer), file).run(ReadOptions())


def import_fixes(project, fixes, layer="gps"):
    return import_file(project, write_csv(project.folder / "fixes.csv", fixes), layer)


def refresh(project):
    """What the day assets do, without Dagster. Returns the windows that each stage did."""
    return project.pipeline.catch_up()


def roadlake(folder, *arguments, succeeds=True, env=None):
    """Run the command in a process of its own. No outcome may include a traceback."""
    needs.full_run("a process")
    if env:  # Some variables are read when Python starts.
        options = {"env": os.environ | env, "capture_output": True, "text": True}
        done = subprocess.run([ROADLAKE, *map(str, arguments)], cwd=folder, **options)
    else:
        done = forked_python(_COMMAND, *arguments, cwd=folder)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


def is_killed(folder, *arguments, commit):
    """The command gets SIGKILL after that commit to the catalog, if it gets that far."""
    needs.full_run("a process")
    done = forked_python(_DYING_COMMAND, *arguments, commit, cwd=folder)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


@pytest.fixture(autouse=True)
def _within_one_day():
    """Files that were archived on two days are never merged, and many tests count files."""
    if (left_ms := -system_clock() % DAY_MS) < 2 * MINUTE_MS:
        time.sleep(left_ms / 1000 + 0.1)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def clock_in_runs(clock, monkeypatch):
    """Dagster's runs in this process open their project with the test's clock."""
    monkeypatch.setattr(
        "platform_defs.resources.project.Project", lambda folder: Project(folder, clock)
    )


@pytest.fixture
def new_project(tmp_path, clock):
    """Opens a project with these settings: a new one, or in the `folder` of an earlier one."""
    numbers = count()
    with ExitStack() as stack:

        def make(folder=None, **settings):
            folder = write_settings(folder or tmp_path / f"project-{next(numbers)}", **settings)
            return stack.enter_context(Project(folder, clock))

        yield make


@pytest.fixture(params=["sqlite", "postgresql"])
def each_catalog(request):
    """Settings for `new_project`."""
    return {} if request.param == "sqlite" else {"catalog": request.getfixturevalue("postgres_url")}


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    write_town(path := tmp_path_factory.mktemp("town") / "town.osm.pbf")
    return path


@pytest.fixture(scope="session")
def town_graph(town):
    return read_osm(town)
