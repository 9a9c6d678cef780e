"""Say in words how one road differs between two maps."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from roadlake.maps.change.diff import ABSENT, CHANGED, UNCHANGED, UNMOVED_M, MapDiff
from roadlake.maps.change.overlap import SAME_ROAD_M, Overlay, Samples
from roadlake.maps.change.twins import NONE
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import OPEN
from roadlake.maps.segments import describe_segments

#: The numbers of some roads, and how far each is from a place.
Near = tuple[np.ndarray, np.ndarray]


class RoadChange(NamedTuple):
    #: `added`, `removed`, `changed` or `unchanged`. A road that was closed is removed.
    status: str
    name: str | None
    highway: str
    old_way_id: int | None
    new_way_id: int | None
    differences: list[str]
    geometry: shapely.LineString


class _Road(NamedTuple):
    graph: RoadGraph
    number: int
    #: Whether its points run against those of the road that it is compared with.
    is_reversed: bool = False

    @property
    def segments(self) -> list[int]:
        """Along and against. One may be `NONE`."""
        along = self.graph.road_first_segment[self.number]
        return [along, self.graph.segment_opposite[along]][:: -1 if self.is_reversed else 1]

    @property
    def are_open(self) -> list[bool]:
        return [each != NONE and self.graph.segment_rule[each] == OPEN for each in self.segments]

    @property
    def name(self) -> str:
        return self.graph.names[self.graph.road_name[self.number]].as_py()

    @property
    def highway(self) -> str:
        return self.graph.highways[self.graph.road_highway[self.number]].as_py()

    @property
    def way_id(self) -> int:
        return int(self.graph.road_way[self.number])


def nearest_change(diff: MapDiff, old: Near, new: Near) -> RoadChange | None:
    """Of the new map's open roads and those that it has lost. One that differs comes first."""
    found = []
    for is_new, (roads, distances) in (False, old), (True, new):
        graph, status = (diff.new, diff.new_status) if is_new else (diff.old, diff.old_status)
        first = graph.road_first_segment[roads]
        is_shown = (graph.segment_rule[first] == OPEN) & (is_new | (status[first] == ABSENT))
        rows = zip(status[first], distances, roads, is_shown, strict=True)
        found += [(s == UNCHANGED, d, is_new, road, s) for s, d, road, shown in rows if shown]
    return _change_of(diff, *min(found)[2:]) if found else None


def _change_of(diff: MapDiff, is_new: bool, number: int, status: int) -> RoadChange:
    ours = _Road(diff.new if is_new else diff.old, number)
    if status == ABSENT:
        other = _closed_along(ours, diff.old if is_new else diff.new)
        differences = ["Now open" if is_new else "Now closed"] if other else []
    else:
        other, differences = _compared(diff, ours)
    names = {UNCHANGED: "unchanged", CHANGED: "changed", ABSENT: "added" if is_new else "removed"}
    old, new = (other, ours) if is_new else (ours, other)
    (row,) = describe_segments(ours.graph, np.array(ours.segments[:1])).to_pylist()
    return RoadChange(
        names[status],
        row["name"],
        row["highway"],
        old.way_id if old else None,
        new.way_id if new else None,
        differences,
        shapely.from_wkb(row["geometry"]),
    )


def _compared(diff: MapDiff, new: _Road) -> tuple[_Road, list[str]]:
    """The old road that most of it follows, and how it differs from all that it follows."""
    twins = [diff.twins.old_of_new[each] for each in new.segments if each != NONE]
    if NONE in twins:
        samples = diff.samples_of_new(new.number)
        olds, words = _followed(diff.old, samples), list(_of_course(samples))
    else:
        road = diff.old.segment_road[twins[0]]
        olds = [_Road(diff.old, road, twins[0] != diff.old.road_first_segment[road])]
        words = []
    for old in olds:
        words += [*_of_direction(old, new), *_of_speed(old, new), *_of_kind(old, new)]
    with_copies = diff.twins.old_of_new[slice(*diff.new.road_first_segment[new.number :][:2])]
    if diff.twins.turns_differ[with_copies[with_copies != NONE]].any():
        words.append("Other turns are allowed from it")
    if olds[0].highway != new.highway:
        words.append(f"Now of the class {new.highway}, not {olds[0].highway}")
    if olds[0].name != new.name:
        words.append(f"It was called {olds[0].name}" if olds[0].name else "It had no name")
    return olds[0], list(dict.fromkeys(words))


