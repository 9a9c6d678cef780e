"""`roadlake demo`: a project, an embedded broker and a simulated fleet."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import roadlake
from roadlake.base.locks import sole_lock
from roadlake.errors import InputError
from roadlake_cli.options import Port
from roadlake_cli.running import keep_running, run_once
from roadlake_cli.terminal import note, print_table

if TYPE_CHECKING:
    from roadlake.project import Project

commands = typer.Typer()

_MARKER = ".demo"
_SETTINGS = """\
# Written by `roadlake demo`, which starts this project afresh each time.
{kafka}
layers:
  gps:
    topic: gps
    index: [time:timewindow:3600000, tile:xyz:13]
    flush: 15 s
  buses: {{topic: buses, profile: bus, flush: 30 s}}
matching: {{window: 1 min, lateness: 10 s}}
zones: {zones}
"""


@commands.command()
def demo(
    map_file: Annotated[
        Path | None, typer.Option("--map", help="An OSM file; left out: a generated town.")
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Run through without the UI, and print the result.")
    ] = False,
    folder: Annotated[Path, typer.Option("--dir", help="For its project.")] = Path("roadlake-demo"),
    port: Port = None,
) -> None:
    """Watch a simulated fleet become an archive, matched traces and road speeds."""
    from roadlake.streams.embedded import embedded_broker

    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise InputError(f"{folder} holds files that are not the demo's. Choose another --dir.")
    twice = InputError(f"A demo is running in {folder} already. Choose another --dir.")
    with sole_lock(folder / _MARKER, twice), embedded_broker() as address:
        _empty(folder)
        _write_settings(folder, f'kafka: {{bootstrap.servers: "{address}"}}')
        try:
            with roadlake.open(folder) as project:
                _play(project, map_file, once, port)
        finally:
            _write_settings(folder, "# Its broker lived only as long as the demo ran.")
    note(
        f"\nThe demo's project stays in {folder}. Try `roadlake serve` or `roadlake speeds` there."
    )


def _write_settings(folder: Path, kafka: str) -> None:
    from roadlake.simulation.scenario import ZONES_FILE

    (folder / "roadlake.yaml").write_text(_SETTINGS.format(kafka=kafka, zones=ZONES_FILE))


def _empty(folder: Path) -> None:
    """Only of what the demo makes: people may have saved their own files beside it."""
    for name in ("lake", ".roadlake", "exports"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in ("speeds.gpkg", "speeds_bus.gpkg"):
        (folder / name).unlink(missing_ok=True)


def _play(project: "Project", map_file: Path | None, once: bool, port: int | None) -> None:
    from roadlake.codecs.gps_messages import to_records
    from roadlake.simulation.scenario import BUSES, VANS, make_scenario
    from roadlake.simulation.town import write_town
    from roadlake.streams.writer import Writer

    if map_file is None:
        write_town(map_file := project.folder / "generated-town.osm.pbf")
        note("The town is generated. For real roads: roadlake demo --map FILE.osm.pbf")
    scenario = make_scenario(map_file, project.folder, datetime.now(UTC))
    project.maps.add(scenario.outdated_map or map_file)
    writers = {layer: Writer(project.kafka, layer) for layer in project.settings.layers}
    note(f"{VANS} simulated vans and {BUSES} buses have driven for an hour, and report every 5 s.")
    if scenario.outdated_map:
        note("Their map has a few errors put into it, for the fleet to find.")
    has_shown_speeds = False

    def drive() -> None:
        for layer, fixes in scenario.advance(datetime.now(UTC)).items():
            writers[layer].send(to_records(fixes))

    def show_first_speeds() -> None:
        _print_busiest_streets(project)
        if scenario.outdated_map:  # Only now, since a second map is matched too.
            added = project.maps.add(map_file)
            note(f"The map without those errors, {added.name}, is added but not promoted.")

    def each_second() -> None:
        nonlocal has_shown_speeds
        drive()
        if not has_shown_speeds and project.geopackage.exists():
            has_shown_speeds = True
            show_first_speeds()

    drive()
    if once:
        run_once(project)
        show_first_speeds()
    else:
        keep_running(project, port, each_second)


def _print_busiest_streets(project: "Project") -> None:
    speeds = project.speeds.read().to_pandas()
    streets = speeds.groupby(speeds["name"].fillna(speeds["highway"]))
    sums = streets[["distance_m", "duration_s"]].sum().nlargest(5, "distance_m")
    print()
    print_table(
        ["busiest streets", "km driven", "km/h"],
        ((name, f"{m / 1000:,.0f}", f"{3.6 * m / s:.0f}") for name, m, s in sums.itertuples()),
    )
    print(flush=True)
