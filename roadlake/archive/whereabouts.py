"""Where a layer's records are, more finely than its index says.

The catalog gives the exact count of each tile of the index. A sample of a tile's files, whose size
does not depend on the length of history, then shares that count out among finer tiles.
"""

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from roadlake.archive.cells import last_change
from roadlake.archive.erasure_progress import erasure_state
from roadlake.archive.formats import read_table
from roadlake.archive.index import tiling_of
from roadlake.archive.layer import Layer
from roadlake.archive.reading import find_files, totals_by_tile
from roadlake.archive.schema import index_entries
from roadlake.archive.totals import totals
from roadlake.base.failures import FILE_ERRORS
from roadlake.base.paced import paced
from roadlake.base.parallel import in_parallel
from roadlake.base.tiles import Tiling
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import RAW

_MOST_TILES = 5000
_FINEST_LEVEL = 16  # About 500 m.
_MOST_REFINED = 32
_SAMPLE_FILES, _SAMPLE_BYTES = 64, 512 << 20
_SHARE_OUT_OF_BOUNDS = 0.005


class Whereabouts(NamedTuple):
    #: `records`, `files`, `bytes`, and the starts of the `first` and the `last` window.
    total: dict[str, int | None]
    #: Each has its `tile`, `bounds` and `records`. Those of the index have all that `total` has.
    tiles: list[dict[str, Any]]
    #: Whether some tiles' records are reckoned from a sample.
    is_estimate: bool

    @property
    def bounds(self) -> list[float] | None:
        """Around nearly all records, so that a stray one does not make the rest tiny."""
        if not self.tiles:
            return None
        edges, records = (np.array([t[name] for t in self.tiles]) for name in ("bounds", "records"))
        shares = [_SHARE_OUT_OF_BOUNDS] * 2 + [1 - _SHARE_OUT_OF_BOUNDS] * 2
        return [
            float(np.quantile(edge, share, weights=records, method="inverted_cdf"))
            for edge, share in zip(edges.T, shares, strict=True)
        ]


def kept_whereabouts(layer: Layer) -> tuple[Whereabouts, bool]:
    """For those who ask often. With it comes whether it lacks the newest changes."""
    with layer.lake.catalog.read() as tx:
        key = Whereabouts, layer.lake.catalog, layer.name, erasure_state(tx)
        cells_changed = last_change(tx, layer.name)
    # Records in mixed files are in no cell yet.
    return paced(key, (cells_changed, totals(layer)), lambda: whereabouts(layer))


def whereabouts(layer: Layer) -> Whereabouts:
    total, attribute = _total(layer), layer.index.tile
    indexed = tiling_of(attribute) if attribute else Tiling("xyz", 0)
    # With no tile in the index, all records count as those of the one tile of level 0.
    coarse: dict[int, Any] = totals_by_tile(layer, _MOST_TILES) if attribute else {1: total}
    finest, fine = Tiling(indexed.scheme, _FINEST_LEVEL), Counter[int]()
    is_estimate, everything = False, sum(each["records"] for each in coarse.values())
    were_too_many = min(coarse, default=0) < 4**indexed.level
    if everything and indexed.level < finest.level and not were_too_many:
        for tile in sorted(coarse, key=lambda tile: -coarse[tile]["records"])[:_MOST_REFINED]:
            records, found = coarse[tile]["records"], _files_of(layer, tile)
            sample = _sample(found, records / everything)
            with suppress(*FILE_ERRORS):  # The tile then stays whole, and `verify` names the file.
                if shares := _shares(layer, sample, finest, tile, indexed.level):
                    fine.update({part: share * records for part, share in shares.items()})
                    is_estimate |= len(sample) < len(found)
                    del coarse[tile]
    tiles = {tile: {"records": max(1, round(n))} for tile, n in _fewer(fine).items()}
    described = [
        {"tile": str(indexed.label(tile)), "bounds": indexed.bounds(tile)} | sums
        for tile, sums in ((coarse if attribute else {}) | tiles).items()
    ]
    return Whereabouts(total, described, is_estimate)


def _total(layer: Layer) -> dict[str, int | None]:
    sums = sa.func.sum(files.c.rows), sa.func.count(files.c.id), sa.func.sum(files.c.size)
    starts = sa.select(start := index_entries.c.window_start).filter_by(layer=layer.name).limit(1)
    with layer.lake.catalog.read() as tx:
        row = tx.execute(layer.live_files("records").with_only_columns(*sums)).one()
        ends = {"first": tx.scalar(starts.order_by(start))}
        ends["last"] = tx.scalar(starts.order_by(start.desc()))
    return {k: int(n or 0) for k, n in zip(("records", "files", "bytes"), row, strict=True)} | ends


def _files_of(layer: Layer, tile: int) -> list[sa.Row]:
    if layer.index.tile is None:
        return find_files(layer, sa.true())
    in_cell = index_entries.c.cell_tile == layer.index.cell_tile(tile)
    return find_files(layer, in_cell & (index_entries.c.tile == tile))


def _sample(found: list[sa.Row], share: float) -> list[tuple[sa.Row, float]]:
    """Some files, evenly spread by size, and for how many such files each stands."""
    sizes = np.array([max(file.memory_bytes, 1) for file in found])
    if len(found) <= max(1, share * _SAMPLE_FILES) and sizes.sum() <= share * _SAMPLE_BYTES:
        return [(file, 1) for file in found]
    count = max(1, int(share * min(_SAMPLE_FILES, _SAMPLE_BYTES / sizes.max(initial=1))))
    step = sizes.sum() / count
    hits = Counter(np.searchsorted(sizes.cumsum(), (np.arange(count) + 0.5) * step).tolist())
    return [(found[n], times * step / sizes[n]) for n, times in hits.items()]


def _shares(
    layer: Layer, sample: list[tuple[sa.Row, float]], finest: Tiling, tile: int, level: int
) -> dict[int, float]:
    """Of the records of a tile of that level, the share that touches each of its finest parts."""

    def is_read(name: str) -> bool:
        return (
            name in ("lon", "lat") if layer.settings.holds_single_fixes else name not in RAW.names
        )

    def count(file: sa.Row) -> tuple[np.ndarray, np.ndarray, int]:
        table = read_table(layer.lake, file.path, is_read)
        places = layer.codec.positions(table)
        parts = finest.ids(places.lon, places.lat)
        is_ours = finest.parents(parts, level) == tile
        rows = places.rows[is_ours].astype(np.int64)
        # A record counts once in each part. Their ids have 33 bits.
        pairs = np.sort(rows << 33 | parts[is_ours])
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        parts, counts = np.unique(pairs % (1 << 33), return_counts=True)
        records = np.count_nonzero(np.diff(rows, prepend=-1)) if layer.index.tile else len(table)
        return parts, counts, int(records)

    found, records = Counter[int](), 0.0
    counted = in_parallel(count, [file for file, _ in sample], lambda file: file.memory_bytes)
    for (parts, counts, rows), (_, weight) in zip(counted, sample, strict=True):
        found.update(dict(zip(parts.tolist(), (weight * counts).tolist(), strict=True)))
        records += weight * rows
    return {part: amount / records for part, amount in found.items()}


def _fewer(tiles: Counter[int]) -> Counter[int]:
    while len(tiles) > _MOST_TILES:
        children, tiles = tiles, Counter()
        for tile, records in children.items():
            tiles[tile >> 2] += records
    return tiles
