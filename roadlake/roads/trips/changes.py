"""Which quarter-hours and vehicles of a day have other fixes or matches than their spells had."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, MINUTE_MS, Period
from roadlake.base.parquet import is_in
from roadlake.roads.changes import changes_between
from roadlake.roads.days import read_days
from roadlake.roads.followers import SeenDay, window_counters
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.schema import windows, within
from roadlake.roads.trips.days import TripDay
from roadlake.roads.trips.storing import quarters_of
from roadlake.roads.trips.tables import AFTER_MS, BEFORE_MS, QUARTER_MS


@dataclass(frozen=True)
class DayChanges:
    #: What the day is made from once they are done.
    seen: SeenDay
    counters: dict[int, int]
    #: The quarter-hours to do for all vehicles, and those to do for `vehicles`.
    whole: list[int]
    partly: list[int]
    vehicles: list[str]
    #: The quarter-hours whose traces have expired. Their spells go too.
    expired: list[int]
    #: Those of the windows that are matched, in and around the day.
    minutes: set[int]

    @property
    def days(self) -> set[int]:
        return {q - q % DAY_MS for q in (*self.whole, *self.partly, *self.expired)}

    def outdate(self, spells: pa.Table) -> np.ndarray:
        quarters = quarters_of(spells)
        is_theirs = is_in(spells["vehicle_id"], pa.array(self.vehicles, pa.string()))
        is_theirs &= np.isin(quarters, self.partly)
        return np.isin(quarters, self.whole + self.expired) | is_theirs


def changes_of(sets: ResultSets, day: TripDay, layers: Iterable[str], redo: bool) -> DayChanges:
    """Quarter-hours whose fixes have expired, or whose layer is gone, keep their spells."""
    period, served = Period(day.start, day.start + DAY_MS), sets.serving_at(day.start)
    around = Period(period.start - DAY_MS, period.end + DAY_MS)
    spans = sets.serving(around)
    minutes: set[int] = set()
    kept, expired = set[int](), set[int]()
    with sets.lake.catalog.read() as tx:
        versions = [
            each.seen(each.versions["matched"]) for each in read_days(tx, served.id, period)
        ]
        counters = window_counters(tx, served.id, "matched", period)
        done = day.counters if day.result_set == served.id and not redo else {}
        due = {start: n for start, n in counters.items() if done.get(start) != n}
        late = changes_between(tx, served.id, "trips", done, due)
        for each, its_time in spans:
            width, has_fixes = each.window_ms, set(each.layers) <= set(layers)
            near = Period(period.start - 2 * QUARTER_MS - width, period.end + 2 * QUARTER_MS)
            found = sa.select(*windows.c["start", "matched", "sealed", "is_bare"])
            found = found.filter_by(result_set=each.id)
            found = found.where(within(windows.c.start, its_time.overlap(near)))
            for start, matched, is_sealed, is_bare in tx.execute(found):
                if is_sealed or not has_fixes:
                    (expired if is_bare else kept).update(_quarters(start, start + width))
                if matched and has_fixes:
                    minutes.update(range(start, start + width, MINUTE_MS))

    def reached(starts: Iterable[int], width: int = served.window_ms) -> set[int]:
        return {q for s in starts for q in _quarters(s - AFTER_MS, s + width + BEFORE_MS)}

    whole = reached((due.keys() | done.keys() - counters.keys()) - late.keys())
    if redo or day.result_set != served.id:
        whole = reached([day.start], DAY_MS)
    partly = reached(late) - whole
    return DayChanges(
        seen=versions[0] if versions else (served.id, day.start, 0),
        counters=counters,
        whole=sorted(whole - kept - expired),
        partly=sorted(partly - kept - expired),
        vehicles=sorted({vehicle for change in late.values() for vehicle in change.vehicles}),
        expired=sorted(expired & (whole | partly)),
        minutes=minutes,
    )


def _quarters(start: int, end: int) -> range:
    return range(start - start % QUARTER_MS, end, QUARTER_MS)
