"""The shared traces whose true routes are known, and the score of a match against them."""

import itertools
import lzma
import math
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import shapely

from roadlake.base.fixes import FIXES, UTC_TIME
from roadlake.maps.earth import to_xyz_m
from roadlake.maps.runs import expand_runs
from roadlake.maps.segments import segment_points
from roadlake.matching.matcher import match_windows
from roadlake.matching.paths import piece_geometries, piece_nodes
from roadlake.roads.speeds import describe_speeds, measure_speeds
from roadlake.settings.matching import MatchingSettings
from roadlake.web.map_page.drawing import BAND_LIMITS

_ROAD = ["way_id", "from_node", "to_node"]


class Drives(NamedTuple):
    map: object  # path
    fixes: pa.Table
    routes: dict  # for each vehicle, the pairs of OSM nodes that it drove, in order
    profile: str = "car"


def fixes_table(vehicle_id, lon, lat, seconds, **optional):
    columns = {
        "vehicle_id": pa.array(vehicle_id).cast(pa.string()),
        "lon": lon,
        "lat": lat,
        "timestamp": pa.array(np.rint(np.asarray(seconds) * 1000).astype(np.int64), UTC_TIME),
    }
    absent = {name: pa.nulls(len(lon), pa.float32()) for name in FIXES.names[4:]}
    return pa.table(columns | absent | optional, schema=FIXES)


def _read_csv(path):
    return pyarrow.csv.read_csv(pa.BufferReader(lzma.decompress(path.read_bytes())))


def read_fixes(path, vehicle="vehicle_id"):
    table = _read_csv(path)
    return fixes_table(*(table[name].to_numpy() for name in (vehicle, "lon", "lat", "timestamp")))


def baltimore(data, interval_s):
    name = f"baltimore-sim-{interval_s}s"
    routes = {
        str(row["vehicle_id"]): list(itertools.pairwise(map(int, row["osm_node_ids"].split())))
        for row in _read_csv(data / f"truth/{name}.routes.csv.xz").to_pylist()
    }
    fixes = read_fixes(data / f"traces/{name}.csv.xz")
    return [Drives(data / "osm/baltimore-car.osm.pbf", fixes, routes)]


@cache
def _read_track(folder):
    return [np.loadtxt(next(folder.glob(f"*.{kind}.xz"))) for kind in ("track", "arcs", "route")]


