"""Tallies: all that a profile needs to know of speeds, as sums of whole numbers.

Each measured row is counted three times: under its slot of the week, under its speed and under
its number of vehicles. Whole numbers let a day be taken out of a sum exactly as it was put in.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from roadlake.base.duckdb_connection import open_duckdb
from roadlake.maps.runs import run_starts
from roadlake.traffic.week import SLOTS, SLOTS_PER_DAY

BY_SLOT, BY_KMH, BY_VEHICLES = range(3)
TALLIES = pa.schema(
    [
        ("axis", pa.int8()),
        ("bin", pa.int16()),
        ("segment", pa.int32()),
        ("distance_cm", pa.int64()),
        ("duration_ms", pa.int64()),
        ("traversals", pa.int64()),
        ("windows", pa.int64()),
    ]
)

_MEMORY_BYTES = 256_000_000
_ROWS_AT_ONCE = 100_000
_FASTEST_KMH, _MOST_VEHICLES = 250, 1000
_SECTIONS = [
    *(
        f"axis = {BY_SLOT} AND bin BETWEEN {first} AND {first + SLOTS_PER_DAY - 1}"
        for first in range(0, SLOTS, SLOTS_PER_DAY)
    ),
    f"axis > {BY_SLOT}",
]

# One scan of all files: DuckDB runs out of memory when it sorts a UNION of large parts.
_SIGNED = """
SELECT axis, bin, segment, sign * distance_cm, sign * duration_ms, sign * traversals, sign * windows
FROM (SELECT *, if(filename IN (FROM minus), -1, 1) AS sign FROM everything)
"""
_IN_ORDER = "ORDER BY axis, bin, segment"
_SPREAD = f"""
SELECT segment,
    min(bin) FILTER (axis = {BY_KMH} AND below >= 0.15 * total)::FLOAT AS p15_kmh,
    min(bin) FILTER (axis = {BY_KMH} AND below >= 0.50 * total)::FLOAT AS p50_kmh,
    min(bin) FILTER (axis = {BY_KMH} AND below >= 0.85 * total)::FLOAT AS p85_kmh,
    max(bin) FILTER (axis = {BY_VEHICLES})::INTEGER AS vehicles,
    sum(traversals) FILTER (axis = {BY_KMH})::BIGINT AS traversals
FROM (
    SELECT *, sum(distance_cm) OVER (PARTITION BY axis, segment ORDER BY bin) AS below,
              sum(distance_cm) OVER (PARTITION BY axis, segment) AS total
    FROM read_parquet(?) WHERE axis <> {BY_SLOT}
) GROUP BY segment ORDER BY segment
"""


class Tallier:
    """Works on files in `folder`, and spills there what does not fit into its memory."""

    def __init__(self, database: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._database, self.folder = database, folder

    def tally(self, batches: Iterable[pa.Table], target: Path) -> None:
        """Of measured speeds that have a column `slot`."""
        self._database.register("blank", TALLIES.empty_table())
        self._database.execute("CREATE OR REPLACE TABLE pending AS FROM blank")
        for speeds in batches:
            self._database.register("tallied", pa.Table.from_batches(_tallied(speeds), TALLIES))
            self._database.execute("INSERT INTO pending FROM tallied")
        self._write([f"FROM pending {_IN_ORDER}"], target)
        self._database.execute("DROP TABLE pending")

    def add_up(
        self, earlier: Path | None, plus: list[Path], minus: list[Path], target: Path
    ) -> None:
        """The weekdays that `plus` and `minus` leave alone are copied, which is far quicker."""
        kept = [earlier] if earlier else []
        inputs = {"earlier": kept, "changes": plus + minus, "everything": kept + plus + minus}
        for name, paths in inputs.items():
            files = (
                self._database.read_parquet(list(map(str, paths)), filename=True) if paths else None
            )
            self._database.register(name, TALLIES.empty_table() if files is None else files)
        self._database.register("minus", pa.table({"path": pa.array(map(str, minus), pa.string())}))
        queries = []
        for section in _SECTIONS:
            if self._database.sql(f"FROM changes WHERE {section} LIMIT 1").fetchall():
                queries.append(f"{_SIGNED} WHERE {section} {_IN_ORDER}")
            else:
                queries.append(f"SELECT {', '.join(TALLIES.names)} FROM earlier WHERE {section}")
        self._write(queries, target)

    def spread(self, tallies: Path) -> pa.Table:
        """A row per segment: percentiles by distance, and the most vehicles in one window."""
        return self._database.sql(_SPREAD, params=[str(tallies)]).to_arrow_table()

    def _write(self, queries: list[str], target: Path) -> None:
        with pq.ParquetWriter(
            target, TALLIES, compression="zstd", use_dictionary=False, write_page_checksum=True
        ) as writer:
            for query in queries:
                for sums in _summed(self._database.sql(query).to_arrow_reader(_ROWS_AT_ONCE)):
                    if len(left := sums.filter(pc.field("windows") > 0)):
                        writer.write_batch(left)


def _tallied(speeds: pa.Table) -> Iterator[pa.RecordBatch]:
    segment, distance_m, duration_s, traversals = (
        speeds[name].to_numpy() for name in ("segment", "distance_m", "duration_s", "traversals")
    )
    bins = {
        BY_SLOT: speeds["slot"].to_numpy(),
        BY_KMH: np.minimum(_rounded(3.6 * distance_m / duration_s), _FASTEST_KMH),
        BY_VEHICLES: np.minimum(speeds["vehicles"].to_numpy(), _MOST_VEHICLES),
    }
    amounts = _rounded(100 * distance_m), _rounded(1000 * duration_s), traversals.astype(np.int64)
    by_segment = np.argsort(segment, kind="stable")
    for axis, of_row in bins.items():
        order = by_segment[np.argsort(of_row.astype(np.int16)[by_segment], kind="stable")]
        first = np.flatnonzero(run_starts(of_row[order], segment[order]))
        keys = np.full(len(first), axis), of_row[order[first]], segment[order[first]]
        sums = [np.add.reduceat(each[order], first) for each in amounts]
        yield pa.record_batch([*keys, *sums, np.diff(first, append=len(order))], schema=TALLIES)


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.floor(values + 0.5).astype(np.int64)


def _summed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Add up sorted rows. DuckDB sorts any amount within its limit, but GROUP BY can run out."""
    last = pa.RecordBatch.from_pylist([], TALLIES)
    for batch in filter(len, batches):
        rows = pa.concat_batches([last, pa.record_batch(batch.columns, schema=TALLIES)])
        columns = [column.to_numpy() for column in rows.columns]
        keys, amounts = columns[:3], columns[3:]
        first = np.flatnonzero(run_starts(*keys))
        sums = [key[first] for key in keys] + [np.add.reduceat(each, first) for each in amounts]
        rows = pa.record_batch(sums, schema=TALLIES)
        yield rows[:-1]
        last = rows[-1:]  # The next batch may hold more of it.
    yield last


@contextmanager
def open_tallier() -> Iterator[Tallier]:
    with (
        tempfile.TemporaryDirectory(prefix="roadlake-profile-") as folder,
        open_duckdb(folder, _MEMORY_BYTES) as database,
    ):
        yield Tallier(database, Path(folder))
