"""Features in any order, killed at any point, give the records and speeds of a plain model."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from roadlake.archive.importing import FileImport
from roadlake.archive.landing import land
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.archive.rewriting import reindex
from roadlake.archive.tracefiles.files import find_files
from roadlake.archive.verify import verify
from roadlake.base.clock import Period, to_datetime
from roadlake.codecs.gps_messages import to_messages
from roadlake.errors import SettingsError
from roadlake.lake.catalog.database import Catalog
from roadlake.lake.snapshots import take_snapshot
from roadlake.lake.storage.local import LocalStorage
from roadlake.operations import erasure, promotion
from roadlake.operations.status import status
from roadlake.operations.upkeep import compact_files, expire_records
from roadlake.project import Project
from roadlake.roads.due import Due
from roadlake.settings.storage import S3Settings
from tests.mixed import world
from tests.mixed.model import TTL_DAYS, Erasure, Model, by_window, table_of
from tests.mixed.world import DELIVERIES, Fix
from tests.support.projects import FakeClock, import_file, refresh, write_csv, write_settings

SEQUENCES = int(os.environ.get("ROADLAKE_SEQUENCES", "11"))
SEED = int(os.environ.get("ROADLAKE_SEED", "0"))

deliveries = st.sampled_from(range(len(DELIVERIES)))
#: Before which of its writes a command dies, and what happens before it is given again.
kills = st.none() | st.tuples(st.integers(0, 14), st.sampled_from(["nothing", "run", "rebuild"]))


class Killed(BaseException):
    """No handler of errors sees it."""


@contextmanager
def dying(writes_left):
    """From then on, nothing more reaches the catalog or storage, as after SIGKILL."""
    numbers = count()

    def fatal(write):
        def writing(*arguments, **options):
            if next(numbers) >= writes_left:
                raise Killed
            return write(*arguments, **options)

        return writing

    with ExitStack() as stack:
        for owner, name in ((Catalog, "write"), (LocalStorage, "write"), (LocalStorage, "delete")):
            stack.enter_context(patch.object(owner, name, fatal(getattr(owner, name))))
        yield


def run(project):
    """As `roadlake run`: new settings take over once they have caught up."""
    while any(refresh(project)):
        pass
    promotion.promote(project, project.maps.require_active(), force=True)


def upkeep(project):
    expire_records(project)
    project.result_sets.retire()
    take_snapshot(project.lake)
    project.lake.sweep()
    erasure.clear(project)
    compact_files(project)


class Sequences(RuleBasedStateMachine):
    def __init__(self, broker, new_catalog):
        super().__init__()
        self.folder, self.clock = Path(tempfile.mkdtemp()), FakeClock()
        self.broker, self.topic, self.new_catalog = broker, broker.new_topic(), new_catalog
        self.catalog, self.layout = new_catalog(), world.LAYOUTS[0]
        self.model, self.is_sound = None, False
        self.clock.set(world.FIRST_NOON)

    def open(self):
        layer = self.layout | {"topic": self.topic, "ttl": f"{24 * TTL_DAYS - 12} h"}
        matching = {"max_gap": self.model.max_gap, "window": self.model.window}
        services = {"kafka": self.broker.settings, **self.catalog}
        write_settings(self.folder, layers={"gps": layer}, matching=matching, **services)
        return Project(self.folder, self.clock)

    def do(self, command, kill=None):
        """Each command opens the project anew. One that was killed is given again."""
        self.is_sound = False
        if kill:
            writes, meanwhile = kill
            try:
                with self.open() as project, dying(writes):
                    return command(project)
            except Killed:
                if meanwhile == "run":
                    with suppress(SettingsError):  # A layer may be half reindexed.
                        self.do(refresh)
                elif meanwhile == "rebuild":
                    self.rebuild(None)
        with self.open() as project:
            return command(project)

    def file(self, number):
        return write_csv(self.folder / f"{number}.csv", table_of(DELIVERIES[number]))

    @initialize(name=st.sampled_from(world.MAPS), first=deliveries, days=st.integers(0, TTL_DAYS))
    def begin(self, name, first, days):
        """With some history, so that short sequences also meet expired fixes."""
        self.model = Model([name], name)
        self.do(lambda project: project.maps.add(self.map_file(name)))
        self.import_file(first, None)
        self.wait_for_upkeep(days, None)

    def map_file(self, name):
        return world.roads_of(name).write(self.folder / f"{name}.osm")

    @rule(number=deliveries, kill=kills)
    def import_file(self, number, kill):
        self.do(lambda project: import_file(project, self.file(number)), kill)
        self.model.archive(DELIVERIES[number], number)

    @rule(number=deliveries, kill=kills)
    def land_messages(self, number, kill):
        self.broker.produce(self.topic, to_messages(table_of(DELIVERIES[number])).to_pylist())
        self.do(lambda project: land(project.layer("gps"), project.kafka, batch_rows=20), kill)
        self.model.archive(DELIVERIES[number])

    @rule(number=deliveries, kill=kills)
    def deliver_late(self, number, kill):
        """Part of a trip comes after the rest of it has been matched."""
        self.import_file(number, None)
        self.do(refresh)
        self.land_messages(number ^ 1, kill)
        self.run(None)

    @precondition(lambda self: self.model.imported)
    @rule(data=st.data(), kill=kills)
    def undo(self, data, kill):
        number = data.draw(st.sampled_from(sorted(self.model.imported)))
        (file,) = find_files([str(self.file(number))], S3Settings())
        self.do(lambda project: FileImport.of(project.layer("gps"), file).undo(), kill)
        self.model.undo(number)

    @precondition(lambda self: len(self.model.erasures) < 2)
    @rule(
        vehicle=st.sampled_from(world.VEHICLES),
        seconds=st.sampled_from([None, *world.CLUSTERS]),
        kill=kills,
    )
    def erase(self, vehicle, seconds, kill):
        period = Period(*(1000 * second for second in seconds or ()))
        self.do(lambda project: erasure.erase(project, vehicle, period), kill)
        self.model.erase(Erasure(vehicle, period.start / 1000, period.end / 1000))

    @rule(layout=st.sampled_from(world.LAYOUTS), kill=kills)
    def reindex(self, layout, kill):
        self.layout = layout
        self.do(lambda project: reindex(project.layer("gps")), kill)

    @rule(
        max_gap=st.sampled_from(world.MAX_GAPS),
        window=st.sampled_from(world.WINDOWS),
        then=st.sampled_from([status, refresh, run]),
        is_undone=st.booleans(),
    )
    def edit_matching(self, max_gap, window, then, is_undone):
        model, before = self.model, (self.model.max_gap, self.model.window)
        # Speeds whose fixes have expired cannot be split into other windows.
        model.max_gap, model.window = max_gap, model.window if model.sealed else window
        self.do(then)
        if is_undone:
            model.max_gap, model.window = before

    @rule(name=st.sampled_from(world.MAPS), kill=kills)
    def add_map(self, name, kill):
        self.do(lambda project: project.maps.add(self.map_file(name)), kill)
        if name not in self.model.maps:
            self.model.add_map(name)

    @rule(name=st.sampled_from(world.MAPS), kill=kills)
    def promote(self, name, kill):
        def command(project):
            run(project)
            promotion.promote(project, project.maps.find(f"{name}.osm"), force=True)

        self.add_map(name, None)
        self.do(run)
        self.do(command, kill)
        self.model.switch_to(name)

    @precondition(lambda self: self.model.earlier)
    @rule()
    def roll_back(self):
        self.do(run)
        self.do(promotion.rollback)
        self.model.switch_to(self.model.earlier[-1])
        self.check_speeds()

    @precondition(lambda self: len(self.model.maps) > 1)
    @rule(data=st.data())
    def remove_map(self, data):
        name = data.draw(st.sampled_from([m for m in self.model.maps if m != self.model.active]))
        self.do(lambda project: promotion.remove(project, project.maps.find(f"{name}.osm")))
        self.model.remove_map(name)

    @rule(days=st.sampled_from([0, 1, 2, 8]), kill=kills)
    def wait_for_upkeep(self, days, kill):
        self.model.day += days
        self.clock.set(max(world.FIRST_NOON + timedelta(days=self.model.day), self.now()))
        self.do(upkeep, kill)
        self.model.expire()

    def now(self):
        return to_datetime(self.clock())

    @rule(kill=st.none() | st.tuples(st.integers(0, 5), st.just("nothing")))
    def rebuild(self, kill):
        shutil.rmtree(self.folder / ".roadlake", ignore_errors=True)
        self.catalog = self.new_catalog()

        def command(project):
            try:
                rebuild_catalog(project.unclaimed_lake)
            except SettingsError as error:  # The one that was killed had got far enough.
                assert kill and "in use" in str(error)

        self.do(command, kill)

    @rule(kill=kills)
    def run(self, kill):
        self.do(run, kill)
        self.check_speeds()

    @invariant()
    def has_the_models_records(self):
        with self.open() as project:
            rows = project.query("gps").to_arrow().to_pylist()
        self.model.assert_records(
            Fix(row["vehicle_id"], int(row["timestamp"].timestamp()), row["lon"], row["lat"])
            for row in rows
        )
        self.is_sound = True

    def check_speeds(self):
        with self.open() as project:
            assert project.maps.require_active().name == f"{self.model.active}.osm"
            rows = project.speeds.read().to_arrow().to_pylist()
        carried = by_window(row for row in rows if row["carried_over"])
        self.model.assert_speeds(by_window(rows), set(carried))

    def teardown(self):
        """Every map is checked, as a rollback or promotion would show it."""
        try:
            if self.is_sound:
                self.run(None)
                for name in [m for m in self.model.maps if m != self.model.active]:
                    self.promote(name, None)
                    self.check_speeds()
                with self.open() as project:
                    assert verify(project.lake).problems == []
                    assert sum(Due(project.result_sets).days().values()) == 0
        finally:
            shutil.rmtree(self.folder)


@pytest.mark.parametrize("catalog", ["sqlite", "postgresql"])
def test_any_sequence_gives_the_records_and_speeds_of_the_model(catalog, broker, request):
    server = request.getfixturevalue("postgres_server") if catalog == "postgresql" else None

    def new_catalog():
        return {"catalog": server.new_database()} if server else {}

    @seed(f"{SEED} {catalog}")
    def sequences():
        return Sequences(broker, new_catalog)

    limits = settings(
        max_examples=max(SEQUENCES // 4, 2) if server else SEQUENCES,
        stateful_step_count=20,
        derandomize=False,
        phases=[Phase.generate],  # Shrinking would take hours.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(sequences, settings=limits)
