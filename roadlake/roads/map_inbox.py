"""The watched folder or bucket prefix, whose new files become base maps."""

from dataclasses import dataclass
from pathlib import Path

from roadlake.lake.catalog.database import Catalog, get_fact, set_fact
from roadlake.lake.storage.base import Watchable

_ENDINGS = (".osm.pbf", ".osm", ".osm.gz", ".osm.bz2", ".gpkg", ".geojson", ".fgb", ".zip")


@dataclass(frozen=True)
class Arrival:
    address: str
    #: Differs when the file is replaced.
    stamp: str


@dataclass(frozen=True)
class Inbox:
    catalog: Catalog
    folder: Watchable

    def arrivals(self) -> list[Arrival]:
        """In the order of their names."""
        return [file for file, problem in self._files().items() if problem is None]

    def refused(self) -> dict[str, str]:
        """Why each file that is still there, and unchanged, is no map. By its address."""
        return {file.address: problem for file, problem in self._files().items() if problem}

    def mark_seen(self, arrival: Arrival, problem: str | None = None) -> None:
        with self.catalog.write() as tx:
            set_fact(tx, f"map_file {arrival.address}", f"{arrival.stamp}\n{problem or ''}")

    def _files(self) -> dict[Arrival, str | None]:
        """Each with its problem: empty if it has none, and None if it has not been seen."""
        found = [
            Arrival(self.folder.uri(name), stamp)
            for name, stamp in sorted(self.folder.stamps(""))
            if name.lower().endswith(_ENDINGS) and not Path(name).name.startswith(".")
        ]
        with self.catalog.read() as tx:
            return {a: _problem(a, get_fact(tx, f"map_file {a.address}") or "") for a in found}


def _problem(file: Arrival, fact: str) -> str | None:
    stamp, _, problem = fact.partition("\n")
    # Version 0.1.0 knew a file in a bucket by its size alone.
    return problem if stamp in (file.stamp, file.stamp.split()[0]) else None
