"""The demo's scenario, taken through the real pipeline."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
import shapely

from roadlake.base.clock import to_ms
from roadlake.maps.change.diff import MapDiff
from roadlake.maps.osm import read_osm
from roadlake.maps.segments import describe_segments
from roadlake.operations import publishing
from roadlake.operations.map_errors import map_errors
from roadlake.project import Project
from roadlake.simulation.scenario import ZONES_FILE, make_scenario
from roadlake.web.map_page.drawing import BAND_LIMITS
from tests.support import needs
from tests.support.projects import LAST_WEEK, import_fixes, refresh, write_settings
from tests.support.roads import Roads

LAYERS = {"gps": {}, "buses": {"profile": "bus"}}


def play(true_map, folder, now):
    write_settings(folder, layers=LAYERS, matching={"window": "1 min"}, zones=ZONES_FILE)
    scenario = make_scenario(true_map, folder, now)
    with Project(folder, lambda: to_ms(now)) as project:
        project.maps.add(scenario.outdated_map)
        for layer, fixes in scenario.advance(now).items():
            import_fixes(project, fixes, layer)
        for view in project.by_profile():
            refresh(view)
            view.pipeline.trips.run()
            publishing.train(view, view.result_sets.active())
        yield project, MapDiff(read_osm(scenario.outdated_map), read_osm(true_map)), now


@pytest.fixture(scope="module", params=["03:00", "08:30", "18:24"])
def played(request, town, tmp_path_factory):
    now = datetime.fromisoformat(f"2025-06-03T{request.param}Z")
    yield from play(town, tmp_path_factory.mktemp("demo"), now)


def kinds_found(project, diff):
    """Of the errors that were put into the map, and not of those that rough drivers add."""
    errors = map_errors(project).to_pandas()
    old, new = diff.old, diff.new
    roads = [
        {(way, count) for way, count in zip(each.road_way, open_directions(each), strict=True)}
        for each in (old, new)
    ]
    spoilt = {way for way, _ in roads[1] - roads[0]}
    missing = np.isin(new.road_way, list(spoilt - set(old.road_way)))
    lines = describe_segments(new, new.road_first_segment[:-1][missing])["geometry"]
    places = shapely.points(errors["lon"], errors["lat"])
    is_near = shapely.dwithin(places, shapely.union_all(shapely.from_wkb(lines)), 0.001)
    is_ours = errors["way_id"].isin(spoilt) | (is_near & (errors["kind"] == "missing_road"))
    return set(errors["kind"][is_ours])


def open_directions(graph):
    return np.bincount(graph.segment_road, graph.segment_is_open)


def test_the_demos_jam_shows_at_night_and_in_the_rush_hours(played):
    project, _, now = played
    model = project.speeds.model(project.result_sets.active())
    (shown,) = model.forecasts([to_ms(now)])

    is_jammed = shown.speed_kmh < BAND_LIMITS[-1] * shown.profile.free_flow_kmh
    assert model.graph.segment_length_m[is_jammed & (shown.vehicles > 0)].sum() > 200


def test_the_report_finds_each_kind_of_error_that_the_map_has(played):
    project, diff, _ = played

    assert kinds_found(project, diff) == {"wrong_way", "closed_road", "missing_road"}
    assert 0 < diff.kilometres["added"] + diff.kilometres["changed"] < 3


def test_vans_and_buses_stop_in_zones_and_a_few_fixes_are_not_matched(played):
    project, _, _ = played
    stops = project.stops.read().to_pandas()
    reasons = project.sql("SELECT reason FROM matched_fixes").to_pandas()["reason"]

    assert stops["vehicle_id"].nunique() >= 65
    assert stops["zone"].nunique() >= 3
    assert project.of_profile("bus").trips.read().to_pandas()["vehicle_id"].nunique() == 10
    assert len(project.of_profile("bus").speeds.read().to_arrow()) > 500
    assert 0.001 < reasons.notna().mean() < 0.05
    assert reasons.nunique() >= 3


def test_a_real_map_gets_errors_that_are_found_and_zones(tmp_path):
    for project, diff, _ in play(needs.shared("data/osm/porto-2022.osm.pbf"), tmp_path, LAST_WEEK):
        assert len(kinds_found(project, diff)) >= 2
        assert project.stops.read().to_pandas()["zone"].nunique() >= 3


def test_a_map_with_no_street_to_spoil_and_a_line_layer_are_used_as_they_are(tmp_path):
    (roads := Roads()).way((0, 0), (2000, 0), highway="primary")
    line = shapely.LineString([(11, 48), (11.004, 48)]).__geo_interface__
    street = {"type": "Feature", "properties": {"highway": "residential"}, "geometry": line}
    (layer := tmp_path / "lines.geojson").write_text(json.dumps(street))

    for source in (roads.write(tmp_path / "road.osm"), layer):
        scenario = make_scenario(source, tmp_path, LAST_WEEK)

        assert scenario.outdated_map is None
        assert all(map(len, scenario.advance(LAST_WEEK - timedelta(minutes=55)).values()))
        assert json.loads((tmp_path / ZONES_FILE).read_text())["features"]
