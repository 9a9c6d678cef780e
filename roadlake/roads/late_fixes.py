"""Count the fixes that are archived, but came after their window was sealed."""

import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.fixes import fixes_per_minute, read_fixes
from roadlake.archive.layer import Layer
from roadlake.base.clock import DAY_MS, MINUTE_MS, Period
from roadlake.matching.tables import MATCHED_FIXES
from roadlake.roads.matches import FIXES_AT_ONCE
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Results, in_portions
from roadlake.roads.schema import days, windows, within

_KEY = ["vehicle_id", "timestamp"]


def count_too_late(sets: ResultSets, layer: Layer, day: int) -> None:
    active, period = sets.require_active(), Period(day, day + DAY_MS)
    ours = {"result_set": active.id, "start": day}
    sealed = sa.select(windows.c.start).filter_by(result_set=active.id, sealed=True)
    with sets.lake.catalog.read() as tx:
        changes = tx.scalar(sa.select(days.c.changes).filter_by(**ours))
        starts = tx.scalars(sealed.where(within(windows.c.start, period))).all()
    counts = fixes_per_minute(layer, period)
    sizes = {start: sum(counts[m] for m in _minutes(active, [start])) for start in starts}
    late = 0
    for portion in in_portions({s: n for s, n in sizes.items() if n}, sizes, FIXES_AT_ONCE):
        fixes = read_fixes(layer, _minutes(active, list(portion))).group_by(_KEY).aggregate([])
        # A set that took the window over has its speeds, but not its fixes.
        seen = pa.concat_tables(
            Results(sets.lake, each).read_windows("fixes", portion, MATCHED_FIXES).select(_KEY)
            for each in sets.all()
        )
        late += len(fixes.join(seen, _KEY, join_type="left anti"))
    with sets.lake.catalog.write() as tx:
        # If more came meanwhile, the day is counted again.
        row = days.update().filter_by(**ours)
        tx.execute(row.values(too_late=late, uncounted=days.c.changes != changes))


def _minutes(result_set: ResultSet, starts: list[int]) -> set[int]:
    return {m for start in starts for m in range(start, start + result_set.window_ms, MINUTE_MS)}