def kubicka(data, interval_s):
    """Each track has its own map. Thinning keeps the first fix of each interval, and the last."""
    tracks = []
    for folder in sorted((data / "truth/kubicka").iterdir()):
        track, arcs, route = _read_track(folder)
        if interval_s > 1:
            _, firsts = np.unique((track[:, 2] - track[0, 2]) // interval_s, return_index=True)
            track = track[np.union1d(firsts, [len(track) - 1])]
        pairs = list(map(tuple, (arcs[route.astype(int)].astype(int) + 1).tolist()))
        fixes = fixes_table([folder.name] * len(track), *track.T.copy())
        tracks.append(Drives(next(folder.glob("*.osm.pbf")), fixes, {folder.name: pairs}))
    return tracks


def matched_paths(graph, pieces):
    """For each vehicle, the lists of OSM nodes that it was matched to."""
    paths = {}
    nodes = piece_nodes(graph, pieces).to_pylist()
    for vehicle_id, path in zip(pieces["vehicle_id"].to_pylist(), nodes, strict=True):
        paths.setdefault(vehicle_id, []).append(path)
    return paths


def node_positions(graph):
    xyz_m = to_xyz_m(graph.point_lon_e7 / 1e7, graph.point_lat_e7 / 1e7)
    return dict(zip(graph.point_node.tolist(), xyz_m.tolist(), strict=True))


def mismatch_m(positions, routes, paths):
    """Newson and Krumm's route mismatch: metres wrongly added or missed, and true metres.

    The first and last true pair of nodes are only partly driven, and count for neither.
    """

    def metres(pairs):
        return sum(count * math.dist(positions[a], positions[b]) for (a, b), count in pairs.items())

    wrong_m = true_m = 0
    for vehicle_id, route in routes.items():
        true, ends = Counter(route[1:-1]), Counter([route[0], route[-1]])
        found = Counter(
            pair for path in paths.get(vehicle_id, []) for pair in itertools.pairwise(path)
        )
        wrong_m += metres(found - true - ends) + metres(true - found)
        true_m += metres(true)
    return np.array([wrong_m, true_m])


def true_paths(graph, truth):
    """`Drives.routes` for a simulated fleet."""
    routes = {}
    truth = truth.sort_by([("vehicle_id", "ascending"), ("entered", "ascending")])
    points, bounds = segment_points(graph, truth["segment"].to_numpy())
    nodes = np.split(graph.point_node[points], bounds[1:-1])
    for vehicle_id, segment_nodes in zip(truth["vehicle_id"].to_pylist(), nodes, strict=True):
        routes.setdefault(vehicle_id, []).extend(itertools.pairwise(segment_nodes.tolist()))
    return routes


def speed_errors(graph, truth, speeds):
    """For each segment that was driven and measured: relative error, length, true traversals."""

    def per_segment(table, values):
        return np.bincount(table["segment"], values, minlength=graph.segment_count)

    elapsed_ms = truth["left"].cast(pa.int64()).to_numpy() - truth["entered"].cast(pa.int64())
    true_m = per_segment(truth, truth["distance_m"])
    true_s = per_segment(truth, elapsed_ms / 1000 - truth["parked_s"])
    found_m, found_s = (per_segment(speeds, speeds[name]) for name in ("distance_m", "duration_s"))
    both = (true_m > 0) & (true_s > 0) & (found_s > 0)
    errors = (found_m[both] / found_s[both]) / (true_m[both] / true_s[both]) - 1
    return errors, graph.segment_length_m[both], per_segment(truth, None)[both]


def match_by_window(graph, fixes, minutes, threads=None):
    """Match every window that has a fix."""
    width_ms = minutes * 60_000
    starts_ms = np.unique(fixes["timestamp"].cast(pa.int64()).to_numpy() // width_ms) * width_ms
    settings = MatchingSettings(window=f"{minutes} min")
    return match_windows(graph, fixes, starts_ms, settings, threads)


def kmh_by_way(graph, fixes, minutes=5):
    """The speeds of each way's segments and windows."""
    speeds = measure_speeds(match_by_window(graph, fixes, minutes).pieces)
    return (
        describe_speeds(graph, speeds)
        .to_pandas()
        .groupby("way_id")["speed_kmh"]
        .agg(list)
        .to_dict()
    )


def totals(pieces):
    """Matched metres and seconds."""
    start_ms, end_ms = (pieces[name].cast(pa.int64()).to_numpy() for name in ("start", "end"))
    return np.array([pieces["distance_m"].to_numpy().sum(), (end_ms - start_ms).sum() / 1000])


class Honesty(NamedTuple):
    #: Of the published metres, those on a segment that nobody drove in that window.
    invented: float
    #: Of the rows on segments of 200 m or more, those whose speed is off by over a quarter.
    far_off: float
    #: Of the metres truly driven on the map's roads, those that were published.
    counted: float


def beside_truth(drive, speeds, interval_s, window_ms=300_000):
    """Published rows with their true `m` and `s`, and the true rows.

    A step belongs to the window in which it ends, so a vehicle's truth is cut at its last fixes. A
    row is invented if no vehicle was on its segment within one interval of that time.
    """
    true, fixes, interval_ms = drive.truth.to_pandas(), drive.fixes.to_pandas(), 1000 * interval_s
    beat_ms = pd.Series(_ms(drive.fixes["timestamp"]) % interval_ms).groupby(fixes["vehicle_id"])
    beat_ms = beat_ms.agg(lambda times: times.mode()[0])[true["vehicle_id"]].to_numpy()
    entered, stopped, resumed, left = (
        _ms(drive.truth[name]) + interval_ms - beat_ms
        for name in ("entered", "stopped", "resumed", "left")
    )
    first, last = (entered - interval_ms) // window_ms, (left + interval_ms) // window_ms
    row, later = expand_runs(last - first + 1)
    start = (first[row] + later) * window_ms

    def seconds(*ends):
        since, until = (np.clip(end[row], start, start + window_ms) for end in ends)
        return (until - since) / 1000

    moving_s = seconds(entered, stopped) + seconds(resumed, left)
    mps = true["distance_m"].to_numpy() * 1000 / np.maximum(left - entered - (resumed - stopped), 1)
    waiting_s = seconds(stopped, resumed) * (true["parked_s"].to_numpy() == 0)[row]
    true = true[_ROAD].iloc[row].assign(start=start, m=moving_s * mps[row], s=moving_s + waiting_s)
    true = true.groupby([*_ROAD, "start"]).sum()
    found = speeds.select([*_ROAD, "length_m", "distance_m", "duration_s"]).to_pandas()
    return found.assign(start=_ms(speeds["window_start"])).join(true, [*_ROAD, "start"]), true


def honesty(drive, speeds, interval_s):
    """Of described speeds, against the simulator."""
    found, true = beside_truth(drive, speeds, interval_s)
    is_driven = found["m"].notna()
    long = found[(found["length_m"] >= 200) & (found["s"] > 0)]
    error = long["distance_m"] / long["duration_s"] / (long["m"] / long["s"]).clip(lower=0.03) - 1
    published_m = found.groupby(_ROAD)["distance_m"].sum()
    true_m = true.groupby(_ROAD)["m"].sum()
    return Honesty(
        invented=found["distance_m"][~is_driven].sum() / found["distance_m"].sum(),
        far_off=(error.abs() > 0.25).mean(),
        counted=true_m.clip(upper=published_m.reindex(true_m.index, fill_value=0)).sum()
        / true_m.sum(),
    )


def _ms(times):
    return times.cast(pa.int64()).to_numpy()


def seam_jumps_m(graph, pieces):
    """How far apart two windows put the fix at which their pieces meet."""
    pieces = pieces.sort_by([("vehicle_id", "ascending"), ("start", "ascending")])
    lines, vehicle = (
        shapely.from_wkb(piece_geometries(graph, pieces)),
        pieces["vehicle_id"].to_numpy(),
    )
    meets = (vehicle[1:] == vehicle[:-1]) & (_ms(pieces["start"])[1:] == _ms(pieces["end"])[:-1])
    ends, starts = (
        to_xyz_m(*shapely.get_coordinates(shapely.get_point(some[meets], point)).T)
        for some, point in ((lines[:-1], -1), (lines[1:], 0))
    )
    return np.linalg.norm(ends - starts, axis=1)


def share_not_flowing(project, time):
    """Of the length of the roads that were ever driven, as the speed map draws them then."""
    rows = project.speeds.at(time, min_vehicles=1).to_arrow().to_pandas()
    is_slow = rows["speed_kmh"] <= BAND_LIMITS[0] * rows["free_flow_kmh"]
    return rows["length_m"][is_slow].sum() / rows["length_m"].sum()
