"""The processes of a campaign, each of which keeps failing and is started again."""

import multiprocessing
import os
import random
import signal
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from pyiceberg.table import StaticTable

from roadlake.apps.batches import Batches
from roadlake.archive.compaction import compact
from roadlake.base.clock import system_clock
from roadlake.errors import ConflictError, MissingFileError, ServiceError
from roadlake.lake.files import READER_GRACE_MS
from roadlake.lake.snapshots import take_snapshot
from roadlake.project import Project
from roadlake.tables.listing import address_of
from roadlake.tables.versions import hint_path
from roadlake_cli import ukis
from tests.campaign.feed import FIRST_SPECIAL
from tests.support.archive import archive, numbers_in
from tests.support.engines import s3_options
from tests.support.kafka import PARTITIONS

ROLES = ("writer", "writer", "upkeep", "reader", "engine", "loader", "dump")
_PRELOADED = [
    "pandas",
    "pyiceberg.io.pyarrow",
    "pyiceberg.table",
    "pytest",
    "roadlake.tables.tables",
    "roadlake.operations.doctor",
    "roadlake.features.topic_tables",
    "tests.campaign.campaign",
    "tests.support.s3",
    __name__,
]
_COMMAND_ENDS = (0, 1, 128 + signal.SIGINT, -signal.SIGTERM)


@dataclass(frozen=True)
class FastClock:
    """An hour a second, so that files are swept while the campaign runs."""

    started: int

    def __call__(self):
        return self.started + 3600 * (system_clock() - self.started)


class Workers:
    def __init__(self, folder, diary, clock, seed, dump_options):
        self._folder, self._diary, self._seed, self._lives = folder, diary, seed, count()
        self._shared = folder, diary, clock, dump_options, dict(os.environ)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        self._rng, self._processes = random.Random(seed), {}

    def tend(self):
        """Starts those that have ended, and now and then ends one."""
        for number, role in enumerate(ROLES):
            if number in self._processes and not self._processes[number].is_alive():
                self._bury(number)
            if number not in self._processes:
                arguments = role, next(self._lives), self._seed, *self._shared
                self._processes[number] = self._context.Process(target=_live, args=arguments)
                self._processes[number].start()
        if self._rng.random() < 0.05:
            self._end(number := self._rng.randrange(len(ROLES)))
            self._diary.fault(f"{ROLES[number]} ended at any moment")

    def stop(self):
        for number in self._processes:
            self._end(number)
        for number in list(self._processes):
            self._bury(number)

    def kill(self):
        for process in self._processes.values():
            process.kill()
            process.join()

    def _end(self, number):
        # A file and a group's offsets cannot change together, so a killed dump repeats a batch.
        process = self._processes[number]
        process.terminate() if ROLES[number] == "dump" else process.kill()

    def _bury(self, number):
        (process := self._processes[number]).join(120)
        ends = _COMMAND_ENDS if ROLES[number] in ("loader", "dump") else ()
        told = f"the {ROLES[number]} ended with {process.exitcode}; see the logs in {self._folder}"
        assert process.exitcode in (-signal.SIGKILL, *ends), told
        del self._processes[number]


class Tally:
    """An application whose results show whether each record changed its state once."""

    def __init__(self, arguments):
        pass

    def process(self, batch):
        for each in batch.messages:
            batch.state["seen"] = batch.state.get("seen", 0) + 1
            batch.results.append(("all", each | batch.state))


def install_tally(folder):
    (package := folder / "packages" / "tally-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: tally\nVersion: 1\n")
    points = f"[roadlake.applications]\nTally = {__name__}:Tally\n"
    (package / "entry_points.txt").write_text(points)
    return package.parent


def _live(role, life, seed, folder, diary, clock, dump_options, environment):
    os.environ.clear()
    os.environ.update(environment)
    with (folder / f"{role}-{life:05}.log").open("w") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
    if role == "loader":
        sys.argv[1:] = [str(folder / "consumer.yaml")]
        return ukis.postgis_consumer()
    if role == "dump":
        sys.argv[1:] = [*dump_options, "-f", str(folder / f"dump-{life:05}.json")]
        return ukis.dump_consumer()
    rng, project, seen = random.Random(f"{seed} {life}"), Project(folder, clock), set()
    listed = set()
    _sabotage(project.lake, rng, diary)
    while True:
        began = clock()
        try:
            if role == "writer":
                archive(project, batch_rows=rng.choice([15, 100, 10_000, 10_000]))
            elif role == "engine":
                batches = Batches(project.lake.catalog, project.kafka, rng.choice([60, 10_000]))
                batches.are_due() and batches.run()
            elif role == "reader":
                if seen := _checked(numbers_in(project), seen):
                    diary.note("read")
                if listed := _read_table(project, listed):
                    diary.note("read as Iceberg")
            else:
                _keep_up(project, diary)
        except ServiceError as error:
            print(error, flush=True)
        except (MissingFileError, FileNotFoundError):
            assert clock() - began > READER_GRACE_MS
        time.sleep(1 if role in ("reader", "upkeep") else 0.5)


def _read_table(project, seen):
    """As an engine with no server does."""
    if not seen and hint_path("gps") not in project.storage.list("tables/gps"):
        return seen
    table = StaticTable.from_metadata(address_of(project.lake, "tables/gps"), s3_options(project))
    ids = table.scan(selected_fields=("vehicle_id",)).to_arrow()["vehicle_id"]
    return _checked(sorted(map(int, ids.to_pylist())), seen)


def _checked(numbers, seen):
    """At any moment, a reader sees the start of each partition, with no gap and no repeat."""
    by_partition = defaultdict(list)
    assert len(numbers) == len(set(numbers))
    for number in numbers:
        if number < FIRST_SPECIAL:
            by_partition[number % PARTITIONS].append(number // PARTITIONS)
    for places in by_partition.values():
        assert places == list(range(len(places)))
    assert seen <= set(numbers)
    return set(numbers)


def _keep_up(project, diary):
    if compact(project.layer("gps")):
        diary.note("compacted")
    with suppress(ServiceError, ConflictError):  # The sweep goes on without it, as under `up`.
        project.tables.publisher.publish()
    with suppress(ConflictError):  # By the fast clock, a snapshot can take hours.
        take_snapshot(project.lake)
    if project.lake.sweep():
        diary.note("swept")


def _sabotage(lake, rng, diary):
    def chance(moment, share):
        if rng.random() < share:
            is_fatal = rng.random() < 0.4
            diary.fault(f"{'killed' if is_fatal else 'error'} {moment}")
            if is_fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ServiceError("an injected fault")

    def failing(name, share):
        call = getattr(lake.storage, name)

        def fails(*arguments):
            chance(f"before storage {name}", share)
            result = call(*arguments)
            chance(f"after storage {name}", share)
            return result

        setattr(lake.storage, name, fails)

    for name, share in [("write", 0.015), ("open", 0.002), ("delete", 0.002)]:
        failing(name, share)
    write = lake.catalog.write

    @contextmanager
    def failing_write():
        with write() as tx:
            yield tx
            chance("before commit", 0.03)
        chance("after commit", 0.03)

    lake.catalog.write = failing_write