def _followed(other: RoadGraph, samples: Samples) -> list[_Road]:
    """The longest stretch first."""
    pairs = Counter(zip(samples.other_road.tolist(), samples.is_reversed.tolist(), strict=True))
    return [_Road(other, *pair) for pair, _ in pairs.most_common() if pair[0] != NONE]


def _closed_along(road: _Road, other: RoadGraph) -> _Road | None:
    """The other map's closed road that most of this one follows."""
    closed, graph = np.flatnonzero(~other.road_is_open), road.graph
    start_cm = graph.point_xyz_cm[graph.road_first_point[road.number]].astype(float)
    apart_m = np.linalg.norm(other.point_xyz_cm[other.road_first_point[closed]] - start_cm, axis=1)
    lengths_m = other.segment_length_m[other.road_first_segment[closed]]
    closed = closed[
        apart_m / 100 <= lengths_m + graph.segment_length_m[road.segments[0]] + SAME_ROAD_M
    ]
    (samples,) = Overlay(other, closed).samples_along(graph, np.array([road.number]))
    return _followed(other, samples)[0] if np.mean(samples.other_road != NONE) > 0.5 else None


def _of_course(samples: Samples) -> Iterator[str]:
    is_off, is_far = samples.apart_m > UNMOVED_M, samples.other_road == NONE
    # Where it runs on beyond the old road's end, its first metres are still near that.
    along_m = samples.length_m.cumsum()
    to_far_m = np.abs(along_m[:, None] - along_m[is_far]).min(axis=1, initial=np.inf)
    is_new = is_off & (to_far_m <= SAME_ROAD_M + samples.length_m)
    if (is_moved := is_off & ~is_new).any():
        yield f"Moved by up to {samples.apart_m[is_moved].max():.1f} m"
    if is_new.any():
        yield f"About {samples.length_m[is_new].sum():.0f} m of it are new"


def _of_direction(old: _Road, new: _Road) -> Iterator[str]:
    if all(old.are_open) != all(new.are_open):
        yield "Now two-way" if all(new.are_open) else "Now one-way"
    elif old.are_open != new.are_open:
        yield "Now one-way in the other direction"


def _of_speed(old: _Road, new: _Road) -> Iterator[str]:
    for *segments, was_open, is_open in zip(
        old.segments, new.segments, old.are_open, new.are_open, strict=True
    ):
        both = list(zip((old.graph, new.graph), segments, strict=True))
        before, now = (3.6 * graph.segment_speed_mps[segment] for graph, segment in both)
        old_limit, limit = (graph.segment_limit_kmh[segment] for graph, segment in both)
        if not (was_open and is_open) or before == now:
            continue
        if limit == old_limit:
            yield f"The speed that is assumed for it is now {now:.0f} km/h, not {before:.0f}"
        elif not limit:
            yield f"The speed limit of {old_limit:.0f} km/h is gone"
        else:
            yield f"Speed limit now {limit:.0f} km/h" + f", not {old_limit:.0f}" * bool(old_limit)


def _of_kind(old: _Road, new: _Road) -> Iterator[str]:
    for name, kind in ("road_restricted", "for access only"), ("road_tunnel", "a tunnel"):
        was, is_now = (getattr(road.graph, name)[road.number] for road in (old, new))
        if was != is_now:
            yield f"Now {kind}" if is_now else f"No longer {kind}"
