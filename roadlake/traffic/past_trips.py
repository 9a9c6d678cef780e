"""The fleet's newest trips, kept in memory for the ranges of routes."""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadlake.base.clock import Period
from roadlake.maps.earth import to_xyz_m
from roadlake.roads.result_files import times_of
from roadlake.roads.trips.days import TripDays
from roadlake.roads.trips.tables import TRIPS

_MOST_TRIPS = 200_000
# A trip that is so much longer than the line between its ends went somewhere else, and came back.
_ROUND_TRIP = 5.0


class PastTrips(NamedTuple):
    """Arrays have an entry for each trip."""

    #: A number drawn for it. The lowest are a sample, of which new trips displace few.
    lot: np.ndarray
    #: Equal numbers mean the same one.
    vehicle: np.ndarray
    start_ms: np.ndarray
    taken_s: np.ndarray
    distance_m: np.ndarray
    #: Longitude and latitude.
    start: np.ndarray
    end: np.ndarray

    def take(self, chosen: np.ndarray) -> "PastTrips":
        return PastTrips(*(values.take(chosen, axis=0) for values in self))

    def sample(self, most: int) -> "PastTrips":
        if len(self.lot) <= most:
            return self
        return self.take(np.argpartition(self.lot, most)[:most])


class NewestTrips:
    """Only the days that have changed are read again, so new data and erasure show at once."""

    def __init__(self, days: TripDays, history_days: int) -> None:
        self._days, self._history_days = days, history_days
        self._lock = threading.Lock()
        self._by_day: dict[tuple[int, int], PastTrips] = {}
        self._all = _NONE

    def within(self, period: Period) -> PastTrips:
        """The same object for as long as they are the same."""
        with self._lock:
            with self._days.lake.catalog.read() as tx:
                versions = self._days.versions(tx).items()
            ours = sorted(key for key in versions if period.start <= key[0] < period.end)
            by_day, count = {}, 0
            for key in reversed(ours[-self._history_days :]):
                if count < _MOST_TRIPS:
                    by_day[key] = self._by_day.get(key) or self._read(key[0])
                    count += len(by_day[key].lot)
            if by_day.keys() != self._by_day.keys():
                columns = zip(_NONE, *by_day.values(), strict=True)
                self._by_day, self._all = by_day, PastTrips(*map(np.concatenate, columns))
            return self._all

    def _read(self, day: int) -> PastTrips:
        return _telling(self._days.read(self._days.at(day), "trips")).sample(_MOST_TRIPS)


def _telling(rows: pa.Table) -> PastTrips:
    """Those that lead from one place to another, mostly on the map's roads."""
    start, end = (
        np.column_stack([rows[f"{name}_{axis}"].to_numpy() for axis in ("lon", "lat")])
        for name in ("start", "end")
    )
    ids, start_ms = rows["vehicle_id"].combine_chunks().dictionary_encode(), times_of(rows, "start")
    vehicle = np.array(list(map(hash, ids.dictionary.to_pylist())), np.int64)[
        ids.indices.to_numpy()
    ]
    lot = start_ms.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    taken_s, distance_m, matched_m = (
        rows[name].to_numpy() for name in ("duration_s", "distance_m", "matched_m")
    )
    is_telling = (distance_m <= _ROUND_TRIP * apart_m(start, end)) & (2 * matched_m >= distance_m)
    trips = PastTrips(lot, vehicle, start_ms, taken_s, distance_m, start, end)
    return trips.take(np.flatnonzero(is_telling))


def apart_m(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of rows of longitude and latitude."""
    return np.linalg.norm(to_xyz_m(*a.T) - to_xyz_m(*b.T), axis=1)


_NONE = _telling(TRIPS.empty_table())
