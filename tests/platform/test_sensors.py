import json
import time
from datetime import timedelta

import dagster as dg
import pyarrow as pa
import pytest

from platform_defs.sensors import watch
from roadlake.base.fixes import FIXES
from roadlake.base.tiles import Tiling
from roadlake.codecs.gps_messages import to_messages
from roadlake.errors import ServiceError
from tests.support.dagster import materialized, newest
from tests.support.projects import LAST_WEEK, drive, gps_message, import_fixes, write_settings

SENSORS = "gps_kafka", "new_maps", "due_windows"
TILE = "8-129-81"  # the town's


def send(broker, fixes):
    broker.produce("gps", to_messages(fixes).to_pylist())


def settle(daemon):
    """The first round finds out how old the data is, as `roadlake up` does."""
    results = daemon.settle(*SENSORS)
    daemon.reload()
    return results + daemon.settle(*SENSORS)


def test_every_asset_is_described_and_all_automation_is_on(daemon):
    graph = daemon.repository.asset_graph
    names = {key.to_user_string() for key in graph.get_all_asset_keys()}

    assert {"gps/landing", "gps/archive", "gps/manifests", "base_map"} <= names
    assert {"matched_traces", "road_speeds", "postgis_speeds"} <= names
    assert all(node.description and node.group_name != "default" for node in graph.asset_nodes)
    assert all(sensor.description for sensor in daemon.repository.sensor_defs)
    automation = [*daemon.repository.sensor_defs, *daemon.repository.schedule_defs]
    assert {each.default_status.value for each in automation} == {"RUNNING"}


def test_sensors_take_a_topic_to_speeds_and_then_fall_quiet(daemon, broker, town_graph):
    fixes = drive(town_graph).fixes
    send(broker, fixes)

    results = settle(daemon)

    day = LAST_WEEK.date().isoformat()
    assert materialized(results) >= {
        ("gps/landing", None),
        *((asset, f"{day}|{TILE}") for asset in ("gps/archive", "gps/manifests")),
        ("base_map", None),
        *((asset, day) for asset in ("matched_traces", "road_speeds", "postgis_speeds")),
    }
    checks = [check for result in results for check in result.get_asset_check_evaluations()]
    assert {check.check_name for check in checks if check.passed} == {
        *("accounted_for", "nothing_lost", "nothing_quarantined", "stream_flows"),
        *("files_are_maps", "share_matched", "plausible_speeds"),
    }
    reports = [
        event.materialization for r in results for event in r.get_asset_materialization_events()
    ]
    (cell,) = (report for report in reports if report.asset_key.path == ["gps", "archive"])
    assert cell.metadata["dagster/row_count"].value == len(fixes)
    assert "van-0" not in repr([result.all_events for result in results])


def test_a_quiet_topic_is_landed_once_the_flush_interval_has_passed(daemon, broker, monkeypatch):
    project = daemon.project
    write_settings(project.folder, kafka=broker.settings, layers={"gps": {"topic": "gps"}})
    daemon.settle("gps_kafka")
    broker.produce("gps", [gps_message(seconds=n) for n in range(7)], partition=0)
    assert not daemon.tick("gps_kafka").run_requests

    in_30_s = time.time_ns() + 30 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: in_30_s)
    daemon.launch("gps_kafka")

    assert len(project.query("gps").to_arrow()) == 7


def test_every_flush_is_a_run_and_known_cells_follow_every_ten_minutes(daemon, broker, monkeypatch):
    def flush(*messages):
        broker.produce("gps", messages, partition=0)
        return {asset for asset, _ in materialized(daemon.settle("gps_kafka"))}

    cells, now_ns = {"gps/archive", "gps/manifests"}, time.time_ns
    flush(gps_message())
    daemon.reload()
    assert flush(gps_message()) == {"gps/landing", *cells}
    assert flush(gps_message()) == {"gps/landing"}
    assert flush(gps_message(lon=20)) == {"gps/landing", *cells}
    assert (
        newest(daemon.instance, "gps/archive", f"{LAST_WEEK:%F}|{TILE}")["dagster/row_count"] == 2
    )

    monkeypatch.setattr(time, "time_ns", lambda: now_ns() + 600 * 10**9)

    assert flush() == cells
    assert (
        newest(daemon.instance, "gps/archive", f"{LAST_WEEK:%F}|{TILE}")["dagster/row_count"] == 3
    )


def test_failed_work_is_asked_for_again_with_backoff_and_done_once(daemon, broker, monkeypatch):
    broker.produce("gps", [gps_message(seconds=n) for n in range(20)])
    (outage := daemon.project.folder / "lake" / "archive").write_text("not a folder")
    monkeypatch.setattr(watch, "_FIRST_RETRY_S", 1000)
    monkeypatch.setattr(watch, "_LONGEST_WAIT_S", 1000)

    assert [result.success for result in daemon.launch("gps_kafka")] == [False]
    outage.unlink()
    assert "failed" in daemon.tick("gps_kafka").skip_message
    monkeypatch.setattr(watch, "_FIRST_RETRY_S", 0)

    assert [result.success for result in daemon.launch("gps_kafka")] == [True]
    assert len(daemon.project.query("gps").to_arrow()) == 20
    assert not daemon.tick("gps_kafka").run_requests


