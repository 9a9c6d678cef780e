"""What a layer has read, and where those records are now, according to the catalog."""

from dataclasses import dataclass

import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.archive.schema import incidents, positions
from roadlake.lake.catalog.schema import files


@dataclass(frozen=True)
class Totals:
    read: int
    quarantined: int
    #: Expired, or taken back by `import --undo`.
    removed: int

    @property
    def rows(self) -> int:
        """Every commit keeps this balance, so no file needs to be counted."""
        return self.read - self.quarantined - self.removed


def totals(layer: Layer) -> Totals:
    with layer.lake.catalog.read() as tx:
        return _totals(tx, layer)


def unaccounted(layer: Layer) -> int:
    """By how many records the files miss that balance."""
    with layer.lake.catalog.read() as tx:
        return _totals(tx, layer).rows - _rows(tx, layer, "records")


def incidents_of(layer: Layer) -> list[sa.Row]:
    """Newest first, with `at`, `lost_offsets` and `message`."""
    noticed = incidents.select().filter_by(layer=layer.name).order_by(incidents.c.at.desc())
    return layer.lake.catalog.rows(noticed)


def _totals(tx: sa.Connection, layer: Layer) -> Totals:
    sums = sa.select(sa.func.sum(positions.c.records), sa.func.sum(positions.c.removed))
    read, removed = tx.execute(sums.where(positions.c.layer == layer.name)).one()
    return Totals(int(read or 0), _rows(tx, layer, "quarantine"), int(removed or 0))


def _rows(tx: sa.Connection, layer: Layer, kind: str) -> int:
    return int(tx.scalar(layer.live_files(kind).with_only_columns(sa.func.sum(files.c.rows))) or 0)
