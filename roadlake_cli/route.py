"""The command that finds a route."""

from typing import TYPE_CHECKING, Annotated

import typer

import roadlake
from roadlake_cli.options import AsJson, Profile, parse_time
from roadlake_cli.profiles import with_results
from roadlake_cli.terminal import note, print_json, print_table

if TYPE_CHECKING:
    from roadlake.traffic.routes import Route

commands = typer.Typer()

Place = Annotated[str, typer.Option(metavar="LON,LAT", help="In degrees.")]

_NOTABLE_GAP_M = 50


@commands.command()
def route(
    start: Place,
    end: Place,
    at: Annotated[str, typer.Option(help="When it sets out: an ISO time or `now`.")] = "now",
    min_vehicles: Annotated[
        int, typer.Option(min=0, max=10**6, help="Leave out what rests on fewer vehicles.")
    ] = 1,
    profile: Profile = "car",
    as_json: AsJson = False,
) -> None:
    """Find the fastest legal way between two places, and how long it takes in traffic."""
    from roadlake.traffic.route_ends import parse_place

    places = parse_place("--start", start), parse_place("--end", end)
    time = None if at == "now" else parse_time("--at", at)
    with roadlake.open() as project:
        found = with_results(project, profile).routes.between(*places, time, min_vehicles)
    for name, gap_m in (("start", found.start_gap_m), ("end", found.end_gap_m)):
        if gap_m >= _NOTABLE_GAP_M:
            note(f"The {name} lies {gap_m:.0f} m from the route, and that part is not counted.")
    if as_json:
        print_json(found.to_json())
    else:
        _describe(found)


def _describe(found: "Route") -> None:
    print(
        f"{_minutes(found.duration_s)} for {found.distance_m / 1000:.1f} km, "
        f"setting out at {found.departure:%Y-%m-%d %H:%M} UTC."
    )
    if usual := found.usual:
        basis = "between these places" if usual.basis == "passages" else "of about this length"
        print(
            f"Usually {usual.share:.0%} take {_minutes(usual.low_s)} to {_minutes(usual.high_s)}, "
            f"going by {usual.count:,} trips {basis}."
        )
    else:
        print("The fleet has made too few such trips to tell the usual range.")
    if found.driven_share:
        print(f"The fleet has driven {found.driven_share:.0%} of this way.\n")
    else:
        print("No speeds are known on this way, so the time is a guess from its kinds of road.\n")
    roads: list[tuple[str, float, float]] = []
    for row in found.segments.to_pylist():
        name = row["name"] or f"({row['highway']})"
        _, metres, seconds = roads.pop() if roads and roads[-1][0] == name else (name, 0, 0)
        roads.append((name, metres + row["distance_m"], seconds + row["duration_s"]))
    print_table(["road", "km", "time"], ([n, f"{m / 1000:.2f}", _minutes(s)] for n, m, s in roads))


def _minutes(seconds: float) -> str:
    if round(seconds) < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.{1 if seconds < 600 else 0}f} min"
