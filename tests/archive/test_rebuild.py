from pathlib import Path
from unittest.mock import patch

import psycopg
import pytest
import yaml

from roadlake.archive import committing, rebuild
from roadlake.archive.compaction import compact
from roadlake.archive.importing import FileImport
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.archive.rewriting import reindex
from roadlake.archive.tracefiles.files import find_files
from roadlake.archive.verify import verify
from roadlake.errors import DamagedFileError, SettingsError
from roadlake.lake.snapshots import take_snapshot
from roadlake.settings.storage import S3Settings
from tests.support.archive import (
    archive,
    assert_holds,
    before_writes,
    incidents,
    live_paths,
    lose_catalog,
    numbered,
    sweep_all,
)
from tests.support.projects import drive, import_file, import_fixes, refresh


@pytest.fixture
def rebuilt(new_project):
    """The project after it lost its catalog, with these changes to its settings."""

    def make(project, **changes):
        settings = yaml.safe_load((project.folder / "roadlake.yaml").read_text()) | changes
        lose_catalog(project)
        again = new_project(project.folder, **settings)
        with pytest.raises(SettingsError, match="verify --rebuild"):
            _ = again.lake
        rebuild_catalog(again.unclaimed_lake)
        return again

    return make


@pytest.fixture
def send(broker, topic):
    def and_archive(project, numbers):
        broker.produce(topic, numbered(numbers))
        archive(project)

    return and_archive


def die_before_commit(project, **options):
    with patch.object(committing, "apply", side_effect=SystemExit), pytest.raises(SystemExit):
        archive(project, **options)


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_commits_and_compaction_after_the_snapshot_are_adopted(
    streaming, broker, topic, send, rebuilt, clock, each_catalog, has_snapshot
):
    send(project := streaming(broker, topic), range(12))
    if has_snapshot:
        sweep_all(project, clock)
    send(project, range(12, 24))
    send(project, range(24, 36))
    compact(project.layer("gps"))
    clock.skip(days=3)
    project.lake.sweep()

    project = rebuilt(project, **each_catalog)

    assert_holds(project, range(36))
    send(project, [36])
    sweep_all(project, clock)
    assert_holds(project, range(37))
    assert sorted(project.storage.list("archive")) == live_paths(project, "records")


def test_a_snapshot_of_postgresql_on_s3_restores_into_sqlite(
    streaming, broker, topic, send, s3_bucket, postgres_url
):
    send(project := streaming(broker, topic, storage=s3_bucket.url, catalog=postgres_url), range(9))
    take_snapshot(project.lake)
    send(project, range(9, 20))
    project = streaming(broker, topic, storage=s3_bucket.url)

    assert rebuild_catalog(project.unclaimed_lake, take_over=True) >= 1
    assert_holds(project, range(20))


def test_the_work_of_a_rebuild_grows_in_step_with_its_journals(streaming, broker, topic, rebuilt):
    broker.produce(topic, numbered(range(40)), partition=0)
    archive(project := streaming(broker, topic), batch_rows=1)

    with patch.object(rebuild, "_is_next", wraps=rebuild._is_next) as looks:
        project = rebuilt(project)

    assert_holds(project, range(40))
    assert looks.call_count <= 2 * 41


def test_writers_that_lost_or_died_add_nothing(streaming, broker, topic, send, rebuilt):
    send(project := streaming(broker, topic), range(8))
    broker.produce(topic, numbered(range(8, 40)))
    die_before_commit(project, batch_rows=5)
    rival = streaming(broker, topic)
    with before_writes(project, lambda path: "journal" in path and archive(rival)):
        assert archive(project, batch_rows=7).rows == 0

    assert_holds(rebuilt(project), range(40))


