"""The chores that keep a project small and restorable. Each is safe beside live work."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from roadlake.apps.usage import STANDALONE_TABLES, has_jar_since_snapshot
from roadlake.archive.compaction import compact
from roadlake.archive.expiry import expire
from roadlake.archive.layer import Layer
from roadlake.archive.retiming import index_each_time
from roadlake.archive.slow_clock import archive_what_waited
from roadlake.base.clock import DAY_MS, HOUR_MS, Period, has_passed
from roadlake.base.failures import Failures, each_alone
from roadlake.errors import RoadlakeError
from roadlake.lake.catalog.database import set_fact
from roadlake.lake.snapshots import last_snapshot_ms, take_snapshot, whole_snapshot_is_due
from roadlake.operations import full_disk, publishing
from roadlake.project import Project
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.results import Results
from roadlake.settings.base import milliseconds

log = logging.getLogger(__name__)

_PROBLEMS_FACT = "upkeep_problems"


def upkeep_is_due(project: Project) -> bool:
    return has_passed(HOUR_MS, last_snapshot_ms(project.lake), project.lake.catalog.now_ms())


def free_space(project: Project) -> int:
    """Does nothing unless storage is full. Needs no room to begin. Returns the files deleted."""
    if full_disk.has_room(project):
        return 0
    project.lake.ownership.claim()
    log.warning("Storage is full, or nearly so. Files past their `ttl` are deleted at once.")
    lake, deleted, failures = project.lake, 0, Failures()
    with failures.noting():
        full_disk.make_room(project)
    with failures.noting():
        expire_records(project)
    with failures.noting():
        # A rebuild must not list what is about to go. Otherwise a snapshot only takes more room.
        if full_disk.awaits_deletion(project) or whole_snapshot_is_due(lake):
            take_snapshot(lake)
    with failures.noting():
        deleted = full_disk.delete_expired(project) + lake.sweep()
    failures.raise_any()
    return deleted


def copy_catalog(project: Project, paced: bool) -> bool:
    """Returns whether the snapshot is whole. If `paced`, that of a large catalog seldom is."""
    lake = project.lake
    is_whole = not paced or whole_snapshot_is_due(lake) or has_jar_since_snapshot(lake.catalog)
    take_snapshot(lake, only=() if is_whole else STANDALONE_TABLES)
    return is_whole


def expire_records(project: Project) -> int:
    def of_layer(layer: Layer) -> int:
        # First, since by the clock that they came under they may seem old.
        failures = archive_what_waited(layer)
        expired = expire(layer, first=partial(_match_for_the_last_time, project, layer))
        failures.raise_any()
        return expired

    return sum(each_alone(project.layers, of_layer))


def expire_matches(project: Project) -> int:
    """Returns the number of windows that lost their traces to `matching.ttl`."""
    if (ttl := project.settings.matching.ttl) is None:
        return 0
    from roadlake.roads.fix_source import FixSource
    from roadlake.roads.trace_expiry import expire_traces  # Slow to import.

    before_ms = project.lake.catalog.now_ms() - milliseconds(ttl)

    def of_set(result_set: ResultSet) -> int:
        source = FixSource(result_set, project.layer)
        if expired := expire_traces(Results(project.lake, result_set), source, before_ms):
            project.of_profile(result_set.profile).pipeline.trips.run(Period(end=before_ms))
        return expired

    sets = (s for s in project.all_result_sets() if set(s.layers) <= project.settings.layers.keys())
    return sum(each_alone(sets, of_set))


def retire_results(project: Project) -> int:
    """Returns the number of result sets that went."""
    retired = 0
    for view in project.by_profile():
        if (gone := view.result_sets.retire()) and not view.result_sets.active():
            publishing.point_at_active(view)
            view.geopackage.unlink(missing_ok=True)
        retired += gone
    if retired:
        project.loads.tidy()
    return retired


def index_times(project: Project) -> int:
    return sum(each_alone(project.layers, index_each_time))


def compact_files(project: Project, paced: bool = False) -> int:
    """Returns how many fewer files there are."""
    chores: list[Callable[[], int]] = [partial(_compact_results, project)]
    chores += [partial(_rewrite_results, view, not paced) for view in project.by_profile()]
    chores += [partial(compact, layer, not paced) for layer in project.layers]
    return sum(each_alone(chores, lambda chore: chore()))


def upkeep_problems(project: Project) -> list[str]:
    """What failed in the last upkeep."""
    return list(json.loads(project.lake.catalog.fact(_PROBLEMS_FACT) or "[]"))


def store_upkeep_problems(project: Project, problems: list[str]) -> None:
    with project.lake.catalog.write() as tx:
        set_fact(tx, _PROBLEMS_FACT, json.dumps(problems))


def _match_for_the_last_time(project: Project, layer: Layer, days: set[int]) -> None:
    """After a long stop, upkeep may come before the run that would have matched these fixes."""
    for view in project.by_profile():
        view.result_sets.follow_settings()
        if sets := [each for each in view.result_sets.all() if layer.name in each.layers]:
            reach = max(each.window_ms + each.before_ms + each.after_ms for each in sets)
            for day in days:
                view.pipeline.run("matched", Period(day - reach, day + DAY_MS + reach))
            with suppress(RoadlakeError):  # A damaged file must not keep fixes past their `ttl`.
                view.pipeline.trips.run(Period(min(days) - DAY_MS, max(days) + 2 * DAY_MS))


def _rewrite_results(view: Project, at_once: bool) -> int:
    from roadlake.roads.compaction import rewrite_old_results  # Slow to import.

    ours = (Results(view.lake, each) for each in view.result_sets.all())
    each_alone(ours, lambda results: rewrite_old_results(results, view.maps, at_once))
    return 0


def _compact_results(project: Project) -> int:
    from roadlake.roads.compaction import compact_results  # Slow to import.

    catalog, sets = project.lake.catalog, project.all_result_sets()
    since_ms, began_ms = int(catalog.fact("compacted_at") or 0), catalog.now_ms()
    since_ms = since_ms if since_ms <= began_ms else 0  # The clock was set back.
    saved = each_alone(sets, lambda each: compact_results(Results(project.lake, each), since_ms))
    with catalog.write() as tx:
        set_fact(tx, "compacted_at", str(began_ms))
    return sum(saved)
