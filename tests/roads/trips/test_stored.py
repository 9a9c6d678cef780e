"""A project's trips and stops are those of its fixes, however they came and whatever changed."""

import io
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio.raw
import pyproj
import pytest
import shapely

from platform_defs.catch_up import CatchUp
from platform_defs.instance import open_instance
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.base.clock import DAY_MS, Period
from roadlake.errors import InputError, RoadlakeError
from roadlake.lake.snapshots import take_snapshot
from roadlake.maps.earth import to_xyz_m
from roadlake.operations import promotion
from roadlake.operations.erasure import erase
from roadlake.operations.upkeep import expire_matches, expire_records
from roadlake.roads.schema import window_changes
from roadlake.roads.trips import stage
from tests.support.archive import before_writes, live_paths
from tests.support.dagster import catch_up, newest
from tests.support.erasure import traces_of
from tests.support.features import sql
from tests.support.map_edits import copy_of
from tests.support.projects import import_fixes, roadlake
from tests.support.results import of, without
from tests.support.roads import START_S, drive, street_grid
from tests.support.stops import pieces_of, trips_and_stops

GRID = street_grid(blocks=6)
HOUR, DAY = 3600, 86_400
START = datetime.fromtimestamp(START_S, UTC)
HOME, WORK = (100, 0), (1200, 1100)
HOURLY = {"matching": {"window": "1 h"}}


def commutes(vehicle, *departures_s):
    """To work and back in turn, 2,200 m in 220 s. The tracker is off while the van is parked."""
    route = [(0, *HOME), (110, 1200, 0), (220, *WORK)]
    parts = []
    for number, at_s in enumerate(departures_s):
        places = route if number % 2 == 0 else [(220 - s, *place) for s, *place in route[::-1]]
        parts.append(
            drive(*((at_s + s, *p) for s, *p in places), every_s=10, noise_m=2, seed=number)
        )
    return GRID.fixes(np.concatenate(parts), vehicle)


FIXES = pa.concat_tables(
    [
        commutes("van-midnight", DAY - 100, 4 * DAY + HOUR),
        commutes(
            "van-busy", *(day * DAY + 9 * HOUR + 900 * n for day in range(5) for n in range(4))
        ),
        commutes("van-rare", 10 * HOUR, 2 * DAY + 10 * HOUR),
    ]
)


def refresh(project):
    project.pipeline.catch_up()
    project.pipeline.trips.run()
    project.pipeline.load_trips()


def tables(project):
    read = (rows.read().to_pandas() for rows in (project.trips, project.stops))
    return [rows.sort_values(["vehicle_id", "start"], ignore_index=True) for rows in read]


