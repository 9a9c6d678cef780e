"""Split fixes by vehicle: among several runs, and into as many parts as fit in memory."""

import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import IO

import numpy as np
import pyarrow as pa

from roadlake.base.fixes import FIXES
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import ServiceError


def parts_of(shard: Shard, count: int) -> list[Shard]:
    """Together they hold the vehicles of the shard."""
    return [Shard(shard.number + shard.total * n, shard.total * count) for n in range(count)]


def of_vehicles_in(shard: Shard, table: pa.Table) -> pa.Table:
    return table if shard == WHOLE else table.filter(_places(table, shard.total) == shard.number)


@contextmanager
def split_fixes(
    read: Callable[[], Iterable[pa.Table]], shards: list[Shard]
) -> Iterator[Callable[[Shard], pa.Table]]:
    """Gives each shard's fixes. They are read once, when needed, and wait in nameless files."""
    with ExitStack() as stack:

        @cache
        def set_aside() -> Mapping[Shard, IO[bytes]]:
            opened = {shard: stack.enter_context(tempfile.TemporaryFile()) for shard in shards}
            writers = {s: pa.ipc.new_stream(file, FIXES) for s, file in opened.items()}
            for table in read():
                places = _places(table, shards[0].total)
                order = np.argsort(places, kind="stable")
                table, places = table.take(order), places[order]
                for shard, writer in writers.items():
                    first, end = np.searchsorted(places, [shard.number, shard.number + 1])
                    writer.write_table(table[first:end])
            for writer in writers.values():
                writer.close()
            return opened

        def fixes_of(shard: Shard) -> pa.Table:
            if len(shards) == 1:
                ours = (of_vehicles_in(shard, table) for table in read())
                return pa.concat_tables([FIXES.empty_table(), *ours])
            try:
                (file := set_aside()[shard]).seek(0)
                return pa.ipc.open_stream(file).read_all()
            except OSError as error:
                raise ServiceError(
                    f"Cannot split a large window in {tempfile.gettempdir()}: {error.strerror}.\n"
                    "Nothing is lost. Make room there, or name another folder in TMPDIR."
                ) from None

        yield fixes_of


def _places(table: pa.Table, total: int) -> np.ndarray:
    """The hash must be the same on every machine and in every release."""
    encoded = table["vehicle_id"].dictionary_encode().combine_chunks()
    hashes = np.fromiter(
        map(zlib.crc32, encoded.dictionary.cast(pa.binary()).to_pylist()), np.int64
    )
    return (hashes % total).astype(np.min_scalar_type(total))[encoded.indices.to_numpy()]
