"""How work is shared out among workers."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from platform_defs.assets.roads import RECIPE_TAG
from platform_defs.definitions import assemble
from platform_defs.sensors.watch import Moment
from roadlake.errors import SettingsError
from tests.support.projects import LAST_WEEK, drive, import_fixes

WORKERS = {"workers": "redis://127.0.0.1:1", "lanes": 2, "shards": 2}


@pytest.fixture
def project(new_project, town, town_graph, clock):
    """With fixes on three days of last week, and in the last hour."""
    project = new_project(dagster=WORKERS)
    project.maps.add(town)
    starts = [LAST_WEEK + timedelta(days=day) for day in range(3)]
    for start in [*starts, datetime.now(UTC) - timedelta(minutes=30)]:
        import_fixes(project, drive(town_graph, minutes=5, start=start).fixes)
    return project


def instance_of(project):
    """The project's own would need the workers' servers."""
    (home := project.folder / "home").mkdir(exist_ok=True)
    return dg.DagsterInstance.local_temp(str(home), {"telemetry": {"enabled": False}})


def due(project, is_last_chance=False):
    (watch,) = (watch for watch in assemble(project).watches if watch.name == "due_windows")
    with instance_of(project) as instance:
        return list(watch.find(Moment(project, instance, is_last_chance)))


def execute(project, work):
    job = assemble(project).definitions().get_repository_def().get_job(work.job)
    with instance_of(project) as instance:
        job.execute_in_process(instance=instance, **work.run)


def test_history_is_split_by_day_live_by_vehicle_and_the_geopackage_is_written_at_home(project):
    matching = due(project)
    lanes = {"history0 1/1", "history1 1/1", "live 1/2", "live 2/2"}
    assert {work.lane for work in matching} == lanes
    assert all(work.on_worker for work in matching)

    for work in matching:
        execute(project, work)
    assert not project.geopackage.exists()
    finishing = due(project)
    speeds = [work for work in finishing if work.lane.endswith(" speeds")]
    assert {work.days for work in speeds} == {work.days for work in matching}
    assert {work.lane for work in finishing if work not in speeds} == {"history", "live"}, "trips"
    assert not any(work.on_worker for work in finishing)

    for work in finishing:
        execute(project, work)
    assert project.geopackage.exists()
    assert not due(project)


def test_roadlake_run_does_all_in_its_own_process(project):
    assert {work.lane for work in due(project, is_last_chance=True)} == {"history", "live"}


def test_a_worker_with_other_matching_settings_changes_nothing(project, new_project):
    work, before = due(project)[0], project.result_sets.all()
    assert RECIPE_TAG in work.run["tags"]
    stale = new_project(project.folder, dagster=WORKERS, matching={"window": "1 min"})

    with pytest.raises(SettingsError, match=r"same roadlake\.yaml"):
        execute(stale, work)

    assert project.result_sets.all() == before
