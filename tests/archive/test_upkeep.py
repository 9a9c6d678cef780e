from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from roadlake.archive.compaction import compact
from roadlake.archive.expiry import expire
from roadlake.archive.reading import fetch_files, list_entries
from roadlake.archive.rewriting import reindex, replay_quarantine
from roadlake.archive.schema import index_entries, positions
from roadlake.archive.verify import verify
from roadlake.errors import DamagedFileError, ServiceError, SettingsError
from roadlake.lake.catalog.schema import files
from roadlake.lake.snapshots import take_snapshot
from tests.support.archive import (
    archive,
    assert_holds,
    before_writes,
    failing_writes,
    live_paths,
    numbered,
    numbers_in,
    set_aside,
    sweep_all,
)
from tests.support.projects import gps_message

BY_DAY = {"index": ["time:timewindow:1d"], "format": "avro"}


@pytest.fixture
def filled(streaming, broker, topic):
    """A project that holds 0 to 23, from two commits."""

    def make(layer=None, **settings):
        project = streaming(broker, topic, layer, **settings)
        for numbers in (range(12), range(12, 24)):
            broker.produce(topic, numbered(numbers))
            archive(project)
        return project

    return make


def test_ttl_counts_from_archiving_and_compaction_does_not_renew_it(
    filled, broker, topic, clock, each_catalog
):
    project = filled({"ttl": "7 days"}, **each_catalog)
    layer = project.layer("gps")
    clock.skip(days=6)
    broker.produce(topic, [*numbered([24]), b"junk"])
    archive(project)
    compact(layer)

    assert expire(layer) == 0
    clock.skip(days=2)
    assert expire(layer) == 24
    assert_holds(project, [24])
    clock.skip(days=6)
    assert expire(layer) == 2
    sweep_all(project, clock)
    assert [*project.storage.list("archive"), *project.storage.list("quarantine")] == []
    assert archive(project).rows == 0


def test_replaced_files_outlive_a_running_reader(filled, clock):
    project = filled()
    rows = project.query("gps")
    assert compact(project.layer("gps")) == 4
    clock.skip(hours=23)
    take_snapshot(project.lake)
    project.lake.sweep()

    assert len(rows.to_arrow()) == 24
    sweep_all(project, clock)
    assert sorted(project.storage.list("archive")) == live_paths(project, "records")


@pytest.mark.parametrize("is_slow", [False, True])
def test_sweeping_cannot_race_a_writer(
    filled, streaming, broker, topic, clock, each_catalog, is_slow
):
    project, sweeper = filled(**each_catalog), streaming(broker, topic, **each_catalog)
    broker.produce(topic, numbered([24]))
    journals = []

    def sweep_before_the_first_commit(path):
        if path.startswith("catalog/journal"):
            journals.append(path)
            if len(journals) == 1:
                sweep_all(sweeper, clock) if is_slow else sweeper.lake.sweep()

    with before_writes(project, sweep_before_the_first_commit):
        archive(project)

    assert len(journals) == 1 + is_slow
    assert_holds(project, range(25))


def copy_row(tx, file):
    tx.execute(files.insert(), dict(file._mapping) | {"id": "copy"})


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "does not exist": lambda tx, file, path: path.unlink(),
    "size or checksum differs": lambda tx, file, path: path.write_bytes(b""),
    "checksum differs": lambda tx, file, path: flip_a_bit(path),
    "other records than": lambda tx, file, path: tx.execute(files.update().values(rows=99)),
    "stored twice": lambda tx, file, path: copy_row(tx, file),
    "of 6 records": lambda tx, file, path: tx.execute(files.delete().filter_by(id=file.id)),
    "yet to be read": lambda tx, file, path: tx.execute(positions.update().values(next_offset=1)),
    "missing from the index": lambda tx, file, path: tx.execute(
        index_entries.delete().filter_by(file_id=file.id)
    ),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_verify_finds_each_kind_of_damage(filled, problem):
    project = filled()
    with project.lake.catalog.write() as tx:
        file = tx.execute(project.layer("gps").live_files("records")).first()
        DAMAGE[problem](tx, file, Path(project.storage.uri(file.path)))

    assert problem in "\n".join(verify(project.lake).problems)


