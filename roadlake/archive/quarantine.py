"""Read the records that could not be decoded or placed."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import RAW

_REASONS_KEPT, _OTHER = 20, "other reasons"


def quarantined(layer: Layer) -> Iterator[pa.Table]:
    """Columns: layer, reason, source, partition, offset, received, key, value and headers."""
    oldest_first = layer.live_files("quarantine").order_by(files.c.archived_at)
    for file in layer.lake.catalog.rows(oldest_first):
        table = read_table(layer.lake, file.path, ["reason", *RAW.names])
        named = {name.lstrip("_"): table[name] for name in ["reason", *RAW.names]}
        yield pa.table({"layer": pa.repeat(layer.name, len(table)), **named})


def commonest_reasons(quarantine: pa.Table) -> dict[str, int]:
    return dict(Counter(quarantine["reason"].to_pylist()).most_common(_REASONS_KEPT))


def reasons_since(layer: Layer, since_ms: int) -> Counter[str]:
    """How many of the records that came since then are in the quarantine, by reason."""
    recent = layer.live_files("quarantine").where(files.c.archived_at >= since_ms)
    counts: Counter[str] = Counter()
    recent = recent.with_only_columns(files.c.rows, files.c.reasons)
    for rows, reasons in layer.lake.catalog.rows(recent):
        counts += Counter(reasons) + Counter({_OTHER: rows - Counter(reasons).total()})
    return counts
