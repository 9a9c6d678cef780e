"""Commands that run the Dagster assets: once, or until stopped."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

import roadlake
from roadlake.errors import RoadlakeError
from roadlake_cli.options import Port
from roadlake_cli.project import describe_results, print_status
from roadlake_cli.terminal import note

if TYPE_CHECKING:
    from roadlake.project import Project

commands = typer.Typer()

_FIRST_PORT = 3000
_TICKS_PER_REPORT = 5


@commands.command()
def run(
    upkeep: Annotated[
        bool, typer.Option("--upkeep", help="Compact, expire and sweep now, not just hourly.")
    ] = False,
) -> None:
    """Take what has arrived through all the Dagster assets, then exit."""
    with roadlake.open() as project:
        run_once(project, upkeep)


@commands.command()
def up(port: Port = None) -> None:
    """Run the Dagster UI, its daemon and the HTTP service until Ctrl-C."""
    with roadlake.open() as project:
        keep_running(project, port)


def run_once(project: "Project", upkeep: bool = False) -> None:
    from roadlake.operations.status import status

    if not catch_up(project, upkeep):
        print("Nothing to do.\n")
    print_status(status(project))


def catch_up(project: "Project", upkeep: bool = False) -> bool:
    """Returns whether there was anything to do."""
    from platform_defs.catch_up import CatchUp
    from platform_defs.instance import open_instance
    from platform_defs.upkeep import UPKEEP

    with open_instance(project) as instance:
        work = CatchUp(project, instance)
        work.run(*[UPKEEP] if upkeep else [])
    for failure in work.failed_checks.values():
        note(f"Warning: {failure}")
    if work.problems:
        raise RoadlakeError("\n".join(work.problems))
    return bool(work.done)


def keep_running(
    project: "Project", port: int | None, each_second: Callable[[], None] = lambda: None
) -> None:
    from platform_defs.services import DagsterServices, is_free
    from roadlake.web.server import serving

    port = port or next(filter(is_free, range(_FIRST_PORT, 65536)))
    with (
        suppress(KeyboardInterrupt),
        DagsterServices(project, port) as services,
        serving(project) as url,
    ):
        print(f"Speed map and HTTP API: {url}", flush=True)
        note(f"Starting Dagster; its log is {services.log_path}")
        while not services.is_ready():
            each_second()
            time.sleep(1)
        print(f"Dagster UI: {services.url}  (Ctrl-C stops it)", flush=True)
        shown: list[str] = []
        while True:
            try:
                lines = _news(project, is_first=not shown)
                services.reload_if_changed()
            except RoadlakeError as error:
                lines = [str(error)]
            for line in lines:
                if line not in shown:
                    note(f"{time.strftime('%H:%M:%S')}  {line}")
            shown = lines
            for _ in range(_TICKS_PER_REPORT):
                services.watch()
                each_second()
                time.sleep(1)


def _news(started_with: "Project", is_first: bool) -> list[str]:
    from platform_defs.instance import newest_failures
    from roadlake.operations.status import status

    with roadlake.open(started_with.folder) as project:
        if is_first:
            project.loads.notice_losses()
        report = status(project)
        problems = [text for layer in report["layers"].values() for text in layer["problems"]]
        problems += newest_failures(project) + [wait["message"] for wait in report["retries"]]
    archived = ", ".join(
        f"{name}: {layer['rows']:,} archived"
        + (f" and {layer['quarantined']:,} quarantined" if layer["quarantined"] else "")
        for name, layer in report["layers"].items()
    )
    results = describe_results(report) if report["results"] else "no base map"
    return [f"{archived}; {results}", *dict.fromkeys(problems)]
