"""What a layer has read, and where those records are now, according to the catalog."""

from dataclasses import dataclass

import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.archive.schema import incidents, positions
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live


@dataclass(frozen=True)
class Totals:
    read: int
    rows: int
    quarantined: int
    #: Expired, or taken back by `import --undo`.
    removed: int
    #: Newest first, with `at`, `lost_offsets` and `message`.
    incidents: list[sa.Row]

    @property
    def unaccounted(self) -> int:
        return self.read - self.rows - self.quarantined - self.removed


def totals(layer: Layer) -> Totals:
    with layer.lake.catalog.read() as tx:

        def total(column: sa.Column, *conditions: sa.ColumnElement[bool]) -> int:
            return int(tx.scalar(sa.select(sa.func.sum(column)).where(*conditions)) or 0)

        ours, read_by_us = files.c.owner == layer.name, positions.c.layer == layer.name
        noticed = incidents.select().filter_by(layer=layer.name).order_by(incidents.c.at.desc())
        return Totals(
            read=total(positions.c.records, read_by_us),
            rows=total(files.c.rows, ours, files.c.kind == "records", is_live),
            quarantined=total(files.c.rows, ours, files.c.kind == "quarantine", is_live),
            removed=total(positions.c.removed, read_by_us),
            incidents=list(tx.execute(noticed)),
        )
