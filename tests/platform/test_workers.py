"""Work on Celery workers that share nothing but the databases and the bucket."""

import os
import re
from datetime import timedelta
from unittest import mock

import dagster as dg
import pyarrow as pa
import pytest

from platform_defs.instance import open_instance
from roadlake.errors import ServiceError, SettingsError
from roadlake.roads.due import Due
from tests.support.cluster import running_cluster, runs_on
from tests.support.map_edits import copy_of
from tests.support.processes import free_port
from tests.support.projects import LAST_WEEK, drive, import_fixes, refresh, roadlake

REDIS = "redis://:secret@127.0.0.1:1/0"


@pytest.fixture(autouse=True)
def own_environment():
    """Opening a shared instance puts its secrets there."""
    with mock.patch.dict(os.environ):
        yield


def test_two_workers_rematch_like_one_process_though_one_is_killed(
    new_project, postgres_server, s3_bucket, town, town_graph, tmp_path, monkeypatch
):
    starts = [LAST_WEEK + timedelta(days=day) for day in range(3)]
    fixes = pa.concat_tables(drive(town_graph, start=start).fixes for start in starts)
    new_map = copy_of(town, tmp_path / "new.osm.pbf", True)

    def with_a_new_map(project):
        project.maps.add(town)
        import_fixes(project, fixes)
        refresh(project)
        new = project.result_sets.of_map(project.maps.add(new_map).id)
        project.result_sets.redo(new)
        return new

    alone = new_project()
    expected_set = with_a_new_map(alone)
    refresh(alone)
    alone.result_sets.activate(expected_set)

    with running_cluster(tmp_path) as cluster:
        secrets = {
            "CATALOG": postgres_server.new_database(),
            "RUNS": postgres_server.new_database(),
            "QUEUE": cluster.start_redis(),
        }
        os.environ.update(secrets)
        settings = {"catalog": "${CATALOG}", "storage": f"{s3_bucket.url}/lake"}
        settings["dagster"] = {"database": "${RUNS}", "workers": "${QUEUE}"}
        project = new_project(tmp_path / "daemon", **settings)
        new = with_a_new_map(project)
        doomed = cluster.start_worker("doomed", settings, slots=1)
        daemon = cluster.start_daemon()
        with open_instance(project) as instance:

            def caught_in_a_run():
                # With the catalog locked, no run can finish between the look and the kill.
                with project.lake.catalog.write():
                    unmatched = Due(project.result_sets, "backlog").missing(new)
                    if (runs := runs_on(doomed, instance)) and unmatched:
                        cluster.kill("doomed")
                        return runs[0]
                return None

            killed = daemon.wait_for(caught_in_a_run, "a run on the worker")
            cluster.start_worker("survivor", settings, slots=1)
            daemon.wait_for(lambda: not Due(project.result_sets).days(), "the re-match")

            failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
            assert [run.run_id for run in failed] == [killed.run_id]
            shown = instance.info_str()

    project.result_sets.activate(new)
    for read in (lambda p: p.matches.read(), lambda p: p.speeds.read()):
        expected = read(alone).to_arrow()
        assert len(expected) > 50
        assert read(project).to_arrow().equals(expected)
    roadlake(project.folder, "verify")
    logs = s3_bucket.client.list_objects_v2(Bucket=s3_bucket.name, Prefix="lake/dagster/")
    assert logs["KeyCount"]
    assert {path.name for path in (tmp_path / "survivor").iterdir()} == {
        "roadlake.yaml",
        ".roadlake",
    }
    assert "Traceback" not in cluster.programs["survivor"].output
    passwords = [re.search(r":(\w+)@", url)[1] for url in secrets.values()]
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not [p for p in passwords if any(p.encode() in c for c in [*written, shown.encode()])]


def test_workers_that_could_not_see_the_data_are_refused_with_all_that_is_lacking(new_project):
    project = new_project(dagster={"workers": REDIS})

    for command in ("up", "worker", "run"):
        message = roadlake(project.folder, command, succeeds=False).stderr
        assert all(name in message for name in ("`catalog`", "`dagster.database`", "`storage`"))
        assert "secret" not in message


@pytest.mark.parametrize("setting", ["database", "workers"])
def test_a_mistyped_address_is_refused_without_being_shown(new_project, setting):
    with pytest.raises(SettingsError, match=f"dagster.{setting}: must look like") as refusal:
        new_project(dagster={setting: "amqp://user:secret@127.0.0.1"})
    assert "secret" not in str(refusal.value)


def test_a_database_that_is_down_is_named(new_project):
    project = new_project(dagster={"database": f"postgresql://a:secret@127.0.0.1:{free_port()}/b"})

    with pytest.raises(ServiceError, match=r"dagster\.database") as error, open_instance(project):
        pass
    assert "secret" not in str(error.value)
