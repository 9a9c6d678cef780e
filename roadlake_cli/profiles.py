"""What `--profile` chooses, for the commands that read results."""

from typing import TYPE_CHECKING

from roadlake.settings.choices import VehicleProfile
from roadlake_cli.terminal import note

if TYPE_CHECKING:
    from roadlake.project import Project


def with_results(whole: "Project", profile: VehicleProfile) -> "Project":
    """The project for that kind of vehicle. It must have a map, and should have a layer."""
    project = whole.of_profile(profile)
    project.result_sets.require_active()
    if (others := project.settings.matched_profiles) and profile not in others:
        note(f"No layer has the profile {profile}. Give --profile {' or '.join(others)}.")
    return project
