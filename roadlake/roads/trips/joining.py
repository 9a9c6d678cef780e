"""Join spells into trips and stops."""

from itertools import count, pairwise

import numpy as np
import pyarrow as pa

from roadlake.base.clock import HOUR_MS, MINUTE_MS
from roadlake.base.parquet import ranks_of
from roadlake.maps.earth import to_lon_lat, to_xyz_m
from roadlake.maps.runs import run_starts
from roadlake.roads.result_files import times_of
from roadlake.roads.trips.tables import (
    LONGEST_SILENCE_MS,
    MOVING,
    QUARTER_MS,
    SILENT,
    SILENT_MS,
    STANDING,
    STOPS,
    TRIPS,
)

_LOST = SILENT + 1  # Silent, and nobody can say what the vehicle did.
# Driving explains as much of a silence as the straight line takes in town. A long one, of a tracker
# that is otherwise quick to report, gets less benefit of the doubt.
_TOWN_MPS, _OPEN_ROAD_MPS, _FASTEST_MPS = 4.0, 15.0, 70.0
_LONG_SILENCE_MS, _LONGEST_UNSEEN_DRIVE_MS = 5 * MINUTE_MS, 6 * HOUR_MS
_WAKING_M = 500.0  # A tracker that was off may find itself only this far on.
_SAME_SPOT_M, _SAME_PLACE_M = 50.0, 100.0
_WANDERING_M, _STRAYING_MS, _STRAY_FIXES = 200.0, 90_000, 2
_SHORTEST_TRIP_M = 50.0

_SPELL = np.dtype(
    [
        *((name, "i8") for name in ("row", "lane", "start", "end", "state", "fixes")),
        *((name, "f8") for name in ("distance_m", "matched_m", "reach_m")),
        *((name, "f8", 3) for name in ("from", "to")),
    ]
)


def join_spells(spells: pa.Table, stop_ms: int, profile: str) -> tuple[pa.Table, pa.Table]:
    """`TRIPS` and `STOPS` with no zones. A quarter-hour's spells must be in their own order."""
    if not len(spells):
        return TRIPS.empty_table(), STOPS.empty_table()
    rows = _with_gaps(_in_lanes(spells))
    _explain_silences(rows, stop_ms)
    _absorb_wandering(rows, stop_ms)
    runs, run = _runs(rows)
    is_brief = (runs["state"] == STANDING) & (runs["end"] - runs["start"] < stop_ms)
    rows["state"][is_brief[run]] = MOVING
    runs, run = _runs(rows)

    # A stop lies where most of its fixes do.
    standing = np.flatnonzero(rows["state"] == STANDING)
    best = standing[np.lexsort((-rows["fixes"][standing], run[standing]))]
    best = best[run_starts(run[best])]
    runs["from"][run[best]] = runs["to"][run[best]] = rows["from"][best]
    after_stop, before_stop = _beside_standing(runs)
    for end, is_at_stop, side in (("from", after_stop, -1), ("to", before_stop, 1)):
        centres = runs["from"][np.flatnonzero(is_at_stop) + side]
        unseen_m = _apart_m(runs[end][is_at_stop], centres)  # As while the tracker woke.
        runs["distance_m"][is_at_stop] += unseen_m * (unseen_m > _SAME_SPOT_M)
        runs[end][is_at_stop] = centres
    gets_away = (runs["reach_m"] >= _SAME_PLACE_M) | (after_stop & before_stop)
    is_trip = (runs["state"] == MOVING) & gets_away & (runs["distance_m"] >= _SHORTEST_TRIP_M)
    return (
        _table(TRIPS, spells, runs[is_trip], profile),
        _table(STOPS, spells, runs[runs["state"] == STANDING], profile),
    )