def assert_made_from(project, fixes):
    """As if all were done at once, with no project."""
    window = project.settings.matching.window
    graph = project.maps.graph(project.maps.require_active().id)
    expected = trips_and_stops(fixes, pieces_of(graph, fixes, window), window)
    for ours, theirs in zip(tables(project), expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    assert project.trip_days.due() == []
    if url := project.settings.postgis:
        for name, rows in zip(("trips", "stops"), expected, strict=True):
            query = f'SELECT vehicle_id, start, "end" FROM roadlake.{name} ORDER BY 1, 2'
            listed = rows[["vehicle_id", "start", "end"]].itertuples(index=False, name=None)
            assert sql(url.get_secret_value(), query) == list(listed)


@pytest.fixture
def filled(filled, tmp_path):
    def with_trips(fixes=FIXES, **settings):
        refresh(project := filled(fixes, GRID.write(tmp_path / "grid.osm"), **HOURLY | settings))
        return project

    return with_trips


@pytest.fixture
def searched(monkeypatch):
    """The vehicles whose spells were found."""
    vehicles, find_spells = set(), stage.find_spells

    def noting(fixes, *others):
        vehicles.update(fixes["vehicle_id"].to_pylist())
        return find_spells(fixes, *others)

    monkeypatch.setattr(stage, "find_spells", noting)
    return vehicles


def test_trips_and_stops_are_whole_across_midnight_and_days(filled, each_catalog):
    project = filled(**each_catalog)
    second, third = START + timedelta(days=1), START + timedelta(days=2)

    trips = project.trips.read(START, second, "van-midnight").to_pandas()
    stops = project.stops.read(third, third + timedelta(hours=1), "van-midnight").to_pandas()

    assert list(trips["start"]) == [second - timedelta(seconds=100)]
    assert list(trips["duration_s"]) == [220]
    assert list(trips["distance_m"]) == pytest.approx([2200], abs=15)
    assert list(stops["duration_s"]) == [3 * DAY + HOUR - 120]
    assert not len(project.trips.read(second, third, "van-midnight").to_arrow())
    assert_made_from(project, FIXES)
    for kind, rows in zip(("trips", "stops"), tables(project), strict=True):
        files = (project.folder / "lake" / path for path in live_paths(project, kind))
        assert sum(pq.read_metadata(file).num_rows for file in files) == len(rows)


def test_any_order_of_arrival_gives_the_same(filled):
    rng = np.random.default_rng(0)
    days = rng.choice(45, 7, replace=False)
    times = (days[:, None] * DAY + [-130, 800, 1700, 40_000]).ravel()
    fixes = pa.concat_tables(
        commutes(f"van-{n}", *np.sort(rng.choice(times, count, replace=False)))
        for n, count in enumerate([3, 10, 26])
    )
    minutes = fixes["timestamp"].cast(pa.int64()).to_numpy() // 120_000
    turn = rng.integers(0, 4, 97)[minutes % 97]
    project = filled(fixes.filter(turn == 0))

    for number in range(1, 4):
        import_fixes(project, fixes.filter(turn == number))
        project.pipeline.run("matched")
        for day in rng.permutation(project.trip_days.due()).tolist():
            project.pipeline.trips.run(Period(day, day + DAY_MS))

        assert_made_from(project, fixes.filter(turn <= number))


def test_late_data_costs_its_vehicle_alone(filled, searched, postgis_url):
    late = commutes("van-rare", 0, DAY + 9 * HOUR, DAY + 9 * HOUR + 1800)[23:]
    project = filled(postgis=postgis_url)
    places = "SELECT ctid FROM roadlake.trip_rows WHERE vehicle_id <> 'van-rare'"
    before = sql(postgis_url, places)
    searched.clear()

    import_fixes(project, late)
    refresh(project)

    assert searched == {"van-rare"}
    assert sorted(sql(postgis_url, places)) == sorted(before)
    assert project.lake.catalog.rows(window_changes.select()) == []
    assert_made_from(project, pa.concat_tables([FIXES, late]))


def test_a_run_that_another_overtakes_loses_nothing(filled, new_project):
    project = filled(of(FIXES, "van-busy"))
    import_fixes(project, of(FIXES, "van-rare"))
    project.pipeline.catch_up()
    other, waiting = new_project(project.folder, **HOURLY), [of(FIXES, "van-midnight")]

    def interfere(_):
        if waiting:
            import_fixes(other, waiting.pop())
            refresh(other)

    with before_writes(project, interfere):
        project.pipeline.trips.run()

    assert not waiting
    assert_made_from(project, FIXES)


def test_a_large_day_is_done_in_parts_to_the_same_effect(filled, monkeypatch):
    monkeypatch.setattr(stage, "FIXES_AT_ONCE", 10)

    assert_made_from(filled(), FIXES)


@pytest.mark.parametrize("has_expired", [False, True])
def test_an_erased_vehicle_is_in_no_file_or_table(
    filled, searched, clock, postgis_url, has_expired
):
    project = filled(postgis=postgis_url, layers={"gps": {"ttl": "2 days"}})
    if has_expired:
        clock.skip(days=3)
        assert expire_records(project) == len(FIXES)
    searched.clear()

    assert erase(project, "van-midnight", Period())["outcome"] == "erased"

    (project.folder / "fixes.csv").unlink()
    assert traces_of("van-midnight", project, postgis_url) == []
    assert searched == set()
    assert_made_from(project, without(FIXES, "van-midnight"))


def test_an_erased_period_leaves_what_the_other_fixes_give(filled):
    project, times = filled(), FIXES["timestamp"].cast(pa.int64()).to_numpy()
    period = Period(*(1000 * (START_S + DAY + 9 * HOUR + seconds) for seconds in (25, 65)))
    is_gone = (period.start <= times) & (times < period.end)

    erase(project, "van-busy", period)

    assert is_gone.sum() == 4
    assert_made_from(project, FIXES.filter(~is_gone))


def test_they_outlive_their_fixes_and_a_change_of_map_but_not_their_traces(
    filled, clock, tmp_path, postgis_url
):
    limits = {"layers": {"gps": {"ttl": "2 days"}}, "matching": {"ttl": "3 days", "window": "1 h"}}
    project = filled(of(FIXES, "van-busy"), postgis=postgis_url, **limits)
    import_fixes(project, without(FIXES, "van-busy"))
    clock.skip(days=3)
    expire_records(project)
    refresh(project)
    new = project.maps.add(copy_of(tmp_path / "grid.osm", tmp_path / "new.osm", renumber=True))
    refresh(project)
    promotion.promote(project, new)
    refresh(project)
    assert_made_from(project, FIXES)

    expire_matches(project)
    refresh(project)

    assert live_paths(project, "spells", "trips", "stops") == []
    assert sql(postgis_url, "SELECT id FROM roadlake.stops") == []


def test_a_trip_leads_from_one_maps_day_into_the_next(filled, tmp_path):
    project = filled()
    (before, _) = tables(project)
    fewer = copy_of(tmp_path / "grid.osm", tmp_path / "new.osm", keep=lambda way: way.id != 14)
    new = project.maps.add(fewer, since=1000 * (START_S + DAY))
    refresh(project)

    promotion.promote(project, new, force=True)

    after, _ = tables(project)
    pd.testing.assert_frame_equal(after[["start", "end"]], before[["start", "end"]])
    assert list(after["distance_m"]) == pytest.approx(list(before["distance_m"]), abs=30)
    is_first_day = after["end"] < START + timedelta(days=1)
    assert (after["matched_m"][is_first_day] > 2150).all()
    assert (after["matched_m"][~is_first_day] < 1300).all()


def test_a_rebuild_and_an_emptied_database_bring_them_back(filled, new_project, postgis_url):
    project = filled(of(FIXES, "van-busy"), postgis=postgis_url)
    take_snapshot(project.lake)
    import_fixes(project, without(FIXES, "van-busy"))
    refresh(project)
    project.__exit__()
    for file in project.state_folder.glob("catalog.sqlite*"):
        file.unlink()
    project = new_project(project.folder, postgis=postgis_url, **HOURLY)

    rebuild_catalog(project.unclaimed_lake)
    refresh(project)
    assert_made_from(project, FIXES)

    sql(postgis_url, "DROP SCHEMA roadlake CASCADE")
    refresh(project)
    assert_made_from(project, FIXES)

    refresh(new_project(project.folder, postgis=postgis_url, postgis_keep=1, **HOURLY))
    assert sql(postgis_url, "SELECT count(*) FROM roadlake.trips") == [(5,)]


def test_a_damaged_file_is_named_and_its_day_can_be_made_anew(filled):
    project = filled(without(FIXES, "van-rare"))
    day = Period(1000 * START_S, 1000 * (START_S + DAY))
    for file in project.trip_days.at(day.start).files.values():
        (project.folder / "lake" / file.path).write_bytes(b"no Parquet")
    import_fixes(project, of(FIXES, "van-rare"))

    with pytest.raises(RoadlakeError, match="is damaged"):
        refresh(project)
    project.pipeline.trips.run(day, redo=True)
    refresh(project)

    assert_made_from(project, FIXES)


def test_a_longer_stop_setting_joins_the_stored_spells_again(filled, new_project, searched):
    project = new_project(filled().folder, trips={"stop": "20 min"}, **HOURLY)
    searched.clear()

    refresh(project)

    trips, stops = (rows.query("vehicle_id == 'van-busy'") for rows in tables(project))
    assert (len(trips), len(stops), searched) == (5, 4, set())


def square(centre, half_m):
    corners = [(centre[0] + x * half_m, centre[1] + y * half_m) for x, y in ((-1, -1), (1, 1))]
    return shapely.box(*np.column_stack(GRID.lon_lat(corners)).ravel())


def write_zones(path, field="name", listed=False, **zones):
    features = [
        {
            "type": "Feature",
            "properties": {field: [name] if listed else name},
            "geometry": shape.__geo_interface__,
        }
        for name, shape in zones.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def test_the_smallest_zone_is_named_and_an_edit_reaches_all_days(
    filled, new_project, tmp_path, searched, postgis_url
):
    path = write_zones(tmp_path / "zones.geojson", town=square(HOME, 900), home=square(HOME, 50))
    project = filled(zones=path, postgis=postgis_url)
    pairs = "SELECT start_zone, end_zone, count(*) FROM roadlake.trips GROUP BY 1, 2 ORDER BY 1"
    assert sql(postgis_url, pairs) == [("home", None, 12), (None, "home", 12)]
    searched.clear()
    (tmp_path / "zones.geojson").write_text("{")
    refresh(project)
    assert sql(postgis_url, pairs) == [("home", None, 12), (None, "home", 12)]

    write_zones(tmp_path / "zones.geojson", town=square(HOME, 900), work=square(WORK, 50))
    refresh(project)

    assert sql(postgis_url, pairs) == [("town", "work", 12), ("work", "town", 12)]
    assert tables(project)[1]["zone"].value_counts().to_dict() == {"work": 12, "town": 9}
    assert searched == set()
    refresh(project := new_project(project.folder, postgis=postgis_url, **HOURLY))
    assert_made_from(project, FIXES)


def test_zones_may_be_projected_and_numbers_may_name_them_and_vehicles(filled, tmp_path):
    to_utm = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform
    shapes = shapely.to_wkb([shapely.transform(square(WORK, 50), to_utm, interleaved=False)])
    path, layer = tmp_path / "sites.shp", {"crs": "EPSG:32632", "geometry_type": "Polygon"}
    pyogrio.raw.write(path, shapes, [np.array([17])], ["SITE"], **layer)

    project = filled(commutes("7", HOUR, 2 * HOUR), zones={"file": str(path), "field": "site"})

    assert project.stops.read(vehicle=7).to_arrow()["zone"].to_pylist() == ["17"]


def test_of_several_layers_of_zones_one_must_be_named(new_project, tmp_path):
    path, kind = tmp_path / "sites.gpkg", {"crs": "EPSG:4326", "geometry_type": "Polygon"}
    for layer in ("old", "new"):
        shapes, names = shapely.to_wkb([square(WORK, 50)]), np.array([f"{layer} depot "], object)
        pyogrio.raw.write(path, shapes, [names], ["SITE"], layer=layer, **kind)

    def read(**more):
        zones = {"file": str(path), "field": "Site"} | more
        return new_project(zones=zones).trip_days.zones.read()

    assert read(layer="new").names.to_pylist() == ["new depot"]
    assert read(layer="new").version != read(layer="old").version
    with pytest.raises(InputError, match=r"(?s)several layers.*choose from old, new"):
        read()


def mistyped(right, wrong):
    def write(path):
        write_zones(path, a=square(HOME, 9), b=square(WORK, 9))
        path.write_text(path.read_text().replace(right, wrong, 1))

    return write


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.write_text("{"), "cannot be read"),
        (lambda path: write_zones(path), "holds no polygon"),
        (lambda path: write_zones(path, a=shapely.Point(1, 1)), "holds no polygon"),
        (lambda path: write_zones(path, a=shapely.box(0, 0, 500, 500)), "is not in degrees"),
        (lambda path: write_zones(path, "site", a=square(HOME, 9)), "choose from site"),
        (lambda path: write_zones(path, **{" ": square(HOME, 9)}), "no name for feature 1"),
        (mistyped("[[[", '[[["east", '), "no readable shape for feature 1"),
        (lambda path: write_zones(path, a=square(HOME, 9), listed=True), "has lists in name"),
    ],
)
def test_a_bad_file_of_zones_is_explained(new_project, write, problem):
    project = new_project(zones="zones.geojson")
    write(project.folder / "zones.geojson")

    with pytest.raises(InputError, match=problem):
        project.trip_days.zones.read()


