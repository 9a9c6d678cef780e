"""Which days have windows or trips to do, or results that Dagster has not heard of?"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dagster as dg

from platform_defs.assets.partitions import span_of
from platform_defs.assets.roads import RECIPE_TAG, STAGE_OF, DayOptions, MatchOptions, report_of
from platform_defs.assets.trips import TRIP_ASSETS, TRIP_STEP, TripOptions
from platform_defs.sensors.watch import Moment, Watch, Work
from roadlake.base.clock import DAY_MS, HOUR_MS, Period
from roadlake.base.shards import WHOLE, Shard, shards_of
from roadlake.roads.days import in_runs
from roadlake.roads.due import Due, Scope
from roadlake.settings.base import milliseconds
from roadlake.settings.choices import of_profile

# For this long after midnight, yesterday still counts as live.
_LIVE_MS = HOUR_MS
# A run shows its days as done only when it ends, so short ones show progress.
_DAYS_PER_RUN: dict[Scope, int] = {"live": 1, "backlog": 7}
_DAYS_PER_REPORT = 31
_MATCHING, *_FINISHING = STAGE_OF


def due_windows_watch(job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work | str]:
        """Asks for the newest day that is due. History has its own lane, apart from live days."""
        known, due = span_of(days), due_now(now, "live")
        to_match, to_finish = due.days_to_match(), due.days_to_finish()
        yield from day_work(now, job.name, known, due, to_match, to_finish)
        busy = {*to_match, *to_finish}
        untold = set(due.days_to_count())
        for asset in STAGE_OF:
            untold.update(report_of(now.project, now.instance, asset).behind())
        # A window's own run does its trips, so that of a large fleet is given time to come.
        slack_ms, fleet = milliseconds(now.project.settings.matching.window), now.project.trip_days
        trips = {*fleet.due(paced=due.paced, slack_ms=slack_ms), *fleet.unloaded()}
        if min(busy | untold | trips, default=known.start) < known.start:
            yield "Older days have arrived. Reload the definitions to work on them."
        trips -= untold - busy  # Those runs do the trips too.
        for lane in ("live", "history"):
            ours = [day for day in _within(known, untold - busy) if lane_of(now, day) == lane]
            for run in in_runs(ours, _DAYS_PER_REPORT):
                yield _work(now, job.name, "live", lane, run, list(STAGE_OF), until_done=True)
            ours = [day for day in _within(known, trips) if lane_of(now, day) == lane]
            for run in in_runs(ours, _DAYS_PER_REPORT):
                yield _work(now, job.name, "live", lane, run, [TRIP_STEP], until_done=True)

    return Watch("due_windows", find, [job])


def lane_of(now: Moment, day: int) -> str:
    return "live" if day > now.project.lake.catalog.now_ms() - _LIVE_MS - DAY_MS else "history"


def due_now(now: Moment, scope: Scope) -> Due:
    return Due(now.project.result_sets, scope, paced=not now.is_last_chance)


def day_work(
    now: Moment, job: str, known: Period, due: Due, to_match: list[int], to_finish: list[int]
) -> Iterator[Work]:
    """With workers, live days are split by vehicle and others by day, and speeds follow apart."""
    scope, settings, work = due.scope, now.project.settings, partial(_work, now, job, due.scope)
    to_match, to_finish = _within(known, to_match), _within(known, to_finish)

    def lane(day: int) -> str:
        name = "rematch" if scope == "backlog" else lane_of(now, day)
        is_split = now.has_workers and name != "live"
        return f"{name}{day // DAY_MS % settings.dagster.lanes}" if is_split else name

    if not now.has_workers:
        for run in in_runs({*to_match, *to_finish}, _DAYS_PER_RUN[scope]):
            yield work(lane(run[0]), run, list(STAGE_OF))
        return
    for day in to_finish:
        # The GeoPackage belongs in the project's folder.
        yield work(f"{lane(day)} speeds", [day], _FINISHING, on_worker=bool(settings.postgis))
    for day in to_match:
        for shard in shards_of(settings.dagster.shards) if lane(day) == "live" else [WHOLE]:
            if shard == WHOLE or day in replace(due, shard=shard).days_to_match():
                yield work(f"{lane(day)} {shard}", [day], [_MATCHING], shard, on_worker=True)


def _work(
    now: Moment,
    job: str,
    scope: Scope,
    lane: str,
    days: list[int],
    assets: list[str],
    shard: Shard = WHOLE,
    **others: bool,
) -> Work:
    options = dict.fromkeys(assets, DayOptions(redo=False, scope=scope))
    paced, is_whole = not now.is_last_chance, len(assets) == len(STAGE_OF)
    if is_whole or TRIP_STEP in assets:
        options[TRIP_STEP] = TripOptions(redo=False, scope=scope, paced=paced)
    if _MATCHING in assets:
        options[_MATCHING] = MatchOptions(redo=False, scope=scope, shard=str(shard), paced=paced)
    tags = ((RECIPE_TAG, now.project.result_sets.recipe_id),) if others.get("on_worker") else ()
    options = {of_profile(name, now.project.profile): each for name, each in options.items()}
    names = (
        of_profile(n, now.project.profile) for n in (TRIP_ASSETS if TRIP_STEP in assets else assets)
    )
    keys = None if is_whole else tuple(map(dg.AssetKey, names))
    return Work(job, lane, tuple(days), keys, options, tags, **others)


def _within(known: Period, days: Iterable[int]) -> list[int]:
    return [day for day in days if known.start <= day < known.end]
