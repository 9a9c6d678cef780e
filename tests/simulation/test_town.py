from collections import Counter

import mercantile
import numpy as np
import osmium
import pytest
import shapely

from roadlake.maps.osm import read_osm
from roadlake.maps.segments import describe_segments
from roadlake.simulation.components import strong_components
from roadlake.simulation.journeys import ends_at_light
from roadlake.simulation.town import write_town


@pytest.fixture(scope="module", params=range(4))
def town(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("town") / "town.osm.pbf"
    write_town(path, seed=request.param)
    return path


def ways_of(path):
    return [
        (dict(way.tags), shapely.LineString([(node.lon, node.lat) for node in way.nodes]))
        for way in osmium.FileProcessor(path).with_locations()
        if way.is_way()
    ]


def test_a_seed_always_gives_the_same_town_and_another_seed_another(tmp_path):
    files = []
    for seed in (1, 1, 2):
        write_town(tmp_path / "town.osm.pbf", seed)
        files.append((tmp_path / "town.osm.pbf").read_bytes())
    assert files[0] == files[1] != files[2]


def test_every_street_can_be_reached_and_left(town):
    graph = read_osm(town)
    assert len(set(strong_components(graph)[graph.segment_is_open])) == 1


def test_roads_cross_only_at_junctions(town):
    graph = read_osm(town)
    roads = describe_segments(graph, graph.road_first_segment[:-1])
    assert shapely.MultiLineString(list(shapely.from_wkb(roads["geometry"]))).is_simple


def test_only_bridges_cross_the_river(town):
    ways = ways_of(town)
    [river] = [line for tags, line in ways if "waterway" in tags]
    crossing = [tags for tags, line in ways if "highway" in tags and line.intersects(river)]
    assert [tags.get("bridge") for tags in crossing] == ["yes"] * 7


def test_the_town_has_named_one_way_streets_and_a_roundabout_across_several_tiles(town):
    ways = ways_of(town)
    [roundabout] = [line for tags, line in ways if tags.get("junction") == "roundabout"]
    assert roundabout.is_closed and shapely.is_ccw(roundabout)
    directions = Counter(tags.get("oneway") for tags, _ in ways)
    assert min(directions["yes"], directions["-1"]) >= 5
    assert all(tags["name"] for tags, _ in ways)
    assert len({mercantile.tile(*line.coords[0], 13) for _, line in ways}) >= 4


def test_simulated_lights_stand_at_the_mapped_signals(town):
    graph = read_osm(town)
    lights = graph.point_node[graph.segment_to_point[ends_at_light(graph)]]
    nodes = osmium.FileProcessor(town, osmium.osm.NODE)
    signals = [node.id for node in nodes if node.tags.get("highway") == "traffic_signals"]
    assert len(signals) > 20
    assert np.unique(lights).tolist() == signals
