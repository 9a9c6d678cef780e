"""Check every file against the catalog, and account for every offset."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.committing import spans_of
from roadlake.archive.formats import read_checked
from roadlake.archive.landing import reader_of, resume_layer
from roadlake.archive.layer import Layer
from roadlake.archive.missed import Gaps
from roadlake.archive.offset_sets import OffsetSet
from roadlake.archive.progress import stored_progress
from roadlake.archive.repeats import stored_repeats
from roadlake.archive.schema import incidents, index_entries, positions
from roadlake.base.failures import FILE_ERRORS
from roadlake.errors import DamagedFileError, ServiceError, SettingsError
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, is_live
from roadlake.streams.kafka import Kafka
from roadlake.streams.progress import STREAMED
from roadlake.streams.topic import TopicChangedError

log = logging.getLogger(__name__)

_POSITION = ["_source", "_partition", "_offset"]
_REPAIR = "`roadlake verify --repair`"

#: A layer, a source and one of its partitions.
Partition = tuple[str, str, int]
#: Takes a layer, the source that it reads, a partition, and records of it that were missed.
Restore = Callable[[Layer, str, int, pa.Table], None]


@dataclass
class Verdict:
    files: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)
    #: Offsets that are accounted for as lost before they could be read.
    losses: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def verify(
    lake: Lake, streams: Sequence[tuple[Layer, Kafka]] = (), restore: Restore | None = None
) -> Verdict:
    """`streams` are the layers to compare with their topics. Only `restore` changes anything."""
    verdict = Verdict()
    held, read, is_damaged = _check_files(lake, verdict)
    for name in sorted({layer for layer, _, _ in held}):
        if count := sum(int(rows.sum()) for _, rows in stored_repeats(lake, name)):
            verdict.problems.append(
                f"{name}: {count:,} records are stored again under a later generation of the "
                f"topic. {_REPAIR} removes the copies."
            )
    for layer, kafka in streams:
        # The records of a damaged file would seem to be missed, and be stored a second time.
        if layer.name not in is_damaged:
            try:
                _check_topic(layer, kafka, read, held, verdict, restore)
            except (ServiceError, SettingsError) as error:
                # A backup can be checked far from its broker, but a repair has failed.
                told = verdict.problems if restore else verdict.unchecked
                told.append(f"{layer.name} was not compared with its topic. {error}")
    return verdict


def _check_files(
    lake: Lake, verdict: Verdict
) -> tuple[dict[Partition, OffsetSet], dict[Partition, sa.Row], set[str]]:
    """Returns the offsets in the files, the positions of that moment, and who has damaged files."""
    with lake.catalog.read() as tx:
        listed = tx.execute(files.select().where(is_live).order_by(files.c.path)).all()
        read = {(p.layer, p.source, p.partition): p for p in tx.execute(positions.select())}
        lost = tx.execute(incidents.select().where(incidents.c.lost_offsets > 0))
        verdict.losses += [f"{incident.layer}: {incident.message}" for incident in lost]
        is_indexed = sa.exists().where(index_entries.c.file_id == files.c.id)
        hidden = sa.select(files.c.path).where(is_live, files.c.kind == "records", ~is_indexed)
        verdict.problems += [f"{path} is missing from the index." for path in tx.scalars(hidden)]
    held: dict[Partition, OffsetSet] = defaultdict(OffsetSet)
    found: Counter[Partition] = Counter()
    repeated: Counter[Partition] = Counter()
    is_damaged = set()
    for number, file in enumerate(listed, 1):
        if number % 100 == 0:
            log.info("Checked %d of %d files", number, len(listed))
        try:
            table = _checked_positions(lake, file)
        except FILE_ERRORS as error:
            verdict.problems.append(f"{str(error).splitlines()[0]} Restore it from a backup.")
            is_damaged.add(file.owner)
            continue
        if table is None:
            continue
        lists = table.group_by(_POSITION[:2], use_threads=False).aggregate([("_offset", "list")])
        for source, partition, offsets in zip(*lists.columns, strict=True):
            place = (file.owner, source.as_py(), partition.as_py())
            values = offsets.values.to_numpy()
            found[place] += len(values)
            repeated[place] += held[place].add(values)
            if place not in read or values.max() >= read[place].next_offset:
                verdict.problems.append(f"{file.path} holds offsets that are yet to be read.")

    for place, position in read.items():
        where = f"{place[0]}, {place[1]}, partition {place[2]}"
        if repeated[place]:
            verdict.problems.append(f"{where}: {repeated[place]:,} records are stored twice.")
        if found[place] != (expected := position.records - position.removed):
            verdict.problems.append(f"{where}: found {found[place]:,} of {expected:,} records.")
            is_damaged.add(place[0])
    verdict.files, verdict.records = len(listed), found.total()
    return held, read, is_damaged


def _checked_positions(lake: Lake, file: sa.Row) -> pa.Table | None:
    if file.kind not in ("records", "quarantine"):
        lake.read_checked(file)
        return None
    address, table = lake.storage.uri(file.path), read_checked(lake, file, _POSITION)
    if spans_of(table) != [tuple(span) for span in file.spans] or len(table) != file.rows:
        raise DamagedFileError(address, "it holds other records than the catalog says")
    return table


def _check_topic(
    layer: Layer,
    kafka: Kafka,
    read: dict[Partition, sa.Row],
    held: dict[Partition, OffsetSet],
    verdict: Verdict,
    restore: Restore | None,
) -> None:
    if (stored := stored_progress(layer)) is None:
        return
    with layer.lake.catalog.read() as tx:
        layer.check_writable(tx)
    source = stored.source.source
    streamed = [p for p in read.values() if p.layer == layer.name and p.source.startswith(STREAMED)]
    # A record that was left out as a repeat may have been removed from its first source since.
    removed_before = sum(p.removed for p in streamed if p.source != source)
    with reader_of(layer, kafka) as reader:
        progress, topic = resume_layer(layer, reader)
        if progress.source.source != source:
            raise TopicChangedError(reader.topic, "the next landing begins a new generation")
        for at in (p for p in streamed if p.source == source):
            if at.records == at.next_offset - max(at.first_offset, 0):
                continue  # Every offset gave a record.
            passed = range(max(at.first_offset, topic.lows[at.partition]), at.next_offset)
            ours = held[layer.name, source, at.partition]
            gaps = Gaps(layer, source, at.partition, passed, ours, at.removed + removed_before)
            missed, is_sure = gaps.count(reader, topic)
            found = f"{layer.name}, partition {at.partition}: {missed:,} records of the topic"
            if missed and not is_sure:
                verdict.unchecked.append(
                    f"{found} are not in the archive. They may have been erased or have expired "
                    "under other settings, so a repair leaves them out."
                )
            elif missed and restore:
                for records in gaps.missed(reader, topic):
                    restore(layer, source, at.partition, records)
                    verdict.records += len(records)
            elif missed:
                verdict.problems.append(
                    f"{found} were passed over. {_REPAIR} archives them, while Kafka keeps them."
                )
