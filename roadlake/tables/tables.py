"""Which tables a project has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roadlake.archive.layer import Layer
from roadlake.archive.rows import Rows
from roadlake.errors import NotFoundError, SettingsError
from roadlake.lake.files import Lake
from roadlake.roads.base_maps import Maps
from roadlake.roads.lineups import profiles_with_results
from roadlake.settings.base import suggestion
from roadlake.settings.choices import VehicleProfile
from roadlake.tables.iceberg import Document
from roadlake.tables.layer_source import LayerSource
from roadlake.tables.listing import address_of, folder_of
from roadlake.tables.published import published_tables
from roadlake.tables.publisher import Publisher
from roadlake.tables.result_sources import result_sources
from roadlake.tables.source import TableSource
from roadlake.tables.versions import metadata_path


@dataclass(frozen=True)
class Tables:
    lake: Lake
    layers: Sequence[Layer]
    maps_of: Callable[[VehicleProfile], Maps]
    is_matching: bool

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.lake, self.sources())

    def sources(self) -> list[TableSource]:
        """A layer whose name is taken, in any letter case, has `_layer` added to it."""
        has_results = self.is_matching or profiles_with_results(self.lake)
        results = result_sources(self.lake, self.maps_of) if has_results else []
        taken, found = {source.name for source in results}, []
        for layer in sorted(self.layers, key=lambda layer: layer.name):
            name = layer.name
            while name.casefold() in taken:
                name += "_layer"
            taken.add(name.casefold())
            found.append(LayerSource(name, layer))
        return [*found, *results]

    def sql(self, query: str, parameters: Any = None) -> Rows:
        from roadlake.tables.sql import answer  # Slow to import.

        return answer(self.lake, self.sources(), query, parameters)

    def follow_at_once(self, or_withdraw: bool = False) -> None:
        """After a change that should not wait for the next run. The first time is left to that."""
        if published_tables(self.lake):
            self.publisher.publish(or_withdraw)

    def published(self) -> list[str]:
        rows = published_tables(self.lake).values()
        return [row.name for row in rows if self._is_here(row.name, row.document)]

    def problems(self) -> dict[str, str]:
        """Why tables were not published, by their names."""
        return {
            name: row.problem for name, row in published_tables(self.lake).items() if row.problem
        }

    def load(self, name: str) -> tuple[str, Document]:
        """The address of a table's newest metadata, and what that holds."""
        row = published_tables(self.lake).get(name)
        if row and self._is_here(name, row.document):
            return address_of(self.lake, metadata_path(name, row.version)), row.document
        if name not in (names := [source.name for source in self.sources()]):
            raise NotFoundError(f"The project has no table {name!r}; {suggestion(name, names)}")
        unpublished = f"The table {name} is not published yet. `roadlake run` does that."
        raise SettingsError((row and row.problem) or unpublished)

    def _is_here(self, name: str, document: Document | None) -> bool:
        """That of a copied or moved storage names the files of the old place."""
        return bool(document and document["location"] == address_of(self.lake, folder_of(name)))
