"""Requests to `osrm-routed`. No message or log holds a position, or more of the URL than a host."""

import logging
import threading
from typing import Any

import httpx
import numpy as np

from roadlake.base.http_client import http_client
from roadlake.base.retry import despite
from roadlake.matching.engine import EngineError

log = logging.getLogger(__name__)

REQUESTS_AT_ONCE = 8
_USUAL_LIMIT = 100
_TRIES, _FIRST_WAIT_S = 4, 0.4
_TIMEOUT_S, _PROBE_TIMEOUT_S = 20, 5
_FAILURES_IN_A_ROW = 2 * REQUESTS_AT_ONCE
_OUTCOMES = ("Ok", "NoMatch", "NoSegment")
_REFUSALS = ("TooBig", "InvalidUrl", "InvalidQuery", "InvalidValue", "InvalidOptions")
_MATCH_OPTIONS = "overview=false&annotations=nodes,distance&gaps=ignore"

Answer = dict[str, Any]


class _TooBigError(EngineError):
    """The request is over one of the server's limits."""


class _PassingError(Exception):
    """The next request may be answered."""


class OsrmServer:
    """Safe to share among threads. Once it seems to be down, every request fails at once."""

    def __init__(self, url: str) -> None:
        try:
            given = httpx.URL(url)
        except httpx.InvalidURL:
            raise EngineError("The URL of OSRM is not valid. Check `matching.url`.") from None
        self.name = f"OSRM at {given.netloc.decode()}"
        self._root = f"{given.scheme}://{given.netloc.decode()}{given.path.rstrip('/')}"
        self._query = "&".join(filter(None, ["generate_hints=false", given.query.decode()]))
        self._http = http_client(auth=(given.username, given.password) if given.userinfo else None)
        self._lock = threading.Lock()
        self._failures_in_a_row = 0
        self.is_down = False
        #: Why a trace failed last.
        self.problem: str | None = None

    def close(self) -> None:
        self.is_down = True
        self._http.close()

    def nearest(self, lon: float, lat: float, count: int) -> list[Answer]:
        answer = self._ask("nearest", f"{lon:.6f},{lat:.6f}", f"number={count}", _PROBE_TIMEOUT_S)
        return answer.get("waypoints", [])

    def most_positions(self) -> int:
        """How many a match may have: the usual limit, or the server's lower one."""
        fits, too_many, trying = 2, _USUAL_LIMIT + 1, _USUAL_LIMIT
        while fits + 1 < too_many:
            try:
                self._probe(trying)
                fits = trying
            except _TooBigError:
                too_many = trying
            trying = (fits + too_many) // 2
        return fits

    def match(
        self, lon: np.ndarray, lat: np.ndarray, seconds: np.ndarray, noise_m: np.ndarray
    ) -> Answer | None:
        """None if the request failed."""
        if self.is_down:
            return None
        positions = ";".join(map("{:.6f},{:.6f}".format, lon.tolist(), lat.tolist()))
        times = ";".join(map(str, seconds.tolist()))
        radiuses = ";".join(map("{:.1f}".format, noise_m.tolist()))
        options = f"{_MATCH_OPTIONS}&timestamps={times}&radiuses={radiuses}"
        try:
            answer = self._ask("match", positions, options, _TIMEOUT_S)
        except EngineError as error:
            self._note_failure(error)
            return None
        self._failures_in_a_row = 0
        return answer

    def _note_failure(self, error: EngineError) -> None:
        """Tell a trace that fails from a server that does."""
        with self._lock:
            if self.is_down:
                return
            if str(error) != self.problem:
                log.warning("%s", error)
            self.problem = str(error)
            self._failures_in_a_row += 1
            try:
                self._probe(2)
                self.is_down = self._failures_in_a_row >= _FAILURES_IN_A_ROW
            except EngineError:
                self.is_down = True

    def _probe(self, positions: int) -> None:
        self._ask("match", ";".join(["0,0"] * positions), _MATCH_OPTIONS, _PROBE_TIMEOUT_S)

    def _ask(self, service: str, positions: str, options: str, timeout_s: float) -> Answer:
        url = f"{self._root}/{service}/v1/driving/{positions}?{options}&{self._query}"

        def send() -> Answer:
            try:
                response = self._http.get(url, timeout=timeout_s)
            except httpx.TimeoutException:
                raise
            except httpx.RequestError as error:
                raise _PassingError(f"cannot be reached ({type(error).__name__})") from None
            if response.status_code >= 500 or response.status_code == 429:
                raise _PassingError(f"answered HTTP {response.status_code}")
            return self._answer(response)

        try:
            return despite(
                _PassingError, send, _TRIES, _FIRST_WAIT_S, unless=lambda _: self.is_down
            )
        except httpx.TimeoutException:
            cause = f"did not answer within {timeout_s} s"
        except _PassingError as error:
            cause = str(error)
        raise EngineError(f"{self.name} {cause}. Check that it runs, and its URL.")

    def _answer(self, response: httpx.Response) -> Answer:
        try:
            answer = response.json()
            code = answer["code"]
        except (ValueError, KeyError, TypeError):
            code = None
        if code in _OUTCOMES:
            return answer
        # The server's own message may quote the request.
        if code == "TooBig":
            raise _TooBigError(
                f"{self.name} refused a request as too big. Leave its `--max-matching-radius` "
                "and `--max-nearest-size` at their defaults."
            )
        cause = code if code in _REFUSALS else f"HTTP {response.status_code}, and not as OSRM does"
        raise EngineError(
            f"{self.name} answered {cause}. Check the URL: it ends before /match, and holds any "
            "user and password, like http://user:password@127.0.0.1:5000."
        )
