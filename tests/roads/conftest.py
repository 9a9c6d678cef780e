"""A small fleet, and projects that have matched its fixes."""

from collections import Counter

import pyarrow.compute as pc
import pytest

from roadlake.roads.matches import Matcher
from tests.support.projects import drive, import_fixes, refresh


@pytest.fixture(scope="module")
def fixes(town_graph):
    return drive(town_graph, minutes=20, vehicles=12).fixes


@pytest.fixture(scope="module")
def vans(fixes):
    return sorted(pc.unique(fixes["vehicle_id"]).to_pylist())


@pytest.fixture
def filled(new_project, town):
    def make(fixes, map_file=town, **settings):
        project = new_project(**settings)
        project.maps.add(map_file)
        import_fixes(project, fixes)
        refresh(project)
        return project

    return make


@pytest.fixture
def matched(monkeypatch):
    """How many fixes of each vehicle the matcher has placed."""
    counts, match_fixes = Counter(), Matcher.match_fixes

    def counting(*arguments):
        counts.update((matches := match_fixes(*arguments)).fixes["vehicle_id"].to_pylist())
        return matches

    monkeypatch.setattr(Matcher, "match_fixes", counting)
    return counts
