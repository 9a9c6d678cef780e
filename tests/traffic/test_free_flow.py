from datetime import datetime

from roadlake.operations.publishing import train
from tests.support import needs, truth
from tests.support.projects import import_file, refresh


def test_portos_streets_flow_at_night_and_not_at_nine(new_project):
    project = new_project()
    project.maps.add(needs.shared("data/osm/porto-2022.osm.pbf"))
    import_file(project, needs.shared("data/traces/porto-taxi.csv.xz"))
    refresh(project)
    train(project, project.result_sets.active())
    night, nine = (
        truth.share_not_flowing(project, datetime.fromisoformat(f"2013-07-01T{hour}:00+01:00"))
        for hour in ("04", "09")
    )
    assert night < 0.2 and nine > 0.4
