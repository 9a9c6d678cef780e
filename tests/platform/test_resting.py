"""Sensors rest until they have work, and keep their project open."""

import shutil
import time
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.scheduler import instigation as stored
from dagster._daemon.sensor import get_elapsed

from platform_defs.definitions import assemble
from platform_defs.sensors.lookout import look
from platform_defs.ticks import forget_ticks_ahead, has_ticks_ahead
from roadlake.errors import SettingsError
from roadlake.project import Keeper
from tests.support.projects import drive, gps_message, import_fixes, roadlake, write_settings

REPOSITORY = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("roadlake"), "__repository__")
HOUR_TAG = ".dagster/scheduled_execution_time"


def add_state(instance, name, kind, data, status="RUNNING"):
    origin = RemoteInstigatorOrigin(REPOSITORY, name)
    state = stored.InstigatorState(origin, kind, stored.InstigatorStatus(status), data)
    return instance.add_instigator_state(state)


def add_sensor(instance, name, ticked_at, status="RUNNING"):
    data = stored.SensorInstigatorData(ticked_at, last_tick_start_timestamp=ticked_at)
    add_state(instance, name, InstigatorType.SENSOR, data, status)


def awake(instance):
    states = instance.all_instigator_state(instigator_type=InstigatorType.SENSOR)
    return {state.instigator_name for state in states if get_elapsed(state) is None}


def test_a_sensor_is_woken_when_it_has_work_unless_it_is_switched_off(daemon, broker):
    instance, resource = daemon.instance, daemon.definitions.resources["roadlake"]
    watches = [watch for watch in assemble(daemon.project).watches if not watch.cron]
    daemon.settle("gps_kafka", "stale_tables")
    for watch in watches:  # The map has not been shown yet, so `new_maps` has work.
        status = "STOPPED" if watch.name == "new_maps" else "RUNNING"
        add_sensor(instance, watch.name, time.time(), status)

    def woken():
        for watch in watches:
            look(watch, resource, instance)
        return awake(instance)

    assert woken() == set()
    broker.produce("gps", [gps_message()])
    assert woken() == {"gps_kafka"}
    (daemon.project.folder / "roadlake.yaml").write_text("layers: broken")
    assert woken() == {watch.name for watch in watches} - {"new_maps"}


def test_no_sensor_or_schedule_waits_for_a_clock_that_was_set_back(daemon):
    instance, then = daemon.instance, time.time() // 60 * 60 + 7200
    add_sensor(instance, "now", time.time())
    assert not has_ticks_ahead(instance)
    add_sensor(instance, "alerts", then)
    data = stored.ScheduleInstigatorData("7 * * * *", 0.0, then)
    state = add_state(instance, "hourly_upkeep", InstigatorType.SCHEDULE, data)
    hour = {HOUR_TAG: datetime.fromtimestamp(then, UTC).isoformat()}
    run = instance.add_run(dg.DagsterRun("upkeep", tags=hour))
    place = state.instigator_origin_id, state.selector_id
    for at, runs in [(then - 86_400, []), (then, [run.run_id])]:
        what = place[0], "hourly_upkeep", InstigatorType.SCHEDULE, stored.TickStatus.SUCCESS
        instance.create_tick(stored.TickData(*what, at, runs, selector_id=place[1]))
    assert has_ticks_ahead(instance)

    forget_ticks_ahead(instance)

    assert not has_ticks_ahead(instance)
    assert "alerts" in awake(instance)
    assert [tick.timestamp for tick in instance.get_ticks(*place)] == [then - 86_400]
    assert instance.has_run(run.run_id)
    assert instance.get_runs(dg.RunsFilter(tags=hour)) == []


def test_a_project_is_kept_until_its_settings_or_their_variables_change(tmp_path, monkeypatch):
    keeper, folder = Keeper(), write_settings(tmp_path, layers={"gps": {"flush": "${FLUSH}"}})

    def opened():
        with keeper.open(folder) as project:
            return project

    monkeypatch.setenv("FLUSH", "1 s")
    assert opened() is opened()
    monkeypatch.setenv("FLUSH", "2 s")
    assert opened().settings.layers["gps"].flush.seconds == 2
    write_settings(folder, layers={"other": {}})
    assert list(opened().settings.layers) == ["other"]


def test_a_kept_project_notices_a_lost_catalog_its_rebuild_and_a_take_over(tmp_path, town_graph):
    keeper, folder = Keeper(), write_settings(tmp_path)

    def asked():
        with keeper.open(folder) as project:
            return project.id, len(project.query("gps").to_arrow())

    with keeper.open(folder) as project:
        import_fixes(project, fixes := drive(town_graph, minutes=1).fixes)
        project.lake.ownership.confirm()
    first_id, rows = asked()
    assert rows == len(fixes)

    roadlake(folder, "verify", "--take-over")
    assert asked()[0] != first_id

    shutil.rmtree(folder / ".roadlake")
    with pytest.raises(SettingsError, match="verify --rebuild"):
        asked()
    roadlake(folder, "verify", "--rebuild")
    assert asked()[1] == rows
