"""A seeded fleet that drives on any map, reports GPS fixes and keeps the truth behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from roadlake.base.clock import to_ms
from roadlake.base.fixes import FIXES, UTC_TIME
from roadlake.errors import InputError
from roadlake.maps.graph import RoadGraph
from roadlake.simulation.journeys import Jam, Traffic, driven_share
from roadlake.simulation.rough_roads import RoughRoads
from roadlake.simulation.rough_trackers import RoughTrackers
from roadlake.simulation.trackers import REPORT, Trackers

TRUTH = pa.schema(
    [
        ("vehicle_id", pa.string()),
        ("segment", pa.int32()),
        ("way_id", pa.int64()),
        ("from_node", pa.int64()),
        ("to_node", pa.int64()),
        ("entered", UTC_TIME),
        ("left", UTC_TIME),
        ("distance_m", pa.float64()),
        # The true speed is distance_m / (left - entered - parked_s). Waits at lights count.
        ("parked_s", pa.float64()),
        # Between these it stood, parked or not. It drove the rest at one speed.
        ("stopped", UTC_TIME),
        ("resumed", UTC_TIME),
    ]
)

_MOST_VEHICLES = 100_000
_MOST_FIXES_PER_SECOND = 50_000


@dataclass(frozen=True)
class Drive:
    fixes: pa.Table
    """`FIXES` in the order of sending, in which a late one follows newer ones."""
    truth: pa.Table
    """`TRUTH`: one row for each segment that a vehicle left, in that order."""


class Fleet:
    """The same arguments give the same fixes, however time is cut into calls of `advance`.

    `noise_m` is the standard deviation along each axis. The vehicles drive the same way
    whatever `interval_s` and `noise_m` are. A `rough` fleet breaks the map's rules, queues, leaves
    the roads and has faulty trackers. Its truth lacks what was not driven on the map's roads.
    Ids count from `first_number`.
    """

    def __init__(
        self,
        graph: RoadGraph,
        start: datetime,
        vehicles: int = 100,
        interval_s: float = 5,
        noise_m: float = 5,
        seed: int = 0,
        jams: Sequence[Jam] = (),
        rough: bool = False,
        first_number: int = 1,
    ) -> None:
        _require("The number of vehicles", vehicles, 1, _MOST_VEHICLES)
        _require("The interval in seconds", interval_s, 0.1, 3600)
        _require("Vehicles divided by interval", vehicles / interval_s, 0, _MOST_FIXES_PER_SECOND)
        _require("The noise in metres", noise_m, 0, 1000)
        _require("The seed", seed, 0, 2**64 - 1)
        self._graph = graph
        self._now_ms = _epoch_ms(start)
        traffic_rng, tracker_rng, *rough_rngs = np.random.default_rng(seed).spawn(4)
        interval_ms = round(interval_s * 1000)
        roads = RoughRoads(graph, rough_rngs[0]) if rough else None
        faults = RoughTrackers(vehicles, interval_ms, rough_rngs[1]) if rough else None
        self._traffic = Traffic(graph, self._now_ms, vehicles, traffic_rng, jams, roads)
        self._trackers = Trackers(
            graph, self._now_ms, vehicles, interval_ms, noise_m, tracker_rng, faults
        )
        numbers = faults.ids.tolist() if faults else range(vehicles)
        name = "van" if graph.profile == "car" else graph.profile
        self._vehicle_ids = pa.array([f"{name}-{first_number + number:05}" for number in numbers])
        self._unsent = np.empty(0, REPORT)
        self._finished = False

    def advance(self, until: datetime) -> Drive:
        """What was sent since the last call and before `until`. The result is held in memory."""
        if self._finished:
            raise ValueError("the fleet has finished")
        until_ms = _epoch_ms(until)
        fixes, truth = [FIXES.empty_table()], [TRUTH.empty_table()]
        while self._now_ms < until_ms:
            if self._now_ms == self._trackers.reported_until_ms:
                self._traffic.plan_until(self._trackers.next_batch_end_ms)
                batch = self._trackers.next_batch(self._traffic.planned)
                unsent = np.concatenate([self._unsent, batch])
                self._unsent = unsent.take(np.argsort(unsent["sent"], kind="stable"))
            self._now_ms = min(until_ms, self._trackers.reported_until_ms)
            due = np.searchsorted(self._unsent["sent"], self._now_ms)
            sent, self._unsent = np.split(self._unsent, [due])
            fixes.append(self._fixes(sent))
            truth.append(self._truth(self._traffic.take_finished(self._now_ms)))
        return Drive(pa.concat_tables(fixes), pa.concat_tables(truth))

    def finish(self, until: datetime) -> Drive:
        """The last `advance`. It adds the fixes still delayed and the segments partly driven."""
        drive = self.advance(until)
        self._finished = True
        delayed = self._unsent[self._unsent["timestamp"] < self._now_ms]
        under_way = self._traffic.planned[self._traffic.planned["entered"] < self._now_ms]
        return Drive(
            pa.concat_tables([drive.fixes, self._fixes(delayed)]),
            pa.concat_tables([drive.truth, self._truth(under_way)]),
        )

    def _fixes(self, reports: np.ndarray) -> pa.Table:
        columns = {name: reports[name].round(6) for name in ("lon", "lat")}  # as trackers do
        columns["timestamp"] = reports["timestamp"]
        columns["vehicle_id"] = self._vehicle_ids.take(reports["vehicle"])
        unreported = pa.nulls(len(reports))
        return pa.table([columns.get(name, unreported) for name in FIXES.names], schema=FIXES)

    def _truth(self, traversals: np.ndarray) -> pa.Table:
        traversals = traversals[~traversals["is_astray"]]
        graph, segments = self._graph, traversals["segment"]
        left_ms = np.minimum(traversals["left"], self._now_ms)
        stopped_ms = traversals["stopped"]
        stood_ms = np.clip(left_ms, stopped_ms, traversals["resumed"]) - stopped_ms
        columns = [
            self._vehicle_ids.take(traversals["vehicle"]),
            segments,
            graph.road_way[graph.segment_road[segments]],
            graph.point_node[graph.segment_from_point[segments]],
            graph.point_node[graph.segment_to_point[segments]],
            traversals["entered"],
            left_ms,
            graph.segment_length_m[segments] * driven_share(traversals, left_ms),
            traversals["parks"] * stood_ms / 1000,
            np.minimum(stopped_ms, left_ms),
            np.minimum(traversals["resumed"], left_ms),
        ]
        return pa.table(columns, schema=TRUTH)


def _epoch_ms(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise InputError(f"The time {moment} has no time zone. Add one, such as Z for UTC.")
    return to_ms(moment)


def _require(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise InputError(f"{what} is {value}. Choose a value from {lowest:,} to {highest:,}.")
