"""Records that a layer has from two sources: two generations of a topic, or a topic and its mirror.

Offsets mean nothing across sources. A record is the same when its Kafka timestamp, key and value
are, which a mirror keeps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.contents import MIXED
from roadlake.archive.erased import Erased
from roadlake.archive.formats import read_checked
from roadlake.archive.index import Group
from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed
from roadlake.archive.schema import index_entries, positions
from roadlake.base.clock import DAY_MS
from roadlake.base.failures import FILE_ERRORS
from roadlake.lake.catalog.database import in_chunks
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, live_files
from roadlake.streams.progress import STREAMED

_COLUMNS = ["_source", "_partition", "_offset", "_received", "_key", "_value"]
_BYTES_AT_ONCE = 128 << 20


def without_repeats(layer: Layer, source: str, placed: Placed) -> Placed:
    """Leave out the records that the layer holds from its other sources."""
    others = [name for name in _sources(layer.lake, layer.name) if name != source]
    tables = [*(group.table for group in placed.groups), placed.quarantine]
    if not others or not any(map(len, tables)):
        return placed
    with layer.lake.catalog.read() as tx:
        erased = Erased.stored(tx)
    records = pa.concat_tables(
        _as_stored(layer, erased, table, is_raw=table is placed.quarantine) for table in tables
    )
    is_repeat = np.zeros(len(records), bool)
    earlier = [file for file in _neighbours(layer, placed, records) if _has_any(file, others)]
    for portion in _sound_portions(layer.lake, earlier):
        is_repeat |= _among(records, _from(pa.concat_tables(t for _, t in portion), others))
    if not is_repeat.any():
        return placed
    masks = np.split(~is_repeat, np.cumsum([len(table) for table in tables[:-1]], dtype=int))
    *grouped, quarantine = (table.filter(mask) for table, mask in zip(tables, masks, strict=True))
    pairs = zip(placed.groups, grouped, strict=True)
    return Placed([Group(group.keys, table) for group, table in pairs if len(table)], quarantine)


def stored_repeats(lake: Lake, layer: str) -> Iterator[tuple[sa.Row, np.ndarray]]:
    """Each file with records that an earlier source has too, and which of its rows they are."""
    sources = _sources(lake, layer)
    if len(sources) < 2:
        return
    alike = defaultdict(list)  # Equal records have equal index keys.
    ours = sa.select(index_entries.c.window_start).filter_by(layer=layer)
    mixed_windows = ours.where(index_entries.c.first_row.is_not(None))
    in_those = ours.where(index_entries.c.window_start.in_(mixed_windows))
    is_near_mixed = files.c.id.in_(in_those.with_only_columns(index_entries.c.file_id))
    listed = live_files(layer, "records", "quarantine").add_columns(is_near_mixed.label("near"))
    for file in lake.catalog.rows(listed):
        alike[MIXED if file.near else file.key_set].append(file)
    for same_keys in alike.values():
        present = [name for name in sources if any(_has_any(file, [name]) for file in same_keys)]
        later = [file for file in same_keys if _has_any(file, present[1:])]
        for portion in _sound_portions(lake, later):
            records = pa.concat_tables(table for _, table in portion)
            ranks = _ranks(records, present)
            is_repeat = np.zeros(len(records), bool)
            earlier = [file for file in same_keys if _has_any(file, present[: ranks.max()])]
            for tables in _sound_portions(lake, earlier):
                held = pa.concat_tables(table for _, table in tables)
                for rank in np.unique(ranks[ranks > 0]):
                    is_repeat |= (ranks == rank) & _among(records, _from(held, present[:rank]))
            masks = np.split(is_repeat, np.cumsum([len(table) for _, table in portion[:-1]]))
            yield from (
                (f, mask) for (f, _), mask in zip(portion, masks, strict=True) if mask.any()
            )


def _as_stored(layer: Layer, erased: Erased, table: pa.Table, is_raw: bool) -> pa.Table:
    """A record that has lost an erased vehicle is held with other bytes than were sent."""
    records, finding = table.select(_COLUMNS), erased.in_records(layer, table, is_raw)
    return erased.remains(layer, table, finding).put_into(records) if finding.rows else records


def _sources(lake: Lake, layer: str) -> list[str]:
    """In the order in which they were read."""
    streamed = sa.select(positions.c.source).where(
        positions.c.layer == layer, positions.c.source.startswith(STREAMED)
    )
    order = sa.func.max(positions.c.moved_at), sa.func.length(positions.c.source), "source"
    return lake.catalog.values(streamed.group_by(positions.c.source).order_by(*order))


def _neighbours(layer: Layer, placed: Placed, records: pa.Table) -> list[sa.Row]:
    """The files in which these records would be, had they been archived before."""
    windows = sorted({layer.index.entry(g.keys[0])["window_start"] for g in placed.groups})
    # No record is archived before it is sent. A day allows for a sender's wrong clock.
    sent_ms = pc.min(records["_received"].cast(pa.int64()).fill_null(0)).as_py()
    since = files.c.archived_at >= min(sent_ms, layer.lake.catalog.now_ms()) - DAY_MS
    found: list[sa.Row] = []
    with layer.lake.catalog.read() as tx:
        if len(placed.quarantine):
            found += tx.execute(layer.live_files("quarantine").where(since))
        for chunk in in_chunks(windows):
            indexed = sa.select(index_entries.c.file_id).filter_by(layer=layer.name)
            indexed = indexed.where(index_entries.c.window_start.in_(chunk))
            found += tx.execute(files.select().where(files.c.id.in_(indexed)))
    return found


def _sound_portions(lake: Lake, found: Sequence[sa.Row]) -> Iterator[list[tuple[sa.Row, pa.Table]]]:
    """A damaged file counts as no copy of its records. `verify` names it."""
    portion, size = [], 0
    for file in found:
        with suppress(*FILE_ERRORS):
            table = read_checked(lake, file, _COLUMNS).select(_COLUMNS)
            portion.append((file, table))
            size += table.nbytes
        if size > _BYTES_AT_ONCE:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion


def _has_any(file: sa.Row, sources: list[str]) -> bool:
    return any(source in sources for source, *_ in file.spans)


def _from(records: pa.Table, sources: list[str]) -> pa.Table:
    return records.filter(pc.field("_source").isin(sources))


def _ranks(records: pa.Table, sources: list[str]) -> np.ndarray:
    """Imported records get -1."""
    return np.asarray(pc.index_in(records["_source"], pa.array(sources)).fill_null(-1))


def _among(records: pa.Table, held: pa.Table) -> np.ndarray:
    # Few records share a millisecond, which saves comparing the bytes of most.
    rows = np.flatnonzero(pc.is_in(records["_received"], held["_received"].combine_chunks()))
    found = np.zeros(len(records), bool)
    if len(rows):
        found[rows] = pc.is_in(_contents(records.take(rows)), _contents(held).combine_chunks())
    return found


def _contents(records: pa.Table) -> pa.ChunkedArray:
    def text(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return column.cast(pa.large_string()).cast(pa.large_binary())

    def join(*parts: pa.ChunkedArray) -> pa.ChunkedArray:
        gap = pa.scalar(b" ", pa.large_binary())
        return pc.binary_join_element_wise(*parts, gap, null_handling="replace")

    # Without a timestamp, equal bytes say too little, so the place must be equal too.
    place = join(text(records["_partition"]), text(records["_offset"]))
    time = pc.coalesce(text(records["_received"].cast(pa.int64())), place)
    key, value = (records[name].cast(pa.large_binary()) for name in ("_key", "_value"))
    return join(time, text(pc.binary_length(key)), key, value)
