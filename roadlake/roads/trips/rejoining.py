"""Join some vehicles' spells again, as far into other days as a change of one day can reach."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.clock import ALWAYS, DAY_MS, Period
from roadlake.maps.runs import run_bounds
from roadlake.roads.result_files import times_of
from roadlake.roads.trips.tables import BEFORE_MS, LONGEST_SILENCE_MS, QUARTER_MS, STOPS, TRIPS

# Neither a change nor the edge of what was read sways more trips and stops than these.
_SWAYED = 2
_SIDES = _EARLIER, _LATER = 0, 1


class Rejoined(NamedTuple):
    """All trips and stops of each vehicle that start between its two cuts."""

    vehicles: pa.Array
    cuts: np.ndarray
    rows: dict[str, pa.Table]

    def covers(self, rows: pa.Table) -> np.ndarray:
        vehicle, starts = _numbers(rows, self.vehicles), times_of(rows, "start")
        return (vehicle >= 0) & (self.cuts[0][vehicle] <= starts) & (starts < self.cuts[1][vehicle])


def rejoin(
    day: int,
    vehicles: pa.Array,
    days: Collection[int],
    read: Callable[[int, pa.Array], pa.Table],
    join: Callable[[pa.Table], tuple[pa.Table, pa.Table]],
) -> Rejoined:
    """`read` gives some vehicles' spells of one of the `days`.

    Each vehicle is followed both ways until it has made a few trips, or has long been silent.
    """
    changed = Period(day - QUARTER_MS - BEFORE_MS, day + DAY_MS + QUARTER_MS)
    unread = [
        sorted((other for other in days if other < day), reverse=True),
        sorted(other for other in days if other > day),
    ]
    is_open = np.ones((2, len(vehicles)), bool)
    found = Rejoined(vehicles, np.zeros((2, len(vehicles)), np.int64), {})
    spells, at_once = read(day, vehicles), 1
    done: dict[str, list[pa.Table]] = {"trips": [], "stops": []}
    rows: tuple[pa.Table, ...] = ()
    while is_open.any():
        known = len(spells)
        for side in (side for side in _SIDES if is_open[side].any()):
            more = (read(other, vehicles.filter(is_open[side])) for other in unread[side][:at_once])
            spells, unread[side] = pa.concat_tables([spells, *more]), unread[side][at_once:]
        if not rows or len(spells) > known:
            rows = join(spells)
        for side in _SIDES:
            cuts, is_firm = _cuts(side, vehicles, spells, rows, changed, unread[side])
            found.cuts[side][is_open[side]] = cuts[is_open[side]]
            is_open[side] &= ~is_firm
        waits = is_open[_EARLIER] | is_open[_LATER]
        for tables, table in zip(done.values(), rows, strict=True):
            tables.append(table.filter(~waits[_numbers(table, vehicles)] & found.covers(table)))
        spells, *left = (
            table.filter(waits[_numbers(table, vehicles)]) for table in (spells, *rows)
        )
        rows, at_once = tuple(left), 2 * at_once
    for kind, schema in (("trips", TRIPS), ("stops", STOPS)):
        found.rows[kind] = pa.concat_tables([schema.empty_table(), *done[kind]])
    return found


def _cuts(
    side: int,
    vehicles: pa.Array,
    spells: pa.Table,
    rows: tuple[pa.Table, ...],
    changed: Period,
    unread: list[int],
) -> tuple[np.ndarray, np.ndarray]:
    """For each vehicle, a time beyond which its rows stay as they are, and whether it has one."""
    if not unread:
        return np.full(len(vehicles), ALWAYS[side]), np.ones(len(vehicles), bool)
    # Times count outwards, so that both sides are alike.
    sign, outer, inner = (1, "end", "start") if side == _LATER else (-1, "start", "end")
    edge = unread[0] - BEFORE_MS if side == _LATER else unread[0] + DAY_MS
    furthest = np.full(len(vehicles), sign * changed[side])
    np.maximum.at(furthest, _numbers(spells, vehicles), sign * times_of(spells, outer))
    is_silent = sign * edge - furthest > LONGEST_SILENCE_MS

    both = pa.concat_tables(table.select(["vehicle_id", "start", "end"]) for table in rows)
    vehicle, starts = _numbers(both, vehicles), times_of(both, "start")
    # With two trackers, one's stop may lead far past the other's trips.
    reach = np.full(len(vehicles), sign * changed[side])
    if side == _EARLIER:
        touches = times_of(both, "end") > changed.start
        np.maximum.at(reach, vehicle[touches], -starts[touches])
    beyond = np.flatnonzero(sign * times_of(both, inner) >= reach[vehicle])
    beyond = beyond[np.lexsort((sign * starts[beyond], vehicle[beyond]))]
    counts = np.bincount(vehicle[beyond], minlength=len(vehicles))
    cuts, has_many = np.full(len(vehicles), edge), ~is_silent & (counts > 2 * _SWAYED)
    cuts[has_many] = starts[beyond[run_bounds(counts)[:-1][has_many] + _SWAYED]]
    return cuts, is_silent | has_many


def _numbers(rows: pa.Table, vehicles: pa.Array) -> np.ndarray:
    return pc.index_in(rows["vehicle_id"], vehicles).fill_null(-1).to_numpy()
