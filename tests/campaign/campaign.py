"""A seeded fault campaign on Apache Kafka.

A layer, both ukis consumers and the embedded engine read the same numbers, while their processes,
storage, catalog, network and brokers keep failing. The seed fixes each one's faults. How they
interleave is left to the system.
"""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import patch

from roadlake.archive.rebuild import rebuild_catalog
from roadlake.base.clock import system_clock
from roadlake.errors import MissingFileError
from roadlake.lake.storage.local import LocalStorage
from roadlake.project import Project
from roadlake.tables.versions import hint_path
from tests.campaign import outcomes
from tests.campaign.diary import Diary
from tests.campaign.feed import Feed
from tests.campaign.mishaps import MISHAPS, BadNetwork
from tests.campaign.workers import FastClock, Workers, install_tally
from tests.support.archive import archive, assert_holds, live_paths, sweep_all
from tests.support.features import sql, write_configuration
from tests.support.ngsi import Declarer, application, processor, source
from tests.support.projects import FakeClock, roadlake, write_settings

_CATCH_UP_S = 300
_CHORES = {"read", "read as Iceberg", "compacted", "swept"}


def run_campaign(folder, apache, postgis_url, faults, seed, mishaps=MISHAPS, **settings):
    """Goes through all mishaps, again and again, until there have been that many faults.

    Returns the number of records, and what happened.
    """
    with patch.object(sys, "path", [*sys.path, str(install_tally(folder))]):
        campaign = Campaign(folder, apache, postgis_url, seed, settings)
        with campaign.project:
            campaign.run(faults, mishaps)
            campaign.check()
    return len(campaign.feed.owed), campaign.diary.events()


class Campaign:
    def __init__(self, folder, apache, postgis_url, seed, settings):
        self.folder, self.apache, self.cluster = folder, apache, apache.cluster
        self.rng, self.feed, self._url = random.Random(seed), Feed(apache), postgis_url
        self.diary, self._fast = Diary(folder / "diary"), FastClock(system_clock())
        self.diary.path.touch()
        self._network, self._tending = BadNetwork(self.diary, seed), threading.Lock()
        fixes, features, counts = self.feed.topics.values()
        relayed = apache.relayed

        # Six index keys, so that a large batch makes a mixed file and a small one does not.
        layer = {"topic": fixes, "index": ["time:timewindow:30min", "tile:xyz:8"]}
        self._settings = settings | {"kafka": relayed.settings, "layers": {"gps": layer}}
        self._clock = FakeClock()
        self.project = Project(write_settings(folder, **self._settings), self._clock)
        archive(self.project)

        self._results = apache.new_topic(f"metricprocessor-{counts}", partitions=1)
        tally, origin = application("tally", "python:Tally"), source("in", topic=counts)
        Declarer(self.project).declare(tally, origin, processor(counts, origin, tally))

        sql(postgis_url, "CREATE TABLE t (id int)")
        write_configuration(folder, relayed, postgis_url, {features: [{"table_name": "t"}]})
        dump = ["-k", relayed.address, "-t", features, "-c", "dump", "-g", features]
        self._workers = Workers(folder, self.diary, self._fast, seed, dump)

    def run(self, faults, mishaps):
        with self.cluster.disturbing(self._network), self._tended():
            self.wait_for_readers()
            while True:
                for mishap in self.rng.sample(mishaps, len(mishaps)):
                    self.diary.fault(mishap.__name__.replace("_", " "))
                    mishap(self)
                    self._raise_from_tending()
                if self.diary.faults() >= faults:
                    break
            # On a busy machine the faults can be over before upkeep has had its turn.
            deadline = time.monotonic() + _CATCH_UP_S
            while not set(self.diary.events()) >= _CHORES and time.monotonic() < deadline:
                self._raise_from_tending()
                time.sleep(0.5)
            with self.caught_up():
                self._is_over = True
                self._tender.result()
                self._workers.stop()

    @contextmanager
    def caught_up(self):
        """Nothing is sent inside, and every reader has all that was."""
        with self.feed.paused:
            self.wait_for_readers()
            yield

    def readers_perhaps_down(self, mishap):
        """The first time they are, so that something is surely lost."""
        is_down = not self.feed.doomed[mishap] or self.rng.random() < 0.5
        return self._readers_down() if is_down else nullcontext()

    def wait_for_readers(self, also=frozenset()):
        with self.feed.paused:
            self.feed.trickle()
            self.feed.flush()
            owed, deadline = self.feed.owed | also, time.monotonic() + _CATCH_UP_S
            for read in self._outcomes():
                while not self._has(read, owed, is_late=time.monotonic() > deadline):
                    self._raise_from_tending()
                    time.sleep(0.5)

    def check(self):
        events = self.diary.events()
        self._clock.skipped_ms = self._fast() - system_clock()
        for read in self._outcomes():
            read().check(self.feed, events["fault: topic made anew"])
        assert [log for log in self.folder.glob("*.log") if "Traceback" in log.read_text()] == []
        assert set(events) >= _CHORES
        spared = {kind for kind, seen in self._network.seen.items() if self._network.hit[kind] < 2}
        assert spared == set(), "no lost or no slow reply to these"
        self._check_archive(outcomes.of_layer(self.project).numbers)

    def _check_archive(self, numbers):
        """A catalog that is rebuilt from the wreckage does as well as the one that lived."""
        project, copy = self.project, self.folder / "copy"
        plain = {name: self._settings[name] for name in ("kafka", "layers")}
        with Project(write_settings(copy, storage="copied", **plain), self._clock) as rebuilt:
            for path in project.storage.list(""):
                with project.storage.open(path) as file:
                    LocalStorage(copy / "copied").write(path, file.read())
            rebuild_catalog(rebuilt.unclaimed_lake)
            archive(rebuilt)
            assert_holds(rebuilt, numbers)
        project.tables.publisher.publish()
        sweep_all(project, self._clock)
        assert_holds(project, numbers)
        assert "all sound" in roadlake(self.folder, "verify").stdout
        hints = map(hint_path, project.tables.published())
        kept = {path for path in project.storage.list("") if not path.startswith("catalog/snap")}
        assert kept == {"project-id", *live_paths(project, "records", "table"), *hints}

    def _outcomes(self):
        return [
            lambda: outcomes.of_layer(self.project),
            lambda: outcomes.of_loader(self._url),
            lambda: outcomes.of_engine(self.project, self.apache, self._results),
            lambda: outcomes.of_dumps(self.folder),
        ]

    def _has(self, read, owed, is_late):
        with suppress(MissingFileError):  # By the fast clock, this reader can outlast a file.
            outcome = read()
            lacking = outcome.lacking(owed)
            assert not (lacking and is_late), f"the {outcome.reader} lacks {lacking[:9]}"
            return not lacking
        return False

    @contextmanager
    def _readers_down(self):
        with self._tending:
            self._workers.stop()
            yield

    @contextmanager
    def _tended(self):
        def tend():
            while not self._is_over:
                with self._tending:
                    self._workers.tend()
                self.feed.trickle()
                time.sleep(0.2)

        self._is_over = False
        try:
            with ThreadPoolExecutor() as pool:
                self._tender = pool.submit(tend)
                try:
                    yield
                finally:
                    self._is_over = True
        finally:
            self._workers.kill()

    def _raise_from_tending(self):
        if self._tender.done():
            self._tender.result()