def test_shared_trips_have_fresh_ids_and_end_at_junctions_away_from_their_stops(filled):
    project = filled(pa.concat_tables([FIXES, commutes("van-short", HOUR)[:7]]))

    first, second = (project.trips.to_share(trim_m=250).to_pandas() for _ in range(2))

    assert len(first) == len(second) == len(tables(project)[0]) - 1
    assert len({*first["trip_id"], *second["trip_id"]}) == 2 * len(first)
    assert "van-" not in first.to_csv()
    assert first["start"].is_monotonic_increasing
    hidden = to_xyz_m(*GRID.lon_lat([HOME, WORK]))
    for end in ("start", "end"):
        places = to_xyz_m(first[f"{end}_lon"].to_numpy(), first[f"{end}_lat"].to_numpy())
        away_m = np.linalg.norm(places[:, None] - hidden, axis=2).min(axis=1)
        assert set(away_m.round(-1)) <= {300, 500, 700}
    assert list(first["distance_m"]) == pytest.approx(list(10 * first["duration_s"]), abs=20)


def test_a_run_finds_them_for_each_profile_and_the_commands_write_them(new_project, tmp_path):
    layers = {"gps": {}, "buses": {"profile": "bus"}}
    project = new_project(layers=layers, zones="zones.geojson", **HOURLY)
    project.maps.add(GRID.write(tmp_path / "grid.osm"))
    import_fixes(project, commutes("van-7", HOUR, 2 * HOUR))
    import_fixes(project, commutes("bus-1", HOUR), "buses")

    def read(*arguments):
        return pd.read_csv(io.StringIO(roadlake(project.folder, *arguments).stdout))

    assert "No fixes have been matched yet" in roadlake(project.folder, "trips").stderr
    with open_instance(project) as instance:
        (failed := CatchUp(project, instance)).run()
    assert ["zones.geojson is not a file" in problem for problem in failed.problems] == [True]
    assert len(project.speeds.read().to_arrow())
    assert "Not up to date: 1 day" in roadlake(project.folder, "stops").stderr
    write_zones(project.folder / "zones.geojson", work=square(WORK, 50))
    catch_up(project)

    assert not catch_up(project).done
    with open_instance(project) as instance:
        assert newest(instance, "trips", "2025-06-15")["kilometres"] == 4.4
        assert newest(instance, "stops", "2025-06-15")["dagster/row_count"] == 1
    assert list(read("trips", "--from", "2025-06-15T01:30Z")["start"]) == [
        "2025-06-15T02:00:00.000Z"
    ]
    assert list(read("trips", "--profile", "bus")["vehicle_id"]) == ["bus-1"]
    assert list(read("stops", "--vehicle", "van-7")["zone"]) == ["work"]
    assert len(read("trips", "--share", "--trim", 100)) == 2
    for wrong in (["--share", "--vehicle", "van-7"], ["--trim", 500], ["--share", "--trim", 0]):
        assert not roadlake(project.folder, "trips", *wrong, succeeds=False).stdout