@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_a_damaged_file_is_named_and_never_compacted_into_a_sound_one(filled, file_format):
    project = filled({"format": file_format})
    entry = list_entries(project.layer("gps"))[0]
    other = next(
        e for e in list_entries(project.layer("gps")) if e["rows"] == entry["rows"] and e != entry
    )
    Path(entry["path"]).write_bytes(Path(other["path"]).read_bytes())

    with pytest.raises(DamagedFileError, match=entry["dataHandle"]):
        list(fetch_files(project.layer("gps"), [entry["dataHandle"]]))
    with pytest.raises(DamagedFileError, match=entry["dataHandle"]):
        compact(project.layer("gps"))


@pytest.mark.parametrize(
    "change", [{"format": "avro"}, {"index": ["time:timewindow:1d"]}, {"fields": {"lon": "lat"}}]
)
def test_a_changed_layer_waits_for_reindex(filled, streaming, broker, topic, change):
    filled()
    project = streaming(broker, topic, change)

    for use in (archive, numbers_in):
        with pytest.raises(SettingsError, match="roadlake reindex gps"):
            use(project)
    assert_holds(streaming(broker, topic, {"flush": "1 s", "ttl": "1 year"}), range(24))


def test_reindex_rebuilds_from_the_original_bytes_and_resumes(
    filled, streaming, broker, topic, monkeypatch, each_catalog
):
    filled(**each_catalog)
    monkeypatch.setattr("roadlake.archive.compaction._MAX_FILES_AT_ONCE", 2)
    project = streaming(broker, topic, BY_DAY | {"fields": {"lon": "lat"}}, **each_catalog)
    with failing_writes(project, after=2), pytest.raises(ServiceError):
        reindex(project.layer("gps"))
    with pytest.raises(SettingsError, match="being reindexed"):
        numbers_in(project)
    broker.produce(topic, numbered([24]))
    archive(project)

    assert 0 < reindex(project.layer("gps")).rows < 24

    assert_holds(project, range(25))
    assert numbers_in(project, "lon==54.8") == list(range(25))
    assert {Path(path).suffix for path in live_paths(project, "records")} == {".avro"}


def test_a_reindex_with_the_wrong_codec_can_be_taken_back(filled, streaming, broker, topic):
    filled()

    assert reindex(streaming(broker, topic, {"codec": "sdii"}).layer("gps")).quarantined == 24
    reindex((project := streaming(broker, topic)).layer("gps"))

    assert_holds(project, range(24))


def test_replay_takes_what_fits_now_and_keeps_the_rest(streaming, broker, topic, clock):
    times = [datetime.now(UTC) + timedelta(days=3), datetime(1999, 1, 1, tzinfo=UTC)]
    sent = [gps_message(str(n), timestamp=time.isoformat()) for n, time in enumerate(times)]
    broker.produce(topic, [*sent, b"junk"])
    assert archive(streaming(broker, topic)).quarantined == 3
    project = streaming(broker, topic, {"earliest": "1998-01-01"})

    replay_quarantine(project.layer("gps"))
    assert_holds(project, [1])
    clock.skip(days=3)
    replay_quarantine(project.layer("gps"))

    assert_holds(project, [0, 1])
    assert [row["value"] for row in set_aside(project)] == [b"junk"]


def test_replay_goes_on_when_compaction_is_first(streaming, broker, topic):
    for number in (0, 1):
        broker.produce(topic, [gps_message(str(number), timestamp="1999-01-01T00:00:00Z")])
        archive(rival := streaming(broker, topic))
    project = streaming(broker, topic, {"earliest": "1998-01-01"})

    with before_writes(project, lambda _: compact(rival.layer("gps"))):
        assert replay_quarantine(project.layer("gps")).rows == 2

    assert_holds(project, [0, 1])
