"""Tallies: all that a profile needs to know of speeds, as sums of whole numbers.

Each measured row is counted three times: under its slot of the week, under its speed and under
its number of vehicles. Whole numbers let a day be taken out of a sum exactly as it was put in.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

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

_LIMITS = {"memory_limit": "256MB", "threads": "1", "preserve_insertion_order": "false"}
_ROWS_AT_ONCE = 100_000

_TALLY = f"""
INSERT INTO pending
SELECT axis,
    CASE axis WHEN {BY_SLOT} THEN slot
              WHEN {BY_KMH} THEN least(round(3.6 * distance_m / duration_s), 250)
              ELSE least(vehicles, 1000) END,
    segment, round(100 * distance_m), round(1000 * duration_s), traversals, 1
FROM speeds, (VALUES ({BY_SLOT}), ({BY_KMH}), ({BY_VEHICLES})) AS axes (axis)
"""
_SUM = """
SELECT axis, bin, segment, sum(sign * distance_cm)::BIGINT, sum(sign * duration_ms)::BIGINT,
    sum(sign * traversals)::BIGINT, sum(sign * windows)::BIGINT AS count
FROM ({}) GROUP BY ALL HAVING count > 0 ORDER BY axis, bin, segment
"""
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
            self._database.register("speeds", speeds)
            self._database.execute(_TALLY)
        self._write(_SUM.format("SELECT *, 1 AS sign FROM pending"), [], target)
        self._database.execute("DROP TABLE pending")

    def add_up(self, plus: list[Path], minus: list[Path], target: Path) -> None:
        terms = {sign: list(map(str, paths)) for sign, paths in [(1, plus), (-1, minus)] if paths}
        rows = " UNION ALL ".join(f"SELECT *, {s} AS sign FROM read_parquet(?)" for s in terms)
        self._write(_SUM.format(rows), list(terms.values()), target)

    def spread(self, tallies: Path) -> pa.Table:
        """A row per segment: percentiles by distance, and the most vehicles in one window."""
        return self._database.sql(_SPREAD, params=[str(tallies)]).to_arrow_table()

    def _write(self, query: str, parameters: list[list[str]], target: Path) -> None:
        batches = self._database.sql(query, params=parameters).to_arrow_reader(_ROWS_AT_ONCE)
        with pq.ParquetWriter(
            target, TALLIES, compression="zstd", use_dictionary=False, write_page_checksum=True
        ) as writer:
            for batch in batches:
                writer.write_batch(pa.record_batch(batch.columns, schema=TALLIES))


@contextmanager
def open_tallier() -> Iterator[Tallier]:
    with (
        tempfile.TemporaryDirectory(prefix="roadlake-profile-") as folder,
        duckdb.connect(config={"temp_directory": folder, **_LIMITS}) as database,
    ):
        yield Tallier(database, Path(folder))
