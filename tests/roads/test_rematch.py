"""A project that changed its map ends up as one that only ever had the new map."""

from datetime import timedelta

import pyarrow as pa
import pytest

from roadlake.archive.expiry import expire
from roadlake.errors import InputError
from roadlake.maps.osm import read_osm
from roadlake.operations import promotion
from roadlake.roads.matches import Matcher
from tests.support import needs
from tests.support.map_edits import copy_of, share_alike, shifting
from tests.support.projects import LAST_WEEK, drive, import_file, import_fixes, refresh, write_csv
from tests.support.roads import Roads

DISTRICT = 2.195, 54.797, 2.205, 54.803


@pytest.fixture(scope="module")
def fixes(town_graph, tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("fixes") / "a.csv", drive(town_graph, 30, 30).fixes)


@pytest.fixture(scope="module")
def edited(town, tmp_path_factory):
    target = tmp_path_factory.mktemp("maps") / "edited.osm.pbf"
    return copy_of(town, target, renumber=True, move=shifting(*DISTRICT))


@pytest.fixture
def matched_on(new_project):
    def make(base_map, traces, **settings):
        project = new_project(**settings)
        project.maps.add(base_map)
        import_file(project, traces)
        refresh(project)
        return project

    return make


@pytest.fixture
def fixes_matched(monkeypatch):
    """How many fixes each call of the matcher placed."""
    counts, match_fixes = [], Matcher.match_fixes

    def counting(*arguments):
        counts.append(len((matches := match_fixes(*arguments)).fixes))
        return matches

    monkeypatch.setattr(Matcher, "match_fixes", counting)
    return counts


def change_map(project, new_map, full=False, force=False):
    added = project.maps.add(new_map)
    if full:
        project.result_sets.redo(project.result_sets.of_map(added.id))
    refresh(project)
    assert promotion.promote(project, added, force)


def results(project):
    order = [(name, "ascending") for name in ("window_start", "vehicle_id", "piece")]
    speeds = project.speeds.read().to_arrow().sort_by([order[0], ("segment", "ascending")])
    return project.matches.read().to_arrow().sort_by(order), speeds


def assert_equals_a_new_project(matched_on, old_map, new_map, traces):
    reference = results(matched_on(new_map, traces))
    for full in (True, False):
        change_map(project := matched_on(old_map, traces), new_map, full, force=True)
        assert results(project) == reference or not full
        assert share_alike(results(project)[0], reference[0]) >= 0.999


def test_a_changed_town_gives_what_a_new_project_gets(matched_on, town, edited, fixes):
    assert_equals_a_new_project(matched_on, town, edited, fixes)


def test_liechtenstein_2014_to_2021_gives_what_a_new_project_gets(matched_on, tmp_path):
    old, new = (needs.shared(f"data/osm/liechtenstein-{year}.osm.pbf") for year in (2014, 2021))
    traces = write_csv(tmp_path / "fixes.csv", drive(read_osm(new), 60, 60).fixes)

    assert_equals_a_new_project(matched_on, old, new, traces)


def test_porto_from_another_provider_gives_what_a_new_project_gets(matched_on):
    old, new = (needs.shared(f"data/osm/porto-2022{name}.osm.pbf") for name in ("-derived", ""))

    assert_equals_a_new_project(matched_on, old, new, needs.shared("data/traces/porto-taxi.csv.xz"))


def test_a_renumbered_map_has_nothing_matched_again(
    matched_on, town, fixes, fixes_matched, tmp_path
):
    renumbered = copy_of(town, tmp_path / "renumbered.osm.pbf", renumber=True)
    project, reference = matched_on(town, fixes), matched_on(renumbered, fixes)
    fixes_matched.clear()

    change_map(project, renumbered)

    assert fixes_matched == []
    assert share_alike(results(project)[0], results(reference)[0]) >= 0.999


def two_streets(junction_north=0, split=False):
    roads = Roads()
    roads.way((0, 5000), (1500, 5000))
    junction = (500, junction_north)
    roads.way((0, 0), junction)
    roads.way(junction, (500, 300))
    for part in (
        [(junction, (1100, 0)), ((1100, 0), (1500, 0))] if split else [(junction, (1500, 0))]
    ):
        roads.way(*part)
    return roads


def trips(roads, start):
    """A van on each street, at 10 m/s."""
    seconds = range(0, 150, 5)
    tables = []
    for name, north in (("near", 0), ("far", 5000)):
        lon, lat = roads.lon_lat([(10 * second + 20, north) for second in seconds])
        times = [start + timedelta(seconds=second) for second in seconds]
        tables.append(
            pa.table({"vehicle_id": [name] * 30, "lon": lon, "lat": lat, "timestamp": times})
        )
    return pa.concat_tables(tables)


