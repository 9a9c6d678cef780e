"""Find a project's streets and zones by name."""

from contextlib import suppress
from typing import Any

from roadlake.errors import InputError
from roadlake.maps.street_search import find_streets
from roadlake.project import Project


def find_places(project: Project, text: str, most: int) -> dict[str, list[dict[str, Any]]]:
    """The `streets` of the active map and the `zones`, best first."""
    streets, zones = [], []
    # The roads of a profile that was never matched would have to be built first.
    view = project if project.result_sets.active() else project.of_profile("car")
    if active := view.result_sets.active():
        streets = find_streets(view.maps.graph(active.map_id), text, most)
    with suppress(InputError):  # `doctor` and the runs say what is wrong with the file.
        zones = project.trip_days.zones.read().find(text, most)
    return {
        "streets": [street._asdict() for street in streets],
        "zones": [{"name": name, "bounds": area.bounds, "outline": area} for name, area in zones],
    }
