"""The fastest legal way from one place to another, and how long it takes."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from roadlake.base.clock import iso_time, to_datetime, to_ms
from roadlake.base.fixes import UTC_TIME
from roadlake.errors import NotFoundError
from roadlake.maps.segments import describe_segments
from roadlake.maps.vehicles import VEHICLES
from roadlake.matching.paths import piece_geometries
from roadlake.roads.trips.days import TripDays
from roadlake.settings.choices import VehicleProfile
from roadlake.traffic.drive_times import STEP_MS, DriveTimes, drive_along, drive_times, step_of
from roadlake.traffic.model import TrafficModel
from roadlake.traffic.past_trips import NewestTrips
from roadlake.traffic.planner import Planner
from roadlake.traffic.road_speeds import MODELS_KEPT, RoadSpeeds
from roadlake.traffic.route_ends import Place, degrees_of, spots_near
from roadlake.traffic.route_fields import ROUTE, ROUTE_SEGMENTS
from roadlake.traffic.usual import UsualRange

# A way that starts at a junction may touch a segment that it does not drive.
_TOUCH_M = 0.05


@dataclass(frozen=True)
class _Path:
    """Segments in driving order, each driven from one share of its length to another."""

    model: TrafficModel
    min_vehicles: int
    segments: np.ndarray
    since: np.ndarray
    until: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.until - self.since

    @property
    def length_m(self) -> np.ndarray:
        return self.model.graph.segment_length_m[self.segments]

    def times(
        self, known: dict[int, DriveTimes], departures_ms: list[int], ahead_s: float
    ) -> Callable[[int], DriveTimes]:
        """By step. The first that is not `known` is worked out with all that may be asked for."""
        few, place = np.unique(self.segments, return_inverse=True)

        def at(step: int) -> DriveTimes:
            if step not in known:
                wanted = {
                    later
                    for ms in (step, *departures_ms)
                    for later in range(step_of(ms), int(ms + 1000 * ahead_s) + 1, STEP_MS)
                }
                found = drive_times(self.model, wanted - known.keys(), self.min_vehicles, few)
                known.update((ms, times.of(place)) for ms, times in found)
            return known[step]

        return at


@dataclass(frozen=True)
class Route:
    departure: datetime
    duration_s: float
    distance_m: float
    #: By the speed profile alone, whatever is going on at the time.
    typical_s: float
    usual: UsualRange | None
    #: Of its distance, on roads that the fleet has driven. The others have borrowed speeds.
    driven_share: float
    #: From the places that were asked for to the road.
    start_gap_m: float
    end_gap_m: float
    map_id: str
    profile: VehicleProfile
    _path: _Path = field(repr=False, compare=False)
    _times: DriveTimes = field(repr=False, compare=False)
    _time_ms: Callable[[datetime], int] = field(repr=False, compare=False)

    @cached_property
    def line(self) -> shapely.LineString:
        """In WGS 84."""
        path = self._path
        lists = path.segments, path.since * path.length_m, path.until * path.length_m
        arrays = [pa.ListArray.from_arrays([0, len(values)], values) for values in lists]
        piece = pa.table(arrays, ["segments", "entry_m", "exit_m"])
        return shapely.from_wkb(piece_geometries(path.model.graph, piece)[0].as_py())

    @cached_property
    def segments(self) -> pa.Table:
        """In driving order. Of the first and last, only a part may be driven."""
        path, seconds = self._path, self._times.seconds
        roads = describe_segments(path.model.graph, path.segments)
        metres, before_s = path.shares * path.length_m, np.cumsum(seconds) - seconds
        reached_ms = to_ms(self.departure) + (1000 * before_s).astype(np.int64)
        sources = self._times.is_driven.astype(np.int8) + self._times.is_observed
        columns = {name: roads[name] for name in roads.column_names} | {
            "reached": pa.array(reached_ms, UTC_TIME),
            "distance_m": metres.round(2),
            "duration_s": seconds.round(2),
            "speed_kmh": (3.6 * metres / seconds).round(2),
            "source": pa.array(["borrowed", "predicted", "observed"]).take(sources),
        }
        return pa.table(columns, schema=ROUTE_SEGMENTS)

    def durations(self, departures: Iterable[datetime]) -> np.ndarray:
        """The seconds that this same way takes when it is begun at each of these times."""
        path, times_ms = self._path, list(map(self._time_ms, departures))
        at = path.times({}, times_ms, 2 * max(self.duration_s, self.typical_s))
        return np.array([drive_along(path.shares, ms, at).seconds.sum() for ms in times_ms]).round(
            1
        )

    def to_json(self) -> dict[str, Any]:
        """As `roadlake route --json` prints it."""
        told = {name: getattr(self, name) for name in ROUTE.names}
        segments = self.segments.to_pydict()
        segments["reached"] = map(iso_time, self.segments["reached"].cast(pa.int64()).to_pylist())
        return told | {
            "departure": iso_time(to_ms(self.departure)),
            "usual": self.usual and asdict(self.usual),
            "geometry": {
                "type": "LineString",
                "coordinates": shapely.get_coordinates(self.line).tolist(),
            },
            "segments": [
                dict(zip(segments, row, strict=True))
                for row in zip(*segments.values(), strict=True)
            ],
        }


class Routes:
    """Threads may share it."""

    def __init__(self, speeds: RoadSpeeds, trip_days: TripDays) -> None:
        self._speeds, self._trip_days, self._settings = speeds, trip_days, speeds.settings
        self._lock, self._planner_of = threading.Lock(), lru_cache(MODELS_KEPT)(self._new_planner)

    def _new_planner(self, model: TrafficModel) -> Planner:
        trips = NewestTrips(self._trip_days, self._settings.history_days)
        return Planner(self._speeds.sets, model, trips)

    def between(
        self, start: Place, end: Place, at: datetime | None = None, min_vehicles: int = 1
    ) -> Route:
        """For a departure now, unless told. Places are pairs of longitude and latitude."""
        speeds, departure_ms = self._speeds, self._speeds.time_ms(at)
        min_vehicles = max(min_vehicles, self._settings.exports.min_vehicles, 1)
        start, end = degrees_of("start", start), degrees_of("end", end)
        model = speeds.model(result_set := speeds.sets.serving_at(departure_ms))
        graph, profile = model.graph, model.profile()
        starts, start_gaps_m = spots_near(graph, start, is_end=False)
        ends, end_gaps_m = spots_near(graph, end, is_end=True)
        with self._lock:
            planner = self._planner_of(model)
        if (plan := planner.plan(profile, starts, ends, departure_ms, min_vehicles)) is None:
            raise NotFoundError(
                f"The map has no legal way for {VEHICLES[graph.profile].plural} from the start to "
                "the end. A one-way street, a barrier, a ferry or the map's edge may lie between."
            )

        way = plan.way
        since, until = way.cuts(starts, ends)
        metres = (until - since) * graph.segment_length_m[way.segments]
        is_kept = np.ones(len(metres), bool)
        is_kept[[0, -1]] = metres[[0, -1]] >= _TOUCH_M
        is_kept[metres.argmax()] = True
        path = _Path(model, min_vehicles, way.segments[is_kept], since[is_kept], until[is_kept])
        known = {ms: times.of(is_kept) for ms, times in plan.times.items()}
        at_step = path.times(known, [], 2 * way.drive_s)
        times = drive_along(path.shares, departure_ms, at_step)
        typical = drive_along(path.shares, departure_ms, at_step, as_typical=True)
        typical_s = float(typical.typical_s.sum())
        usual = planner.experience(profile, result_set.served).usual_range(
            (start, end), path.segments, path.shares, departure_ms, typical_s, min_vehicles
        )
        return Route(
            departure=to_datetime(departure_ms),
            duration_s=round(float(times.seconds.sum()), 1),
            distance_m=round(float(metres.sum()), 1),
            typical_s=round(typical_s, 1),
            usual=usual,
            driven_share=round(float(metres[is_kept] @ times.is_driven / metres.sum()), 2),
            start_gap_m=round(float(start_gaps_m[way.start]), 1),
            end_gap_m=round(float(end_gaps_m[way.end]), 1),
            map_id=model.result_set.map_id,
            profile=graph.profile,
            _path=path,
            _times=times,
            _time_ms=speeds.time_ms,
        )