def test_a_small_edit_rematches_trips_there_and_keeps_expired_speeds_once(
    new_project, clock, fixes_matched, tmp_path, each_catalog
):
    project = new_project(layers={"gps": {"ttl": "20 days"}}, **each_catalog)
    project.maps.add(two_streets().write(tmp_path / "old.osm"))
    last_month = LAST_WEEK - timedelta(days=25)
    clock.set(last_month + timedelta(hours=1))
    import_fixes(project, trips(two_streets(), last_month))
    refresh(project)
    clock.skipped_ms = 0
    assert expire(project.layer("gps")) == 60
    import_fixes(project, trips(two_streets(), LAST_WEEK))
    refresh(project)
    before = project.matches.read(LAST_WEEK).to_pandas().set_index("vehicle_id")
    fixes_matched.clear()

    change_map(project, two_streets(junction_north=2, split=True).write(tmp_path / "new.osm"))

    assert fixes_matched == [30]
    after = project.matches.read(LAST_WEEK).to_pandas().set_index("vehicle_id")
    assert after.loc["far", "geometry"] == before.loc["far", "geometry"]
    assert len(after.loc["near", "segments"]) == 3
    old = project.speeds.read(end=LAST_WEEK).to_pandas()
    assert sorted(old["way_id"]) == [1, 2, 4, 5]
    assert list(old["speed_kmh"]) == pytest.approx([36] * 4, abs=0.2)
    assert old["distance_m"].sum() == pytest.approx(2 * 1450, abs=5)
    assert set(old["traversals"]) == {1}
    assert old["carried_over"].all()
    assert not project.speeds.read(LAST_WEEK).to_pandas()["carried_over"].any()


def test_fixes_that_expire_during_a_rematch_keep_their_speeds(
    matched_on, town, edited, fixes, clock
):
    project = matched_on(town, fixes, layers={"gps": {"ttl": "2 days"}})
    driven_m = results(project)[1].to_pandas()["distance_m"].sum()
    project.maps.add(edited)
    clock.skip(days=3)
    expire(project.layer("gps"))

    change_map(project, edited)

    assert results(project)[1].to_pandas()["distance_m"].sum() == pytest.approx(driven_m, rel=0.005)


@pytest.mark.parametrize("window", ["1 min", "3 min", "1 h"])
def test_expired_speeds_survive_a_change_of_the_window(
    matched_on, new_project, town, fixes, clock, window
):
    layers = {"gps": {"ttl": "2 days"}}
    project = matched_on(town, fixes, layers=layers)
    driven_m = results(project)[1].to_pandas()["distance_m"].sum()
    clock.skip(days=3)
    expire(project.layer("gps"))

    change_map(
        project := new_project(project.folder, layers=layers, matching={"window": window}), town
    )

    assert results(project)[1].to_pandas()["distance_m"].sum() == pytest.approx(driven_m)
    clock.skip(days=8)
    assert project.result_sets.retire() == len(project.result_sets.all()) == 1


def test_promotion_waits_for_history_even_when_forced(matched_on, town, edited, fixes):
    project = matched_on(town, fixes)
    added = project.maps.add(edited)

    with pytest.raises(InputError, match="6 windows are yet to be matched"):
        promotion.promote(project, added, force=True)
    assert project.maps.active().name == town.name


def test_a_clipped_map_is_promoted_only_by_force(matched_on, town, town_graph, fixes, tmp_path):
    west = set(town_graph.road_way[town_graph.point_road[town_graph.point_lon_e7 < 2.2e7]])
    clipped = copy_of(town, tmp_path / "clipped.osm.pbf", keep=lambda way: way.id in west)
    project = matched_on(town, fixes)

    with pytest.raises(InputError, match="clipped"):
        change_map(project, clipped)

    report = promotion.report(project, *project.maps.all())
    assert report.kilometres["removed"] > 30
    assert len(report.results.worse) == 10
    assert all(place.lon > 2.2 and place.way_id not in west for place in report.results.worse)
    change_map(project, clipped, force=True)


def test_a_clipped_map_is_noticed_also_when_all_fixes_have_expired(
    matched_on, town, fixes, tmp_path, clock
):
    project = matched_on(town, fixes, layers={"gps": {"ttl": "2 days"}})
    clock.skip(days=3)
    expire(project.layer("gps"))
    clipped = copy_of(town, tmp_path / "clipped.osm.pbf", keep=lambda way: way.id % 2)

    with pytest.raises(InputError, match="of the distance driven"):
        change_map(project, clipped)


def test_rollback_brings_back_the_old_map_with_what_arrived_since(
    matched_on, town, town_graph, edited, fixes, each_catalog
):
    project, unchanged = matched_on(town, fixes, **each_catalog), matched_on(town, fixes)
    change_map(project, edited)
    for each in (project, unchanged):
        import_fixes(each, drive(town_graph, start=LAST_WEEK + timedelta(days=1)).fixes)
    refresh(unchanged)

    assert promotion.rollback(project).name == town.name
    assert results(project) == results(unchanged)


def test_removing_a_map_frees_its_files(matched_on, town, edited, fixes, clock):
    project = matched_on(town, fixes)
    change_map(project, edited)
    old, new = project.maps.all()
    old_set, before = project.result_sets.of_map(old.id), results(project)
    with pytest.raises(InputError, match="is active"):
        promotion.remove(project, new)

    promotion.remove(project, old)
    clock.skip(days=2)
    promotion.take_snapshot(project.lake)
    project.lake.sweep()

    assert not [p for p in project.storage.list("") if old.id in p or old_set.id in p]
    assert results(project) == before
    with pytest.raises(InputError, match="No other map"):
        promotion.rollback(project)
