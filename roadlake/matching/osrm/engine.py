"""The `Engine` that asks OSRM."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np

from roadlake.maps.earth import to_lon_lat
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.matching.engine import FAILED, ChosenRoutes, EngineError, builtin_engine
from roadlake.matching.kernels.anchors import PASSING_MS
from roadlake.matching.kernels.records import OFF_ROAD, OUTLIER
from roadlake.matching.osrm.lines import LineFinder
from roadlake.matching.osrm.routes import MovedRoadError, routes_of
from roadlake.matching.osrm.same_map import check_map, different_map
from roadlake.matching.osrm.server import REQUESTS_AT_ONCE, OsrmServer
from roadlake.matching.osrm.steps import OsrmStep, append_steps, chunks_of, steps_of
from roadlake.settings.matching import MatchingSettings

# OSRM looks three deviations far, and maps are off by more than a good receiver is.
_LEAST_NOISE_M = 10.0

_lines_of = lru_cache(maxsize=2)(LineFinder)


@dataclass(frozen=True)
class OsrmEngine:
    server: OsrmServer
    pool: Executor
    limit: int

    def __call__(self, graph: RoadGraph, anchors: np.ndarray) -> ChosenRoutes:
        steps, failed = self._steps(anchors)
        try:
            routes = routes_of(_lines_of(graph), steps, len(anchors))
        except MovedRoadError:
            raise different_map(self.server, "a road lies elsewhere") from None
        reasons = routes.stops["reason"]
        reasons[failed] = FAILED
        left_out = np.flatnonzero(reasons == OUTLIER)
        reasons[left_out[_is_off_road(graph, anchors[left_out])]] = OFF_ROAD
        return routes

    def _steps(self, anchors: np.ndarray) -> tuple[list[OsrmStep], np.ndarray]:
        """Also flags the anchors of each trace of which a request failed."""
        lon, lat = to_lon_lat(np.column_stack([anchors[axis] for axis in "xyz"]))
        noise_m = np.maximum(anchors["noise_m"], _LEAST_NOISE_M)
        seconds = _seconds(anchors)

        def ask(chunk: np.ndarray) -> list[OsrmStep] | None:
            times = np.maximum(seconds[chunk] - seconds[chunk[0]], np.arange(len(chunk)))
            answer = self.server.match(lon[chunk], lat[chunk], times, noise_m[chunk])
            return None if answer is None else steps_of(chunk, answer)

        bounds = [*np.flatnonzero(run_starts(anchors["stretch"])).tolist(), len(anchors)]
        stretches = [chunks_of(first, end, self.limit) for first, end in pairwise(bounds)]
        answers = self.pool.map(ask, [chunk for chunks in stretches for chunk in chunks])
        steps, failed_traces = [], []
        for chunks in stretches:
            found = [each for each in islice(answers, len(chunks)) if each is not None]
            if len(found) < len(chunks):
                failed_traces.append(anchors["trace"][chunks[0][0]])
                continue
            for (before, chunk), later in zip(pairwise(chunks), found[1:], strict=True):
                append_steps(found[0], later, range(chunk[0], before[-1] + 1))
            steps += found[0]
        failed = np.isin(anchors["trace"], failed_traces)
        return [step for step in steps if not failed[step.start]], failed


@contextmanager
def osrm_engine(
    settings: MatchingSettings, graph: RoadGraph, earlier: RoadGraph | None = None
) -> Iterator[OsrmEngine]:
    """Raises `EngineError` unless the server answers and has this map, not the `earlier` one."""
    if settings.url is None:
        raise EngineError("Keep `matching.url` until other results have replaced those of OSRM.")
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        with closing(OsrmServer(settings.url.get_secret_value())) as server:
            limit = server.most_positions()
            earlier_lines = _lines_of(earlier) if earlier else None
            check_map(server, pool, graph, earlier_lines)
            yield OsrmEngine(server, pool, limit)
            # It may have been started on another map meanwhile.
            if not server.is_down:
                check_map(server, pool, graph, earlier_lines)
    finally:
        pool.shutdown(cancel_futures=True)


def check_server(settings: MatchingSettings, graph: RoadGraph) -> str:
    """For `roadlake doctor`."""
    with osrm_engine(settings, graph) as engine:
        return f"{engine.server.name} has the active map, and takes {engine.limit} fixes at a time"


def _seconds(anchors: np.ndarray) -> np.ndarray:
    """Whole and rising, as OSRM needs them, and without the time spent standing."""
    passing_ms = np.minimum(anchors["leave_ms"] - anchors["arrive_ms"], PASSING_MS)
    between_ms = anchors["arrive_ms"] - np.roll(anchors["leave_ms"], 1)
    step_ms = between_ms + (passing_ms + np.roll(passing_ms, 1)) // 2
    return np.cumsum(np.maximum(-(-step_ms // 1000), 1))


def _is_off_road(graph: RoadGraph, anchors: np.ndarray) -> np.ndarray:
    """OSRM does not say why it left a position out, so our own search for roads does."""
    alone = anchors.copy()
    alone["stretch"] = np.arange(len(alone))
    return builtin_engine(graph, alone).stops["reason"] == OFF_ROAD
