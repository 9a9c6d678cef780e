"""The chores that keep a project small and restorable. Each is safe beside live work."""

import json
from collections.abc import Callable
from functools import partial

from roadlake.archive.expiry import expire
from roadlake.archive.layer import Layer
from roadlake.archive.retiming import index_each_time
from roadlake.archive.rewriting import compact
from roadlake.base.clock import DAY_MS, HOUR_MS, Period
from roadlake.base.failures import each_alone
from roadlake.lake.catalog.database import set_fact
from roadlake.lake.snapshots import last_snapshot_ms
from roadlake.project import Project
from roadlake.roads.results import Results

_PROBLEMS_FACT = "upkeep_problems"


def upkeep_is_due(project: Project) -> bool:
    return project.lake.catalog.now_ms() - last_snapshot_ms(project.lake) >= HOUR_MS


def expire_records(project: Project) -> int:
    def of_layer(layer: Layer) -> int:
        return expire(layer, first=partial(_match_for_the_last_time, project, layer))

    return sum(each_alone(project.layers, of_layer))


def index_times(project: Project) -> int:
    return sum(each_alone(project.layers, index_each_time))


def compact_files(project: Project) -> int:
    """Returns how many fewer files there are."""
    chores: list[Callable[[], int]] = [partial(_compact_results, project)]
    chores += [partial(compact, layer) for layer in project.layers]
    return sum(each_alone(chores, lambda chore: chore()))


def upkeep_problems(project: Project) -> list[str]:
    """What failed in the last upkeep."""
    return list(json.loads(project.lake.catalog.fact(_PROBLEMS_FACT) or "[]"))


def store_upkeep_problems(project: Project, problems: list[str]) -> None:
    with project.lake.catalog.write() as tx:
        set_fact(tx, _PROBLEMS_FACT, json.dumps(problems))


def _match_for_the_last_time(project: Project, layer: Layer, days: set[int]) -> None:
    """After a long stop, upkeep may come before the run that would have matched these fixes."""
    project.result_sets.follow_settings()
    if sets := [each for each in project.result_sets.all() if each.layer == layer.name]:
        reach = max(each.window_ms + each.before_ms + each.after_ms for each in sets)
        for day in days:
            project.pipeline.run("matched", Period(day - reach, day + DAY_MS + reach))


def _compact_results(project: Project) -> int:
    catalog, sets = project.lake.catalog, project.result_sets.all()
    since_ms, began_ms = int(catalog.fact("compacted_at") or 0), catalog.now_ms()
    saved = each_alone(sets, lambda each: Results(project.lake, each).compact(since_ms))
    with catalog.write() as tx:
        set_fact(tx, "compacted_at", str(began_ms))
    return sum(saved)
