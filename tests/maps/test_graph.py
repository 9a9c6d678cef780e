import zlib

import numpy as np
import pytest

from roadlake.errors import InputError
from roadlake.maps import graph as graph_module
from roadlake.maps.graph import graph_id, read_graph, write_graph
from tests.support.roads import Roads, street_grid


def test_a_stored_graph_reads_back_equal_and_always_has_the_same_bytes(tmp_path):
    graph = street_grid().graph()
    write_graph(graph, tmp_path / "a")
    write_graph(street_grid().graph(), tmp_path / "b")

    stored = read_graph(tmp_path / "a")

    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert graph_id(stored) == graph_id(graph)
    for name, values in vars(graph).items():
        np.testing.assert_array_equal(getattr(stored, name), values, strict=True)


def test_stored_maps_keep_their_name_and_their_index_in_later_releases():
    """If this fails, the format has changed: raise its version and go on reading the old one."""
    graph = street_grid().graph()
    index = graph.bucket_first_line.tobytes() + graph.line_start_point.tobytes()
    assert (graph_id(graph), zlib.crc32(index)) == ("aa04db7f90c9", 3014326341)


def test_replacing_the_file_does_not_disturb_a_reader(tmp_path):
    write_graph(street_grid().graph(), tmp_path / "graph")
    open_graph = read_graph(tmp_path / "graph")
    write_graph(street_grid(blocks=1).graph(), tmp_path / "graph")
    assert graph_id(open_graph) == graph_id(street_grid().graph())


def test_the_id_changes_with_anything_that_a_road_says():
    def id_of(end=(100, 0), **tags):
        roads = Roads()
        roads.way((0, 0), end, **tags)
        return graph_id(roads.graph())

    changes = [
        {},
        {"end": (102, 0)},
        {"oneway": "yes"},
        {"oneway": "-1"},
        {"highway": "unclassified"},
        {"name": "A"},
        {"maxspeed": "20"},
        {"access": "private"},
        {"tunnel": "yes"},
    ]
    assert len({id_of(**change) for change in changes}) == len(changes)
    assert id_of(surface="asphalt") == id_of()


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "missing"])
def test_a_damaged_file_is_refused(tmp_path, damage):
    path, graph = tmp_path / "graph", street_grid().graph()
    write_graph(graph, path)
    content = bytearray(path.read_bytes())
    content[content.index(graph.turn_segment.tobytes()) + 3] ^= 0x40
    path.write_bytes({"cut": path.read_bytes()[:-100], "flipped": content}.get(damage, b""))
    with pytest.raises(InputError, match="Add the map again"):
        read_graph(tmp_path / "other" if damage == "missing" else path)


def test_a_file_from_a_later_release_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(graph_module, "FORMAT_VERSION", graph_module.FORMAT_VERSION + 1)
        write_graph(street_grid().graph(), tmp_path / "graph")
    with pytest.raises(InputError, match="Upgrade"):
        read_graph(tmp_path / "graph")
