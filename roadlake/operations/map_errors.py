"""The report of where the active map is wrong: when it is due, and its way into PostGIS.

Sensors import this module, so the heavy parts are imported where they are used.
"""

import json
import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from roadlake.archive.erasure_progress import erasure_state
from roadlake.base.clock import ALWAYS, DAY_MS, Period, has_passed
from roadlake.base.paced import paced
from roadlake.base.parquet import Among
from roadlake.lake.catalog.database import set_fact
from roadlake.project import Project
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.results import Results
from roadlake.roads.windows import LOAD_TARGET
from roadlake.settings.choices import MIN_VEHICLES

log = logging.getLogger(__name__)

_FACT = "map_errors"
_FILES_PER_REPORT = 100


def map_errors(
    project: Project, period: Period = ALWAYS, min_vehicles: int = MIN_VEHICLES
) -> pa.Table:
    """On the map of the period's end. With no period, over the newest `traffic.history_days`."""
    from roadlake.matching.map_errors import DISPUTE_COLUMNS, find_map_errors

    active = project.result_sets.serving_at(period.end - 1)
    if period == ALWAYS:
        days = project.settings.traffic.history_days
        period = Period(start=project.result_sets.oldest_of_newest_days(active, days))
    results = Results(project.lake, active)

    def pieces() -> Iterator[pa.Table]:
        parts = results.parts("pieces", period)
        for number, table in enumerate(results.read_each(parts, columns=DISPUTE_COLUMNS), 1):
            yield table
            if number % _FILES_PER_REPORT == 0:
                log.info("Read %d of %d files of matches", number, len(parts))

    def traversals(segments: np.ndarray) -> np.ndarray:
        found, among = np.zeros(len(segments)), Among("segment", segments.tolist())
        parts = results.parts("speeds", period) if len(segments) else []
        for speeds in results.read_each(parts, among, ["window_start", "segment", "traversals"]):
            places = np.searchsorted(segments, speeds["segment"].to_numpy())
            np.add.at(found, places, speeds["traversals"].to_numpy())
        return found

    return find_map_errors(project.maps.graph(active.map_id), pieces(), traversals, min_vehicles)


def kept_map_errors(project: Project) -> tuple[pa.Table, bool]:
    """For those who ask often: the report, and whether it lacks the newest matches."""
    active = project.result_sets.require_active()
    days = project.result_sets.days(active, ALWAYS, project.settings.traffic.history_days)
    with project.lake.catalog.read() as tx:
        key = _FACT, project, active.id, erasure_state(tx)
    return paced(key, [day.changes for day in days], lambda: map_errors(project))


def publish(project: Project) -> pa.Table:
    """Make the report, and put it into PostGIS if the project has that."""
    active = project.result_sets.require_active()
    inputs, errors = _inputs(project, active), map_errors(project)
    if url := project.settings.postgis:
        from roadlake.roads.postgis.database import open_database

        with open_database(url.get_secret_value(), project.lake.ownership) as database:
            database.replace_map_errors(active.id, errors)
    with (catalog := project.lake.catalog).write() as tx:
        set_fact(tx, _FACT, json.dumps([*inputs, catalog.now_ms()]))
    return errors


def is_due(project: Project, at_once: bool) -> bool:
    """It reads many days, so new matches wait a day for it, unless `at_once`."""
    if (active := project.result_sets.active()) is None:
        return False
    place, version = _inputs(project, active)
    last_place, last_version, made_at = json.loads(project.lake.catalog.fact(_FACT) or "[null,0,0]")
    if last_place != place:
        return bool(version or last_place)
    has_waited = at_once or has_passed(DAY_MS, made_at, project.lake.catalog.now_ms())
    return has_waited and last_version != version


def _inputs(project: Project, active: ResultSet) -> tuple[str, int]:
    days = project.result_sets.days(active, ALWAYS, project.settings.traffic.history_days)
    place = f"{active.id} {project.lake.catalog.fact(LOAD_TARGET)}"
    return place, sum(day.versions["measured"] for day in days)
