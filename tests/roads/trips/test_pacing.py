"""Under `up`, a day whose trips are costly to bring up to date waits between updates."""

import pyarrow as pa
import pytest

from tests.support.projects import import_fixes, refresh
from tests.support.roads import Roads, drive


@pytest.mark.parametrize(("tiles", "waits"), [(3, False), (130, True)])
def test_a_fleet_on_many_tiles_waits_but_not_for_a_run(new_project, clock, tiles, waits):
    project, roads = new_project(), Roads()
    roads.way((0, 0), (500, 0))
    project.maps.add(roads.write(project.folder / "road.osm"))
    rows = drive((3600, 0, 0), (3660, 500, 0))
    far = (Roads((-170 + 2 * n, 10)).fixes(rows, f"van-{n}") for n in range(tiles))
    import_fixes(project, pa.concat_tables(far))
    refresh(project)
    assert project.pipeline.trips.run(paced=True) == 1

    import_fixes(project, roads.fixes(rows, "late"))
    refresh(project)

    assert len(project.trip_days.due()) == 1
    assert len(project.trip_days.due(paced=True)) == (not waits)
    clock.skip(minutes=3)
    assert project.pipeline.trips.run(paced=True) == 1
    assert len(project.trips.read(vehicle="late").to_arrow()) == 1
