import pyarrow as pa
import pytest

from tests.support.projects import import_fixes, refresh
from tests.support.two_maps import trip, write_maps


@pytest.fixture
def three_days(new_project):
    """Opens a project with two trips on each of three days."""

    def make(**settings):
        project = new_project(**settings)
        project.maps.add(write_maps(project.folder)[0])
        trips = (trip(f"van-{n}", n, days=day, hours=n) for day in range(3) for n in range(2))
        import_fixes(project, pa.concat_tables(trips))
        refresh(project)
        return project

    return make
