"""Register a base map as the table that gives each `segment` number its road and shape."""

from roadlake.errors import ConflictError
from roadlake.herd.versions import (
    BASE_MAP,
    Content,
    Partition,
    Registrar,
    Version,
    files_of,
    newest,
)
from roadlake.lake.files import Lake
from roadlake.maps.segments import SEGMENTS
from roadlake.roads.base_maps import Maps
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.segment_files import keep_segments, segment_files

# Catalogs hold this text, and another one raises the format's version.
_FORMAT = "[" + ", ".join(f"('{field.name}', '{field.type}')" for field in SEGMENTS) + "]"


def register_map(lake: Lake, maps: Maps, result_set: ResultSet, run_id: str | None) -> Version:
    """Each profile's segments are a partition of their own."""
    partition = Partition(BASE_MAP, result_set.graph_name)
    with lake.catalog.read() as tx:
        known = newest(tx, partition)
        if known and {file.state for file in files_of(tx, known)} == {"live"}:
            return known
    keep_segments(lake, maps, result_set)
    with lake.catalog.write() as tx:
        if not (file_ids := [file.id for file in segment_files(tx, result_set)]):
            raise ConflictError("The map was removed meanwhile.")
        content = Content(result_set.map_id, "PARQUET", file_ids, [_FORMAT])
        registrar = Registrar(tx, lake.catalog.now_ms(), run_id, at_once=True)
        return registrar.register(partition, content)
