"""Speeds by local hour or day, for sharing."""

import csv
import io
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.archive.expiry import expire
from roadlake.base.clock import HOUR_MS, Period, to_ms
from roadlake.errors import InputError
from roadlake.maps.area import parse_bbox
from roadlake.operations import publishing
from roadlake.operations.erasure import erase
from roadlake.operations.upkeep import expire_matches
from roadlake.traffic.periods import LocalPeriods
from tests.support.projects import drive, import_fixes, refresh, roadlake
from tests.support.roads import START_S
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

TEN = MONDAY + timedelta(days=1, hours=10)


def after(minutes):
    return TEN + timedelta(minutes=minutes)


def busy(project):
    """Three vans take street A within the hour, each alone. One takes B as often."""
    streets = Streets(project)
    for minutes, kmh in [(1, 20), (21, 60), (41, 30)]:
        streets.drive(0, after(minutes), kmh, van=f"taxi-{minutes}")
        streets.drive(1, after(minutes), 30, van="lonely")
    return streets.measure()


def counts(rows):
    return [(row["name"], row["vehicles"]) for row in rows.to_arrow().to_pylist()]


def test_an_hour_counts_different_vehicles_and_adds_up_distance_and_time(new_project):
    speeds = busy(new_project()).project.speeds

    (row,) = speeds.read(min_vehicles=3, by="hour").to_arrow().to_pylist()

    assert counts(speeds.read(min_vehicles=2)) == []
    assert counts(speeds.read(by="hour")) == counts(speeds.read(by="day")) == [("A", 3), ("B", 1)]
    assert (row["period_start"], row["period_end"]) == (TEN, after(60))
    assert (row["name"], row["traversals"], row["timezone"]) == ("A", 3, "Europe/Berlin")
    assert row["speed_kmh"] == pytest.approx(30, abs=0.1)  # The mean of the speeds is 36.7.
    assert counts(speeds.read(area=parse_bbox("11.4,48.102,11.6,48.2"), by="day")) == [("B", 1)]
    assert counts(speeds.read(area=parse_bbox("0,0,1,1"), by="day")) == []


def test_a_period_is_never_cut_by_the_time_that_is_asked_for(new_project):
    speeds = busy(new_project()).project.speeds

    assert counts(speeds.read(TEN, after(10), by="hour")) == [("A", 3), ("B", 1)]
    assert (
        counts(speeds.read(after(10), by="hour")) == counts(speeds.read(None, TEN, by="hour")) == []
    )
    assert counts(speeds.at(after(59), by="hour")) == []
    assert counts(speeds.at(after(119), by="hour")) == [("A", 3), ("B", 1)]
    ends = (moment.replace(tzinfo=UTC) for moment in (datetime.min, datetime.max))  # noqa: DTZ901
    assert len(counts(speeds.read(*ends, by="day"))) == 2
    with pytest.raises(InputError, match="by hour or by day"):
        speeds.read(by="week")


@pytest.mark.parametrize(("by", "unit"), [("hour", "h"), ("day", "D")])
def test_a_fleet_gives_what_its_traces_and_windows_say(new_project, town, town_graph, by, unit):
    project = new_project(traffic={"timezone": "Asia/Kathmandu"})
    project.maps.add(town)
    fixes = drive(town_graph, 40, 12, MONDAY + timedelta(hours=17, minutes=55)).fixes
    for some in (fixes[::2], fixes[1::2]):  # The late half replaces rows of the first.
        import_fixes(project, some)
        refresh(project)

    def local(times):
        return times.dt.tz_convert("Asia/Kathmandu").dt.floor(unit).dt.tz_convert("UTC")

    pieces, vehicles = project.matches.read().to_pandas(), defaultdict(set)
    for start, piece in zip(local(pieces["window_start"]), pieces.itertuples(), strict=True):
        for segment in piece.segments[piece.measured_s > 0]:
            vehicles[start, segment].add(piece.vehicle_id)
    windows = project.speeds.read().to_pandas()
    sums = ["distance_m", "duration_s", "traversals"]
    expected = windows.groupby([local(windows["window_start"]), "segment"])[sums].sum()

    found = project.speeds.read(by=by).to_pandas().set_index(["period_start", "segment"])

    assert found["vehicles"].to_dict() == {cell: len(ids) for cell, ids in vehicles.items()}
    assert found[sums].to_numpy().tolist() == expected.to_numpy().tolist()
    assert found["vehicles"].max() > windows["vehicles"].max()
    assert len(found.index.unique("period_start")) == 2


