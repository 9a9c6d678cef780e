"""Ask a running Valhalla what lies at a place. No message holds more of the URL than a host."""

from typing import Any, NamedTuple

import httpx
import numpy as np
import shapely

from roadlake.base.retry import despite
from roadlake.errors import InputError, ServiceError
from roadlake.settings.matching import is_web_address

_TRIES, _FIRST_WAIT_S, _TIMEOUT_S = 3, 0.4, 120
# The edges that run through the place, however few others they lead to.
_EXACTLY = {"radius": 1, "search_cutoff": 5, "node_snap_tolerance": 0, "minimum_reachability": 0}


class Edge(NamedTuple):
    """Valhalla's road in one direction. Its id holds only for one build of the tiles."""

    #: Its level, tile and number there.
    id: tuple[int, int, int]
    way_id: int
    #: In driving direction.
    shape: shapely.LineString


class ValhallaServer:
    def __init__(self, http: httpx.Client, url: str) -> None:
        try:
            given = httpx.URL(url if is_web_address(url) else "")
        except httpx.InvalidURL:
            given = httpx.URL()
        if not given.host:
            raise InputError("--url must be like http://127.0.0.1:8002.")
        self.name = f"Valhalla at {given.netloc.decode()}"
        self._http, self._url = http, given.copy_with(path=f"{given.path.rstrip('/')}/locate")

    def edges_at(self, places: np.ndarray) -> list[list[Edge]]:
        """For each row of longitude and latitude."""
        locations = [{"lon": lon, "lat": lat} | _EXACTLY for lon, lat in places.tolist()]
        reply = despite(ServiceError, lambda: self._ask(locations), _TRIES, _FIRST_WAIT_S)
        try:
            answers = zip(locations, reply.json(), strict=True)
            return [list(map(_edge, answer["edges"] or [])) for _, answer in answers]
        except (ValueError, LookupError, TypeError, shapely.errors.GEOSException):
            raise ServiceError(
                f"{self.name} did not answer as Valhalla's `locate` does.\n"
                "Nothing was written. Give the address of `valhalla_service`."
            ) from None

    def _ask(self, locations: list[dict[str, float]]) -> httpx.Response:
        request = {"locations": locations, "verbose": True}
        try:
            reply = self._http.post(self._url, json=request, timeout=_TIMEOUT_S)
            if reply.is_success:
                return reply
            problem = f"answered HTTP {reply.status_code}"
        except httpx.HTTPError as error:
            problem = f"cannot be reached ({type(error).__name__})"
        raise ServiceError(
            f"{self.name} {problem}.\n"
            "Nothing was written. See that `valhalla_service` runs there, with `locate` among "
            "its `loki.actions`."
        )


def _edge(found: dict[str, Any]) -> Edge:
    level, tile, number = (int(found["edge_id"][part]) for part in ("level", "tile_id", "id"))
    if level not in (0, 1, 2) or tile < 0:
        raise ValueError
    points = _decode_polyline(found["edge_info"]["shape"])
    shape = shapely.linestrings(points if found["edge"]["forward"] else points[::-1])
    return Edge((level, tile, number), int(found["edge_info"]["way_id"]), shape)


def _decode_polyline(text: str) -> np.ndarray:
    """Longitudes and latitudes, from Google's encoding with six decimals."""
    steps, value, shift = [], 0, 0
    for code in map(ord, text):
        value, shift = value | (code - 63 & 31) << shift, shift + 5
        if code - 63 < 32:
            steps.append(~(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    return np.reshape(steps, (-1, 2)).cumsum(axis=0)[:, ::-1] / 1e6
