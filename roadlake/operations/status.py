"""Where a project stands: what is archived, what waits, and what went wrong."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from roadlake.apps.declarations import failed_entities
from roadlake.archive.erasure_progress import is_erasure_unfinished
from roadlake.archive.landing import checked_lag
from roadlake.archive.layer import Layer
from roadlake.archive.slow_clock import clock_problem
from roadlake.archive.totals import incidents_of, totals
from roadlake.base.clock import iso_time
from roadlake.errors import RoadlakeError
from roadlake.operations.promotion import left_without_layers
from roadlake.operations.upkeep import upkeep_problems
from roadlake.project import Project
from roadlake.roads.days import TOO_LATE, totals_of
from roadlake.roads.due import Due
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.waiting import waiting
from roadlake.roads.windows import gathering
from roadlake.tables.published import published_tables


def status(project: Project) -> dict[str, Any]:
    every = [view.result_sets for view in project.by_profile()]
    sums = {sets.profile: _totals(sets) for sets in every if sets.active()}
    report: dict[str, Any] = {
        "layers": {layer.name: _layer_status(project, layer) for layer in project.layers},
        "maps": [asdict(m) | {"added_at": iso_time(m.added_at)} for m in project.maps.all()],
        "windows_waiting": windows_waiting(project),
        "retries": [asdict(wait) for sets in every for wait in waiting(sets)],
        "notices": list(_notices(project, every)),
        "results": sums.get("car"),
        "other_profiles": {profile: each for profile, each in sums.items() if profile != "car"},
    }
    if late := sum(each["too_late"] for each in sums.values()):
        report["notices"].append(f"{late:,} fixes are {TOO_LATE}")
    return report


def windows_waiting(project: Project) -> int:
    return sum(sum(Due(view.result_sets).days().values()) for view in project.by_profile())


def rejects_problem(layer: str, rejected: int) -> str:
    return (
        f"The tables of {layer} lack {rejected:,} messages that were set aside. The table "
        "roadlake_rejects says why. Mend the table or the handler, and run "
        f"`roadlake quarantine replay {layer}`."
    )


def _totals(sets: ResultSets) -> dict[str, int]:
    with sets.lake.catalog.read() as tx:
        return totals_of(tx, sets.profile, "windows", "fixes", "matched", "speeds")


def _notices(project: Project, every: list[ResultSets]) -> Iterator[str]:
    with project.lake.catalog.read() as tx:
        unfinished = is_erasure_unfinished(tx)
        windows, until = gathering(tx, project.lake.catalog.now_ms())
    if windows:
        yield (
            f"Old windows that wait for more late data: {windows:,}. `roadlake up` matches them "
            f"by {iso_time(until)}, and `roadlake run` at once."
        )
    if unfinished:
        yield "An erasure is not finished. Upkeep goes on with it: roadlake run --upkeep"
    yield from filter(None, dict.fromkeys(map(clock_problem, project.layers)))
    yield from failed_entities(project.lake.catalog, project.settings.apps).values()
    avro = {name for name, layer in project.settings.layers.items() if layer.format == "avro"}
    for name, row in published_tables(project.lake).items():
        if row.problem and name not in avro:
            state = "behind" if row.document else "not published"
            yield f"The Iceberg table {name} is {state}. {row.problem}"
    if problems := upkeep_problems(project):
        yield "\n".join(["The last upkeep did all its work but this:", *problems])
    for profile in left_without_layers(project):
        yield (
            f"No layer has the profile {profile} any more. Its results stay, and hold up a change "
            "of map until you let them go with `roadlake map promote MAP --force`."
        )
    actives = ((sets, sets.active()) for sets in every if sets.has_layers)
    if active := next((each for sets, each in actives if each and not sets.is_current(each)), None):
        yield (
            "The results are still those of the earlier `matching` settings or release. The new "
            "ones take over once they have caught up, unless they match far less; see "
            f"`roadlake map diff {active.map_id}`."
        )


def _layer_status(project: Project, layer: Layer) -> dict[str, Any]:
    counted, incidents = totals(layer), incidents_of(layer)
    report: dict[str, Any] = {
        "rows": counted.rows,
        "quarantined": counted.quarantined,
        "lag": 0,
        "lost_offsets": sum(incident.lost_offsets for incident in incidents),
        "incidents": [{"at": iso_time(i.at), "message": i.message} for i in incidents],
        "problems": [],
    }
    try:
        with layer.lake.catalog.read() as tx:
            layer.check_readable(tx)
    except RoadlakeError as error:
        report["problems"].append(str(error))
    if project.settings.layers[layer.name].postgis:
        try:
            report["rejected"] = project.feature_tables(layer.name).rejected()
        except RoadlakeError as error:
            report["rejected"] = None
            report["problems"].append(str(error))
        if report["rejected"]:
            report["problems"].append(rejects_problem(layer.name, report["rejected"]))
    if project.is_streamed(layer.name):
        try:
            report["lag"] = checked_lag(layer, project.kafka)
        except RoadlakeError as error:
            report["lag"] = None
            report["problems"].append(str(error))
    return report