def test_a_lane_has_one_run_at_a_time_and_history_does_not_hold_up_today(daemon, town_graph):
    now = LAST_WEEK.fromtimestamp(time.time() - 1800, LAST_WEEK.tzinfo)
    starts = [now, LAST_WEEK, LAST_WEEK - timedelta(days=1)]
    for start in starts:
        import_fixes(daemon.project, drive(town_graph, 1, vehicles=1, start=start).fixes)
    daemon.reload()

    requests = [r for r in daemon.tick("due_windows").run_requests if r.partition_key]
    assert [request.tags[watch.LANE_TAG] for request in requests] == ["live", "history"]
    assert requests[1].partition_key == LAST_WEEK.date().isoformat()

    under_way = dg.DagsterRun("x", status=dg.DagsterRunStatus.STARTED, tags=requests[1].tags)
    daemon.instance.add_run(under_way)
    lanes = {request.tags[watch.LANE_TAG] for request in daemon.tick("due_windows").run_requests}
    assert lanes == {"live"}


def test_late_data_refreshes_its_own_partitions_and_no_others(
    daemon, broker, town_graph, monkeypatch
):
    project, other_day = daemon.project, LAST_WEEK - timedelta(days=2)
    for start in (LAST_WEEK, other_day):
        send(broker, drive(town_graph, start=start).fixes)
    settle(daemon)
    before = project.speeds.read().to_pandas().groupby("window_start")["distance_m"].sum()

    now_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now_ns() + 310 * 10**9)  # The backlog is over.
    late = drive(town_graph, vehicles=1, seed=5).fixes.slice(0, 50)
    send(broker, late.set_column(0, "vehicle_id", pa.repeat("late", 50)))
    results = daemon.settle(*SENSORS)
    assert materialized(results) == {("gps/landing", None)}, "the rest waits for more"
    monkeypatch.setattr(time, "time_ns", lambda: now_ns() + 3910 * 10**9)
    results += daemon.settle(*SENSORS)

    day = LAST_WEEK.date().isoformat()
    assert materialized(results) == {
        ("gps/landing", None),
        *((asset, f"{day}|{TILE}") for asset in ("gps/archive", "gps/manifests")),
        *((asset, day) for asset in ("matched_traces", "road_speeds", "postgis_speeds")),
        *((asset, day) for asset in ("trips", "stops")),
    }
    after = project.speeds.read().to_pandas().groupby("window_start")["distance_m"].sum()
    assert list(after[after != before].index) == [LAST_WEEK]
    manifest = json.loads(
        (project.folder / f"lake/archive/gps/{day}/{TILE}/manifest.json").read_text()
    )
    assert sum(file["rowCount"] for file in manifest["manifestFiles"]) == 10 * 240 + 50


def test_work_follows_the_data_and_not_days_times_tiles(daemon):
    assert not daemon.tick("due_windows").run_requests
    tiles = Tiling("xyz", 8)
    rows = [
        {"vehicle_id": "van", "lon": -170 + 1.5 * n, "lat": 10.0}
        | {"timestamp": LAST_WEEK - timedelta(days=n * 365 // 200)}
        for n in range(200)
    ]
    import_fixes(daemon.project, pa.Table.from_pylist(rows, FIXES))
    daemon.reload()

    landed = daemon.settle("gps_kafka")

    archived = {key for asset, key in materialized(landed) if asset == "gps/archive"}
    assert archived == {
        f"{row['timestamp'].date()}|{tiles.label(tiles.ids(row['lon'], 10.0))}".replace("/", "-")
        for row in rows
    }
    assert len(daemon.instance.get_dynamic_partitions("gps_tiles")) == 200
    month = [(LAST_WEEK - timedelta(days=back)).date().isoformat() for back in (30, 0)]
    range_tags = [f"dagster/asset_partition_range_{end}" for end in ("start", "end")]
    backfill = daemon.execute("match_and_load", tags=dict(zip(range_tags, month, strict=True)))
    assert backfill.success
    assert sum(asset == "road_speeds" for asset, _ in materialized([backfill])) == 31
    assert len(daemon.instance.get_runs()) == len(landed) + 1 <= 4


def test_a_map_of_the_wrong_area_fails_the_check_of_the_share_matched(daemon, broker):
    broker.produce("gps", [gps_message(lon=10 + n / 1000, seconds=5 * n) for n in range(20)])

    checks = [check for result in settle(daemon) for check in result.get_asset_check_evaluations()]

    assert [check.check_name for check in checks if not check.passed] == ["share_matched"]


def test_a_missing_topic_fails_the_tick_but_imports_are_still_reported(daemon, broker, town_graph):
    project = daemon.project
    write_settings(project.folder, kafka=broker.settings, layers={"gps": {"topic": "absent"}})
    import_fixes(project, drive(town_graph, minutes=1).fixes)
    daemon.reload()

    assert {asset for asset, _ in materialized(daemon.launch("gps_kafka"))} >= {"gps/archive"}
    with pytest.raises(ServiceError, match="no topic 'absent'"):
        daemon.tick("gps_kafka")