def _in_lanes(spells: pa.Table) -> np.ndarray:
    """A lane is one tracker's spells, in order."""
    rows, vehicle = np.empty(len(spells), _SPELL), ranks_of(spells["vehicle_id"])
    rows["row"], rows["lane"] = np.arange(len(spells)), vehicle
    for name in ("state", "fixes", "distance_m", "matched_m", "reach_m"):
        rows[name] = spells[name].to_numpy()
    for end, place in (("start", "from"), ("end", "to")):
        rows[end] = times_of(spells, end)
        rows[place] = to_xyz_m(spells[f"{end}_lon"].to_numpy(), spells[f"{end}_lat"].to_numpy())
    order = np.lexsort((rows["end"] // QUARTER_MS, vehicle))
    rows, vehicle, tracker = rows.take(order), vehicle[order], spells["tracker"].to_numpy()[order]
    if not tracker.any():
        return rows
    unused = count(int(vehicle[-1]) + 1)
    for shared in np.unique(vehicle[tracker > 0]):
        its = slice(np.searchsorted(vehicle, shared), np.searchsorted(vehicle, shared, "right"))
        _follow_trackers(rows[its], tracker[its], unused)
    return rows.take(np.argsort(rows["lane"], kind="stable"))


def _follow_trackers(rows: np.ndarray, tracker: np.ndarray, unused: "count[int]") -> None:
    """Two trackers share the id. In each quarter-hour, each goes on where one was before."""
    quarter = rows["end"] // QUARTER_MS
    before: list[np.ndarray] = []
    for first, end in pairwise([*np.flatnonzero(run_starts(quarter)), len(rows)]):
        second = first + np.count_nonzero(tracker[first:end] == 0)
        now = [part for part in (rows[first:second], rows[second:end]) if len(part)]
        apart_m = np.zeros((2, 2))
        for i, j in np.ndindex(len(now), len(before)):
            apart_m[i, j] = _apart_m(now[i]["from"][0], before[j]["to"][-1])
        is_crossed = apart_m[0, 1] + apart_m[1, 0] < apart_m[0, 0] + apart_m[1, 1]
        for i, part in enumerate(now):
            j = i ^ int(is_crossed)
            part["lane"] = before[j]["lane"][0] if j < len(before) else next(unused)
        before = now


def _with_gaps(rows: np.ndarray) -> np.ndarray:
    """Each spell then starts where the one before it ends."""
    later = np.flatnonzero(~run_starts(rows["lane"]))
    rows["start"][later] = np.maximum(rows["start"][later], rows["end"][later - 1])
    later = later[rows["start"][later] > rows["end"][later - 1]]
    gaps = rows[later]
    gaps["end"], gaps["to"] = rows["start"][later], rows["from"][later]
    gaps["start"], gaps["from"] = rows["end"][later - 1], rows["to"][later - 1]
    took_ms = gaps["end"] - gaps["start"]
    gaps["state"] = np.where(took_ms >= SILENT_MS, SILENT, MOVING)
    gaps["reach_m"], gaps["matched_m"], gaps["fixes"] = _apart_m(gaps["from"], gaps["to"]), 0, 0
    gaps["distance_m"] = gaps["reach_m"] * (gaps["reach_m"] <= _FASTEST_MPS * took_ms / 1000)
    return np.insert(rows, later, gaps)


def _explain_silences(rows: np.ndarray, stop_ms: int) -> None:
    silent = rows[is_silent := rows["state"] == SILENT]
    took_ms, apart_m = silent["end"] - silent["start"], silent["reach_m"]
    timed = np.flatnonzero(rows["end"] > rows["start"])
    in_a_row = is_silent[timed[1:]] & is_silent[timed[:-1]] & (np.diff(rows["lane"][timed]) == 0)
    is_usual = np.zeros(len(rows), bool)
    is_usual[timed[1:][in_a_row]] = is_usual[timed[:-1][in_a_row]] = True
    speed_mps = np.where(
        is_usual[is_silent] | (took_ms <= _LONG_SILENCE_MS), _TOWN_MPS, _OPEN_ROAD_MPS
    )
    is_idle = took_ms - 1000 * apart_m / speed_mps >= stop_ms
    conditions = [
        took_ms > LONGEST_SILENCE_MS,
        (apart_m <= _SAME_SPOT_M) | (is_idle & (apart_m <= _WAKING_M)),
        is_idle | (took_ms > _LONGEST_UNSEEN_DRIVE_MS) | (apart_m > _FASTEST_MPS * took_ms / 1000),
    ]
    rows["state"][is_silent] = np.select(conditions, [_LOST, STANDING, _LOST], MOVING)


def _absorb_wandering(rows: np.ndarray, stop_ms: int) -> None:
    """A position that strays and comes back is still standing. A queue that moves up is not."""
    runs, run = _runs(rows)
    after_halt, before_halt = _beside_standing(runs)
    between = np.flatnonzero(after_halt & before_halt)
    before, move, after = runs[between - 1], runs[between], runs[between + 1]
    longest_ms = np.maximum(before["end"] - before["start"], after["end"] - after["start"])
    limit_m = np.where(longest_ms >= stop_ms, _SAME_PLACE_M, _SAME_SPOT_M)
    is_slight = (move["reach_m"] <= _WANDERING_M) | (move["fixes"] <= _STRAY_FIXES)
    is_slight |= move["end"] - move["start"] <= _STRAYING_MS
    is_absorbed = np.zeros(len(runs), bool)
    is_absorbed[between] = is_slight & (_apart_m(before["to"], after["from"]) <= limit_m)
    rows["state"][ours := is_absorbed[run]], rows["fixes"][ours] = STANDING, 0


def _runs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Successive spells of one state as one, and the number of each spell's run."""
    firsts = np.flatnonzero(starts := run_starts(rows["lane"], rows["state"]))
    runs, run, lasts = (
        rows.take(firsts),
        np.cumsum(starts) - 1,
        np.append(firsts[1:], len(rows)) - 1,
    )
    runs["end"], runs["to"] = rows["end"][lasts], rows["to"][lasts]
    for name in ("fixes", "distance_m", "matched_m"):
        runs[name] = np.add.reduceat(rows[name], firsts)
    reach_m = _apart_m(runs["from"][run], rows["from"]) + rows["reach_m"]
    runs["reach_m"] = np.maximum.reduceat(reach_m, firsts)
    return runs, run


def _beside_standing(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moving runs that follow a standing one, and those that lead to one."""
    goes_on, state = ~run_starts(runs["lane"])[1:], runs["state"]
    leaves = goes_on & (state[:-1] == STANDING) & (state[1:] == MOVING)
    arrives = goes_on & (state[:-1] == MOVING) & (state[1:] == STANDING)
    return np.append(False, leaves), np.append(arrives, False)


def _apart_m(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    apart = a - b
    return np.sqrt(apart[..., 0] ** 2 + apart[..., 1] ** 2 + apart[..., 2] ** 2)


def _table(schema: pa.Schema, spells: pa.Table, runs: np.ndarray, profile: str) -> pa.Table:
    columns = {name: runs[name].copy() for name in ("start", "end")}
    columns |= {name: runs[name].round(1) for name in ("distance_m", "matched_m")}
    for prefix, place in (("", "from"), ("start_", "from"), ("end_", "to")):
        if f"{prefix}lon" in schema.names:
            columns[f"{prefix}lon"], columns[f"{prefix}lat"] = np.round(to_lon_lat(runs[place]), 6)
    columns["vehicle_id"] = spells["vehicle_id"].take(runs["row"].copy())
    columns["duration_s"] = (runs["end"] - runs["start"]) / 1000
    columns["profile"] = pa.repeat(profile, len(runs))
    return pa.table(
        [columns.get(f.name, pa.nulls(len(runs), f.type)) for f in schema], schema=schema
    )
