"""Numbered messages, and what an archive holds of them."""

import shutil
import time
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from roadlake.archive.landing import land
from roadlake.archive.quarantine import quarantined
from roadlake.archive.totals import incidents_of, unaccounted
from roadlake.archive.verify import verify
from roadlake.errors import ServiceError
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live
from roadlake.lake.snapshots import take_snapshot
from tests.support.projects import gps_message


def numbered(numbers):
    """Fixes in two tiles and two hours, whose vehicle is their number."""
    return [gps_message(str(n), lon=2.2 + n % 2 * 3, seconds=n % 3 * 1800) for n in numbers]


def archive(project, layer="gps", **options):
    return land(project.layer(layer), project.kafka, **options)


def eventually(work, *arguments):
    """As the next run would, once the brokers are back."""
    deadline = time.monotonic() + 180
    while True:
        try:
            return work(*arguments)
        except ServiceError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def numbers_in(project, rsql=None):
    return sorted(map(int, project.query("gps", rsql).to_arrow()["vehicle_id"].to_pylist()))


def set_aside(project, layer="gps"):
    return [row for table in quarantined(project.layer(layer)) for row in table.to_pylist()]


def incidents(project):
    return incidents_of(project.layer("gps"))


def live_paths(project, *kinds):
    with project.lake.catalog.read() as tx:
        found = tx.execute(files.select().where(is_live))
        return sorted(file.path for file in found if not kinds or file.kind in kinds)


def assert_holds(project, numbers):
    """Each of these once, no other, and `verify` agrees."""
    assert numbers_in(project) == sorted(numbers)
    assert verify(project.lake).problems == []
    assert unaccounted(project.layer("gps")) == 0


def sweep_all(project, clock):
    """Lets every grace period pass."""
    for _ in range(2):
        clock.skip(days=2)
        take_snapshot(project.lake)
        project.lake.sweep()


@contextmanager
def before_writes(project, action):
    """Calls `action` with the path of each file that the project is about to store."""
    write = project.storage.write

    def writing(path, content):
        action(path)
        write(path, content)

    with patch.object(project.storage, "write", writing):
        yield


def failing_writes(project, after):
    writes = count()

    def fail(_):
        if next(writes) >= after:
            raise ServiceError("storage is down")

    return before_writes(project, fail)


def lose_catalog(project):
    project.unclaimed_lake.catalog.close()
    shutil.rmtree(project.state_folder)