def test_the_last_records_of_a_topic_that_is_gone_are_adopted(streaming, apache, rebuilt):
    project = streaming(apache, topic := apache.new_topic())
    for generation in range(3):
        apache.produce(topic, numbered(range(generation * 8, generation * 8 + 8)))
        archive(project)
        apache.delete_topic(topic)
        apache.new_topic(topic)

    project = rebuilt(project)

    assert_holds(project, range(24))
    assert len(incidents(project)) == 2


def test_undo_and_reindex_stay_done(streaming, broker, topic, send, rebuilt, tmp_path):
    send(project := streaming(broker, topic), range(8))
    for number in (100, 101):
        (tmp_path / f"{number}.jsonl").write_bytes(*numbered([number]))
        import_file(project, tmp_path / f"{number}.jsonl")
    (file,) = find_files([str(tmp_path / "100.jsonl")], S3Settings())
    FileImport.of(project.layer("gps"), file).undo()
    assert_holds(project := rebuilt(project), [*range(8), 101])

    reindex((project := streaming(broker, topic, {"format": "avro"})).layer("gps"))
    import_file(project, tmp_path / "100.jsonl")

    assert_holds(project := rebuilt(project), [*range(8), 100, 101])
    assert {Path(path).suffix for path in live_paths(project, "records")} == {".avro"}


def test_one_lost_file_takes_no_later_commit_with_it(streaming, broker, topic, send, rebuilt):
    send(project := streaming(broker, topic), [0])
    (lost,) = live_paths(project, "records")
    send(project, range(1, 9))
    project.storage.delete(lost)

    verdict = verify(rebuilt(project).lake)

    assert verdict.records == 8
    assert lost in verdict.problems[0]


def test_files_that_no_journal_explains_are_never_swept(
    streaming, broker, topic, send, rebuilt, clock, caplog
):
    send(project := streaming(broker, topic), range(12))
    only_copies = live_paths(project, "records")
    for path in list(project.storage.list("catalog")):
        project.storage.delete(path)

    sweep_all(project := rebuilt(project), clock)

    assert sorted(project.storage.list("archive")) == only_copies
    assert "4 files hold records that no snapshot or journal accounts for" in caplog.text


def test_a_damaged_journal_is_named(streaming, broker, topic, send, rebuilt):
    send(project := streaming(broker, topic), [0])
    project.storage.write(path := max(project.storage.list("catalog/journal")), b"{")

    with pytest.raises(DamagedFileError, match=path):
        rebuilt(project)


@pytest.mark.parametrize("kept", [0, 20])
def test_a_snapshot_that_was_cut_short_is_named(new_project, rebuilt, kept):
    take_snapshot((project := new_project()).lake)
    (path,) = project.storage.list("catalog/snapshots")
    project.storage.write(path, project.lake.read(path)[:kept])

    with pytest.raises(DamagedFileError, match=path):
        rebuilt(project)


def test_a_catalog_in_use_is_left_alone(new_project):
    take_snapshot(lake := new_project().lake)
    with pytest.raises(SettingsError, match="is in use"):
        rebuild_catalog(lake)


def test_a_postgis_that_is_ahead_of_the_catalog_keeps_following(
    new_project, rebuilt, town, town_graph, postgis_url
):
    def traversals():
        with psycopg.connect(postgis_url) as database:
            query = "SELECT sum(traversals) FROM roadlake.road_speeds"
            return database.execute(query).fetchone()[0]

    fixes = drive(town_graph, minutes=10).fixes
    halves = [fixes.take(list(range(first, len(fixes), 2))) for first in range(2)]
    project = new_project(postgis=postgis_url)
    project.maps.add(town)
    import_fixes(project, halves[0])
    refresh(project)
    take_snapshot(project.lake)
    import_fixes(project, halves[1])
    refresh(project)
    ahead = traversals()

    refresh(project := rebuilt(project))
    assert traversals() == ahead
    import_fixes(project, drive(town_graph, minutes=10, vehicles=20, seed=5).fixes)
    refresh(project)

    assert traversals() == project.speeds.read().to_pandas()["traversals"].sum() != ahead
    assert verify(project.lake).problems == []
