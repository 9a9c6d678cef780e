"""The route behind the map page's search for streets and zones."""

from fastapi import APIRouter, Response

from roadlake.operations.place_search import find_places
from roadlake.settings.choices import VehicleProfile
from roadlake.web.access import OpenProject
from roadlake.web.map_page.answers import MOST_FOUND, Text, as_json

router = APIRouter()


@router.get("/search")
def search(project: OpenProject, text: Text, profile: VehicleProfile = "car") -> Response:
    """The streets and zones whose name holds each word of the text, best first."""
    return as_json(find_places(project.of_profile(profile), text, MOST_FOUND), may_be_stored=False)
