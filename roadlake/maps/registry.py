"""A project's base maps: immutable files, named by their content."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import sqlalchemy as sa

from roadlake.catalog.lake import new_slot
from roadlake.catalog.result_sets import ResultSets
from roadlake.catalog.schema import files, maps, result_sets
from roadlake.catalog.snapshots import take_snapshot
from roadlake.errors import ConflictError
from roadlake.maps.graph import RoadGraph, graph_id, read_graph, write_graph
from roadlake.storage.local import LocalStorage

if TYPE_CHECKING:
    import shapely

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaseMap:
    id: str
    name: str
    segments: int
    added_at: int
    active: bool


class Maps:
    def __init__(self, sets: ResultSets, cache: Path) -> None:
        self._lake, self._sets, self._cache = sets.lake, sets, LocalStorage(cache)
        self._graphs: dict[str, RoadGraph] = {}

    def all(self) -> list[BaseMap]:
        """Oldest first."""
        active = sa.select(result_sets.c.map_id).where(result_sets.c.active)
        listed = sa.select(*maps.c["id", "name", "segments", "added_at"], maps.c.id.in_(active))
        with self._lake.catalog.read() as tx:
            return [BaseMap(*row) for row in tx.execute(listed.order_by(maps.c.added_at))]

    def active(self) -> BaseMap | None:
        return next((base_map for base_map in self.all() if base_map.active), None)

    def require_active(self) -> BaseMap:
        map_id = self._sets.require_active().map_id
        return next(base_map for base_map in self.all() if base_map.id == map_id)

    def add(self, path: Path, area: "shapely.Geometry | None" = None) -> BaseMap:
        """The first map is active. Adding the same roads again changes nothing."""
        from roadlake.maps.osm import read_osm  # Slow to import, and only needed here.

        graph = read_osm(path, area)
        map_id = graph_id(graph)
        if map_id not in [base_map.id for base_map in self.all()]:
            self._store(graph, map_id, path.name)
            take_snapshot(self._lake)  # The journal covers records only.
        return next(base_map for base_map in self.all() if base_map.id == map_id)

    def graph(self, map_id: str) -> RoadGraph:
        if map_id not in self._graphs:
            self._graphs[map_id] = read_graph(self._local_file(map_id))
        return self._graphs[map_id]

    def _store(self, graph: RoadGraph, map_id: str, name: str) -> None:
        slot = new_slot("map", map_id, f"maps/{map_id}", "arrow")
        with self._lake.staging([slot]), tempfile.TemporaryDirectory() as folder:
            write_graph(graph, draft := Path(folder, "graph"))
            with pa.memory_map(str(draft)) as content:
                file = self._lake.write(slot, content.read_buffer(), graph.segment_count)
            with self._lake.catalog.write() as tx:
                known = tx.scalars(sa.select(maps.c.id)).all()
                if map_id in known:
                    raise ConflictError("The same map was added by another process meanwhile.")
                self._lake.publish(tx, file)
                described = {"id": map_id, "name": name, "segments": graph.segment_count}
                now = self._lake.catalog.now_ms()
                tx.execute(maps.insert(), described | {"file_id": file.id, "added_at": now})
                if not known:
                    self._sets.begin(tx, map_id)

    def _local_file(self, map_id: str) -> str:
        """Memory mapping needs a file on this machine."""
        stored = sa.select(files.c.path).join(maps, maps.c.file_id == files.c.id)
        with self._lake.catalog.read() as tx:
            path = tx.execute(stored.where(maps.c.id == map_id)).scalar_one()
        if isinstance(self._lake.storage, LocalStorage):
            return self._lake.storage.uri(path)
        if not Path(self._cache.uri(path)).exists():
            log.info("Fetching the map %s", map_id)
            self._cache.write(path, self._lake.read(path))
        return self._cache.uri(path)
