"""The road graph as flat arrays, and the one file that stores it."""

import hashlib
import mmap
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from roadlake.base.atomic_files import replacing
from roadlake.errors import InputError
from roadlake.maps.rules import CLOSED, COPY, OPEN
from roadlake.settings.choices import VEHICLE_PROFILES, VehicleProfile

FORMAT_VERSION = 2
_VERSION_KEY = b"roadlake.graph.version"
_CHECKSUM_KEY = b"roadlake.graph.crc32"
_PROFILE_KEY = b"roadlake.graph.profile"
_SPARSE_IDS = 20

Derived = TypeVar("Derived")


class NoRoadsError(InputError):
    """The source is sound, but has nothing that the vehicle could use."""


@dataclass(frozen=True, eq=False, repr=False)
class RoadGraph:
    """A *road* runs from junction to junction along one way, through two or more *points*.

    A *segment* is a road in one direction, and a *turn* is a move from the end of one segment to
    the start of another. Both are here whether or not the map allows them: see `rules`. Each kind
    is numbered from 0, and an array's prefix says which number indexes it. An array named
    `a_first_b` has one extra entry: the `b`s of `a` number `i` are
    `a_first_b[i]:a_first_b[i + 1]`. All arrays are read-only.

    A graph of format 1 has only what is allowed, so a one-way road has one segment there.
    """

    point_node: np.ndarray  # OSM node id
    point_lon_e7: np.ndarray  # degrees × 10⁷
    point_lat_e7: np.ndarray
    point_xyz_cm: np.ndarray  # one row of `earth.to_xyz_m`, in whole centimetres
    point_offset_m: np.ndarray  # along the road, from its first point
    point_road: np.ndarray

    road_first_point: np.ndarray
    road_first_segment: np.ndarray  # along the points, against them, and then any copies
    road_way: np.ndarray  # OSM way id
    road_highway: np.ndarray  # index into `highways`
    road_name: np.ndarray  # index into `names`
    road_restricted: np.ndarray  # open only to those with business there
    road_tunnel: np.ndarray
    road_favour: np.ndarray  # why the profile prefers it: see `rules`

    segment_road: np.ndarray
    segment_from_point: np.ndarray  # its shape is all points from this one...
    segment_to_point: np.ndarray  # ...to this one inclusive, counting up or down
    segment_opposite: np.ndarray  # the other direction of the road, or -1
    segment_length_m: np.ndarray  # above zero
    segment_speed_mps: np.ndarray  # typical, from the limit or the class; never a measurement
    segment_limit_kmh: np.ndarray  # 0 if the map gives none
    segment_rule: np.ndarray
    segment_first_turn: np.ndarray

    turn_segment: np.ndarray  # where it leads; a U-turn leads to the opposite segment
    turn_angle_deg: np.ndarray  # 0 is straight on and 180 is straight back
    turn_rule: np.ndarray

    stop_road: np.ndarray  # bus stops, in order. Each counts for both directions
    stop_offset_m: np.ndarray

    bucket_first_line: np.ndarray  # the spatial index: see `grid`
    line_start_point: np.ndarray

    highways: pa.StringArray
    names: pa.StringArray  # an empty name means none

    profile: VehicleProfile  # whom the rules and speeds are for

    def __post_init__(self) -> None:
        for values in vars(self).values():
            if isinstance(values, np.ndarray):
                values.flags.writeable = False

    @property
    def segment_count(self) -> int:
        return len(self.segment_road)

    @property
    def segment_is_open(self) -> np.ndarray:
        return self.segment_rule == OPEN

    @property
    def road_is_open(self) -> np.ndarray:
        """A one-way road's first segment is the direction that it allows."""
        return self.segment_rule[self.road_first_segment[:-1]] == OPEN

    @property
    def road_lacks(self) -> np.ndarray:
        """The bits of favour that other roads have. A map without routes counts against none."""
        return np.bitwise_or.reduce(self.road_favour) & ~self.road_favour

    @property
    def turn_is_legal(self) -> np.ndarray:
        return (self.turn_rule == OPEN) & (self.segment_rule[self.turn_segment] <= COPY)

    @property
    def has_osm_ids(self) -> bool:
        """Those of an extract are few among billions. Generated maps and lines count from 1."""
        return bool(self.point_node.max() > _SPARSE_IDS * len(self.point_node))

    def originals(self, segments: np.ndarray) -> np.ndarray:
        """The same segments, with each copy replaced by what it is a copy of."""
        is_against = self.segment_from_point[segments] > self.segment_to_point[segments]
        return self.road_first_segment[self.segment_road[segments]] + is_against


def closed_to(graph: RoadGraph, profile: VehicleProfile) -> RoadGraph:
    """The same roads for a profile that may take none of them."""
    rules = np.where(graph.segment_rule == COPY, COPY, CLOSED).astype(np.uint8)
    return replace(graph, segment_rule=rules, profile=profile)


def per_graph(derive: Callable[[RoadGraph], Derived]) -> Callable[[RoadGraph], Derived]:
    """Cache a result for as long as its graph lives. It must not refer to the graph itself."""
    known = WeakKeyDictionary[RoadGraph, Derived]()

    @wraps(derive)
    def cached(graph: RoadGraph) -> Derived:
        if graph not in known:
            known[graph] = derive(graph)
        return known[graph]

    return cached


