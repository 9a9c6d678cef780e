"""Read the records that could not be decoded or placed."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.base.clock import ALWAYS
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import RAW

_REASONS_KEPT, _OTHER = 20, "other reasons"


def quarantined(layer: Layer, with_bytes: bool = True) -> Iterator[pa.Table]:
    """Columns: layer, reason, source, partition, offset, received, key, value and headers."""
    columns = ["reason", *(RAW.names if with_bytes else ["_source", "_partition", "_offset"])]
    oldest_first = layer.live_files("quarantine").order_by(files.c.archived_at)
    for path in layer.lake.catalog.values(oldest_first.with_only_columns(files.c.path)):
        table = read_table(layer.lake, path, columns)
        named = {name.lstrip("_"): table[name] for name in columns}
        yield pa.table({"layer": pa.repeat(layer.name, len(table)), **named})


def commonest_reasons(quarantine: pa.Table) -> dict[str, int]:
    return dict(Counter(quarantine["reason"].to_pylist()).most_common(_REASONS_KEPT))


def reasons_since(layer: Layer, since_ms: int) -> Counter[str]:
    """How many of the records that came since then are in the quarantine, by reason."""
    recent = layer.live_files("quarantine").where(files.c.archived_at >= since_ms)
    counts: Counter[str] = Counter()
    recent = recent.with_only_columns(files.c.rows, files.c.reasons)
    for rows, reasons in layer.lake.catalog.rows(recent):
        counts.update(reasons or {})
        counts[_OTHER] += rows - sum((reasons or {}).values())
    return +counts


def summary(layer: Layer) -> dict[str, int]:
    """The whole quarantine by its commonest reasons."""
    counts = reasons_since(layer, ALWAYS.start)
    listed = layer.live_files("quarantine").with_only_columns(files.c.path, files.c.reasons)
    for path, reasons in layer.lake.catalog.rows(listed):
        if reasons is None:  # The first release counted none.
            counts.update(found := commonest_reasons(read_table(layer.lake, path, ["reason"])))
            counts[_OTHER] -= sum(found.values())
    named = [(why, n) for why, n in counts.most_common() if why != _OTHER][:_REASONS_KEPT]
    rest = counts.total() - sum(count for _, count in named)
    return dict(named) | ({_OTHER: rest} if rest else {})
