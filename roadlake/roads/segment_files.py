"""The files that give each `segment` number its road and shape.

The graph file suits the matcher only, so the segments are written once more, as GeoParquet.
"""

import numpy as np
import sqlalchemy as sa

from roadlake.base.parquet import WRITER, geo_metadata, write_parquet
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, Slot, Written, live_files, new_slot
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import COPY
from roadlake.maps.segments import describe_segments
from roadlake.roads.base_maps import Maps
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.schema import maps as known_maps
from roadlake.settings.choices import of_profile

_SEGMENTS_PER_FILE = 500_000


def segment_files(tx: sa.Connection, result_set: ResultSet) -> list[sa.Row]:
    """None until `keep_segments` has written them."""
    found = live_files(result_set.map_id, _kind(result_set)).where(files.c.writer == WRITER)
    return list(tx.execute(found.order_by(files.c.path)))


def keep_segments(lake: Lake, maps: Maps, result_set: ResultSet) -> None:
    with lake.catalog.read() as tx:
        if segment_files(tx, result_set):
            return
    map_id, kind = result_set.map_id, _kind(result_set)
    graph = maps.graph(map_id)
    firsts = range(0, graph.segment_count, _SEGMENTS_PER_FILE)
    slots = [new_slot(kind, map_id, f"maps/{map_id}/{kind}", "parquet") for _ in firsts]
    with lake.staging(slots):
        written = [_write(lake, graph, *pair) for pair in zip(slots, firsts, strict=True)]
        with lake.catalog.write() as tx:
            is_known = tx.execute(known_maps.select().filter_by(id=map_id)).first()
            if segment_files(tx, result_set) or not is_known:  # Another run was quicker.
                lake.give_up(tx, [slot.id for slot in slots])
                return
            lake.drop_all(tx, map_id, kind)
            for file in written:
                lake.publish(tx, file, writer=WRITER)


def _kind(result_set: ResultSet) -> str:
    return of_profile("segments", result_set.profile)


def _write(lake: Lake, graph: RoadGraph, slot: Slot, first: int) -> Written:
    segments = np.arange(first, min(first + _SEGMENTS_PER_FILE, graph.segment_count))
    table = describe_segments(graph, segments[graph.segment_rule[segments] != COPY])
    table = table.replace_schema_metadata({"geo": geo_metadata("geometry")})
    return lake.write(slot, write_parquet(table), len(table))