def test_a_vehicle_counts_only_while_the_speeds_rest_on_it(new_project):
    streets = busy(project := new_project())
    start_s = after(2).timestamp() - START_S
    import_fixes(project, streets.roads.fixes([(start_s + s, 8 * s, 400) for s in range(0, 60, 5)]))
    project.pipeline.run("matched", redo=True)
    assert counts(project.speeds.read(by="hour")) == [("A", 1), ("B", 1)]

    refresh(project)
    assert counts(project.speeds.read(by="hour")) == [("A", 3), ("B", 2)]
    erase(project, "taxi-21", Period())
    refresh(project)
    assert counts(project.speeds.read(by="hour")) == [("A", 2), ("B", 2)]


def test_without_traces_the_fullest_window_is_all_that_is_certain(new_project, clock):
    project = new_project(layers={"gps": {"ttl": "1 day"}}, matching={"ttl": "1 day"})
    busy(project).drive(0, after(31), 30, vans=2).measure()
    assert counts(project.speeds.read(by="day")) == [("A", 5), ("B", 1)]

    clock.skip(days=2)
    expire(project.layer("gps"))
    assert expire_matches(project)

    assert counts(project.speeds.read(by="day")) == [("A", 2), ("B", 1)]


def test_hours_are_refused_where_a_window_is_longer(new_project):
    speeds = busy(new_project(matching={"window": "2 h"})).project.speeds

    assert counts(speeds.read(by="day")) == [("A", 3), ("B", 1)]
    with pytest.raises(InputError, match="by day"):
        speeds.read(by="hour")


@given(
    st.sampled_from(["Europe/Lisbon", "America/Santiago", "America/Havana", "Asia/Kathmandu"]),
    st.sampled_from(["03-09", "03-30", "04-06", "09-07", "10-26", "11-02"]),
    st.sampled_from(["hour", "day"]),
)
def test_periods_follow_each_other_through_a_clock_change(zone, day, length):
    periods = LocalPeriods(length, zone)
    change = to_ms(datetime.fromisoformat(f"2025-{day}T00:00Z"))
    times = range(change - 30 * HOUR_MS, change + 30 * HOUR_MS, 899_999)

    found = sorted(set(map(periods.around, times)))

    assert [each.end for each in found[:-1]] == [each.start for each in found[1:]]
    assert all(periods.around(t).start <= t < periods.around(t).end for t in times)
    starts = [datetime.fromtimestamp(each.start / 1000, ZoneInfo(zone)) for each in found]
    assert {start.minute for start in starts} == {0}
    assert length == "hour" or len({start.date() for start in starts}) == len(starts)


def test_the_command_the_service_and_the_exports_share_a_local_day(new_project, clock):
    exports = {"formats": ["csv", "osrm"], "min_vehicles": 4, "by": "day"}
    project = new_project(traffic={"exports": exports})
    busy(project).drive(0, MONDAY + timedelta(hours=22, minutes=30), 30).measure()
    clock.set(TEN + timedelta(days=1))

    def speeds(*options):
        return roadlake(project.folder, "speeds", "--by=day", "--min-vehicles=4", *options).stdout

    printed = speeds("--from=2025-06-03", "--to=2025-06-04")
    publishing.export(project, active := project.result_sets.active())
    with served(project) as client:
        (feature,) = client.get("/traffic?by=day&min_vehicles=4&time=2025-06-04T10:00Z").json()[
            "features"
        ]

    (row,) = csv.DictReader(io.StringIO(printed))
    assert pd.Timestamp(row["period_start"]) == pd.Timestamp("2025-06-03T00:00+02:00")
    assert (row["way_id"], row["vehicles"], feature["properties"]["vehicles"]) == ("1", "4", 4)
    assert (publishing.export_folder(project, active) / "speeds.csv").read_text() == printed
    osrm = (publishing.export_folder(project, active) / "osrm-speeds.csv").read_text()
    assert [line.rpartition(",")[2] for line in osrm.split()] == ["30"] * 5
    assert json.loads(speeds("--at=2025-06-04", "--format=geojson"))["features"] == [feature]
