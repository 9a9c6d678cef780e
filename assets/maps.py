"""The base map, and the comparison that comes before a switch to another."""

import re
from functools import partial

import dagster as dg

from platform_defs.resources.project import ProjectResource
from roadlake.base.failures import each_alone
from roadlake.errors import InputError
from roadlake.project import Project
from roadlake.roads.map_inbox import Arrival, Inbox
from roadlake.roads.result_sets import ResultSet


@dg.asset(group_name="roads", kinds={"openstreetmap"})
def base_map(project: ProjectResource) -> dg.MaterializeResult:
    """The active road graph: one row per directed segment from junction to junction."""
    with project.open() as opened:
        opened.result_sets.follow_settings()
        if inbox := opened.map_inbox:
            each_alone(inbox.arrivals(), partial(_add, opened, inbox))
        active, count = opened.maps.require_active(), len(opened.maps.all())
    return dg.MaterializeResult(
        data_version=dg.DataVersion(active.id),
        metadata={"dagster/row_count": active.segments, "name": active.name, "maps": count},
    )


@dg.asset(group_name="roads", deps=[base_map])
def map_comparison(project: ProjectResource) -> dg.MaterializeResult:
    """The active map and the newest side by side. With `auto_promote`, it also switches."""
    from roadlake.operations import promotion  # Slow to import.

    with project.open() as opened:
        if (new := successor(opened)) is None:
            return dg.MaterializeResult(metadata={"outcome": "No other map or settings wait."})
        version, new_map = comparison_version(opened, new), opened.maps.find(new.map_id)
        report = promotion.report(opened, opened.maps.require_active(), new_map)
        # With no id, the command takes the newest map, which may be one that was rolled back.
        outcome = f"To switch: roadlake map promote {new_map.id}"
        if report.windows_missing:
            version, outcome = (
                "unfinished",
                f"{report.windows_missing} windows are yet to be matched.",
            )
        elif report.results.fall:
            outcome = f"The share matched fell sharply. {outcome} --force"
        elif opened.settings.maps.auto_promote or new_map.active:
            promotion.promote(opened, new_map)
            outcome = "Promoted."
    tables = "\n\n".join(_markdown(table) for table in report.tables())
    return dg.MaterializeResult(
        data_version=dg.DataVersion(version),
        metadata={"outcome": outcome, "report": dg.MetadataValue.md(tables)},
    )


def successor(project: Project) -> ResultSet | None:
    """The set that may take over: that for new settings, or else that of the newest map."""
    sets, maps = project.result_sets, project.maps
    same, newest = (sets.of_map(each.id) for each in (maps.require_active(), maps.all()[-1]))
    if not sets.follows_settings():
        return None
    if not same.active:
        return same
    return None if newest.activated_at else newest


def comparison_version(project: Project, new: ResultSet) -> str:
    automatic = "automatic" if project.settings.maps.auto_promote else "by hand"
    # With the time, settings that go to and fro are compared each time.
    active = project.result_sets.require_active()
    return f"{active.id} since {active.activated_at} to {new.id}, {automatic}"


def _add(project: Project, inbox: Inbox, arrival: Arrival) -> None:
    try:
        project.maps.add(arrival.address)
    except InputError:
        inbox.mark_seen(arrival)  # It fails this run, and no later one.
        raise
    inbox.mark_seen(arrival)


def _markdown(table: list[list[str]]) -> str:
    """Road and file names are other people's text, so every mark in them is escaped."""
    header, *rows = (
        [re.sub(r"([!-/:-@[-`{-~])", r"\\\1", " ".join(cell.split())) for cell in row]
        for row in table
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
