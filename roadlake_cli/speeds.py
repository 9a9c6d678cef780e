"""Commands that hand out speeds."""

import threading
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

import typer

import roadlake
from roadlake.errors import InputError
from roadlake.settings.choices import Format, PeriodLength
from roadlake_cli.options import (
    FORMAT,
    End,
    Output,
    Profile,
    Start,
    format_for,
    parse_period,
    parse_time,
)
from roadlake_cli.profiles import with_results
from roadlake_cli.terminal import counted, note, output_to

if TYPE_CHECKING:
    import shapely

    from roadlake.project import Project

commands = typer.Typer()

_ENDINGS: dict[str, Format] = {
    ".csv": "csv",
    ".geojson": "geojson",
    ".json": "geojson",
    ".parquet": "geoparquet",
    ".geoparquet": "geoparquet",
}


@commands.command()
def speeds(
    file_format: Annotated[Literal[Format, "valhalla"] | None, FORMAT] = None,
    start: Start = None,
    end: End = None,
    at: Annotated[
        str | None, typer.Option(help="An ISO time or `now`: the traffic graph, not the windows.")
    ] = None,
    by: Annotated[
        PeriodLength | None,
        typer.Option(help="Add up local hours or days, and count the different vehicles in each."),
    ] = None,
    bbox: Annotated[str | None, typer.Option(help="west,south,east,north in degrees.")] = None,
    polygon: Annotated[Path | None, typer.Option(help="A GeoJSON or other GIS file.")] = None,
    min_vehicles: Annotated[
        int, typer.Option(min=0, max=10**6, help="Leave out what rests on fewer vehicles.")
    ] = 1,
    profile: Profile = "car",
    url: Annotated[str | None, typer.Option(help="Of the Valhalla that is to get them.")] = None,
    output: Output = None,
) -> None:
    """Write the measured speed of each directed road segment and window.

    OSRM's format has one speed per road: the mean from --from to --to, or else the traffic now.
    Valhalla's is a folder with each road's typical week.
    """
    from roadlake.maps.area import parse_area
    from roadlake.traffic.formats import write_speeds
    from roadlake.traffic.road_speeds import map_id_of

    if at and (start or end):
        raise InputError("Give either --at, or --from and --to.")
    has_folder = output not in (None, Path("-"))
    if (file_format == "valhalla") != (url is not None) or (url is not None and not has_folder):
        raise InputError(
            "Give all three or no --url: --format valhalla --url http://127.0.0.1:8002 -o FOLDER"
        )
    if url is not None and (at or start or end or by):
        raise InputError("Valhalla gets the typical week. Leave out --at, --from, --to and --by.")
    area, file_format = parse_area(bbox, polygon), file_format or format_for(output, _ENDINGS)
    with roadlake.open() as whole:
        project = with_results(whole, profile)
        _check_area(project, area)
        if file_format == "valhalla":
            _export_to_valhalla(project, url or "", output or Path(), area, min_vehicles)
            return
        zone = ZoneInfo(project.speeds.zone()) if by else UTC  # Of a date without a time.
        since, until = parse_period(start, end, zone)
        with output_to(output, file_format == "geoparquet") as out:
            if at or (file_format == "osrm" and not (start or end)):
                time = None if at == "now" else parse_time("--at", at, zone)
                rows = project.speeds.at(time, area, min_vehicles, by=by)
            else:
                rows = project.speeds.read(since, until, area, min_vehicles, by=by)
            write_speeds(rows, file_format, project.maps, out)
        if file_format == "osrm":
            _name_map(project, map_id_of(rows))


def _check_area(project: "Project", area: "shapely.Geometry | None") -> None:
    from roadlake.traffic.selection import segments_in

    graphs = (project.maps.graph(each.map_id) for each, _ in project.result_sets.serving())
    if area and not any(segments_in(graph, area).any() for graph in graphs):
        raise InputError("No road of the map lies in that area. Longitude comes before latitude.")


def _export_to_valhalla(
    project: "Project", url: str, folder: Path, area: "shapely.Geometry | None", min_vehicles: int
) -> None:
    from roadlake.traffic.valhalla.export import export_to_valhalla

    active = project.result_sets.require_active()
    weeks, now_ms = project.speeds.model(active).profile(), project.lake.catalog.now_ms()
    if not len(weeks.driven):
        raise InputError("There are no typical weeks yet. `roadlake run` learns them from speeds.")
    _name_map(project, active.map_id)
    done = export_to_valhalla(weeks, url, folder, now_ms, area, min_vehicles)
    edges, segments = counted(done.edges, "edge"), counted(done.segments, "segment")
    note(f"Wrote the week of {edges} along {segments}, in the time of {done.zone}.")
    if done.lacking:
        note(f"Valhalla has no edge for {counted(done.lacking, 'segment')}.")


def _name_map(project: "Project", map_id: str) -> None:
    base_map = next(each for each in project.maps.all() if each.id == map_id)
    note(f"These speeds are for the map {base_map.id}, made from {base_map.name}.")


@commands.command()
def serve(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Left out: `http.port`, or the first free from 8470."),
    ] = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs ROADLAKE_TOKEN.")] = "127.0.0.1",
) -> None:
    """Serve the speed map and the HTTP APIs until Ctrl-C."""
    from roadlake.web.server import serving

    with roadlake.open() as project, serving(project, port, host) as url:
        print(f"Speed map and HTTP API: {url}  (Ctrl-C stops it)", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
