"""The route behind the map page's search for streets and zones."""

from fastapi import APIRouter, Response

from roadlake.operations.place_search import find_places
from roadlake.web.map_page.answers import MOST_FOUND, as_json
from roadlake.web.map_page.inputs import OfProfile, Text

router = APIRouter()


@router.get("/search")
def search(project: OfProfile, text: Text) -> Response:
    """The streets and zones whose name holds each word of the text, best first."""
    return as_json(find_places(project, text, MOST_FOUND), may_be_stored=False)