# What the source map says. All else is computed from these, partly in floating point.
_DEFINING_FIELDS = (
    "point_node",
    "point_lon_e7",
    "point_lat_e7",
    "road_first_point",
    "road_first_segment",
    "road_way",
    "road_highway",
    "road_name",
    "road_restricted",
    "road_tunnel",
    "segment_speed_mps",
    "segment_limit_kmh",
    "segment_rule",
    "segment_first_turn",
    "turn_segment",
    "turn_rule",
    "highways",
    "names",
)
# These say nothing in a graph for cars, whose name does without them.
_PROFILE_FIELDS = ("road_favour", "stop_road", "stop_offset_m")
_ARRAYS = [field.name for field in fields(RoadGraph) if field.name != "profile"]
_TEXT_FIELDS = ("highways", "names")
_FLAG_FIELDS = ("road_restricted", "road_tunnel")
# What format 1 lacks is all zeros, as many as another array has entries, or none.
_SINCE_FORMAT_2 = {
    "segment_limit_kmh": ("segment_road", np.float32),
    "segment_rule": ("segment_road", np.uint8),
    "turn_rule": ("turn_segment", np.uint8),
    "road_favour": ("road_way", np.uint8),
    "stop_road": ("", np.int32),
    "stop_offset_m": ("", np.float32),
}


def graph_id(graph: RoadGraph) -> str:
    """A short name that depends on the roads alone, not on the file that they came from."""
    is_car = graph.profile == "car"
    digest = hashlib.sha256(b"" if is_car else graph.profile.encode())
    for name in _DEFINING_FIELDS + (() if is_car else _PROFILE_FIELDS):
        digest.update(f"{name}:{len(getattr(graph, name))}:".encode())
        digest.update(_content(getattr(graph, name)))
    return digest.hexdigest()[:12]


def write_graph(graph: RoadGraph, path: Path | str) -> None:
    """Write an Arrow IPC file of one row, in which each array is a list."""
    columns, arrays = {}, {name: getattr(graph, name) for name in _ARRAYS}
    for name, values in arrays.items():
        if name in _FLAG_FIELDS:
            # Arrow packs booleans into bits, which NumPy could not map.
            values = values.view(np.uint8)
        flat = values if name in _TEXT_FIELDS else pa.array(values.ravel())
        columns[name] = pa.LargeListArray.from_arrays([0, len(flat)], flat)
    metadata = {
        _VERSION_KEY: str(FORMAT_VERSION),
        _CHECKSUM_KEY: _checksum(arrays),
        _PROFILE_KEY: graph.profile,
    }
    batch = pa.record_batch(columns, metadata=metadata)
    # Renamed into place, because overwriting would crash whoever has the old file mapped.
    with replacing(Path(path)) as draft, pa.ipc.new_file(str(draft), batch.schema) as writer:
        writer.write_batch(batch)


def read_graph(path: Path | str) -> RoadGraph:
    """Map the file into memory, so that all processes share one copy."""
    damaged = InputError(f"{path} is damaged or is not a road graph. Add the map again.")
    try:
        with Path(path).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(mapped))
        metadata = reader.schema.metadata or {}
        if int(metadata[_VERSION_KEY]) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer release. Upgrade roadlake.")
        batch = reader.get_batch(0)
        batch.validate(full=True)
        lacking = _SINCE_FORMAT_2 if int(metadata[_VERSION_KEY]) == 1 else {}
        stored = {name: _array(batch, name) for name in _ARRAYS if name not in lacking}
        profile = {name.encode(): name for name in VEHICLE_PROFILES}[
            metadata.get(_PROFILE_KEY, b"car")
        ]
    except FileNotFoundError:
        raise InputError(f"The road graph {path} does not exist. Add the map again.") from None
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise damaged from error
    # The matcher follows indices without checking them.
    let_go = partial(mapped.madvise, mmap.MADV_DONTNEED)  # A fleet may drive few of the roads.
    if metadata.get(_CHECKSUM_KEY) != _checksum(stored, let_go).encode():
        raise damaged
    zeros = {
        name: np.zeros(len(stored.get(like, ())), kind) for name, (like, kind) in lacking.items()
    }
    return RoadGraph(**stored, **zeros, profile=profile)


def _array(batch: pa.RecordBatch, name: str) -> np.ndarray | pa.StringArray:
    values = batch[name].values
    if name in _TEXT_FIELDS:
        return values
    if name in _FLAG_FIELDS:
        return values.to_numpy().view(bool)
    return values.to_numpy().reshape(-1, 3) if name == "point_xyz_cm" else values.to_numpy()


def _content(values: np.ndarray | pa.StringArray) -> bytes | memoryview:
    if isinstance(values, np.ndarray):
        return values.data
    return "\0".join(values.to_pylist()).encode()


def _checksum(arrays: dict[str, Any], after_each: Callable[[], None] = lambda: None) -> str:
    checksum = 0
    for values in arrays.values():
        checksum = zlib.crc32(_content(values), checksum)
        after_each()
    return f"{checksum:08x}"
