"""A few long streets on which tests say who drives when, and how fast."""

from datetime import UTC, datetime
from itertools import count

import pyarrow as pa

from tests.support.projects import import_fixes, refresh
from tests.support.roads import START_S, Roads, drive

#: A Monday. The streets lie near Munich, where it is then two hours later.
MONDAY = datetime(2025, 6, 2, tzinfo=UTC)
LENGTH_M = 500
_APART_M = 400


class Streets:
    """Street `n` is way `n + 1`. It runs east, two-way, with a node every 100 m."""

    def __init__(self, project, names=("A", "B", "C"), **tags):
        self.project, self.roads, self._fixes, self._vans = project, Roads(), [], count()
        for number, name in enumerate(names):
            places = ((east, number * _APART_M) for east in range(0, LENGTH_M + 1, 100))
            self.roads.way(*places, **{"highway": "primary", "name": name} | tags)
        self.map = project.maps.add(self.roads.write(project.folder / "streets.osm"))

    def drive(self, street, at, kmh, vans=1, van=None):
        """Eastward, from end to end."""
        start_s, north = at.timestamp() - START_S, street * _APART_M
        ends = (start_s, 0, north), (start_s + 3.6 * LENGTH_M / kmh, LENGTH_M, north)
        for _ in range(vans):
            self._fixes.append(self.roads.fixes(drive(*ends), van or f"van-{next(self._vans)}"))
        return self

    def measure(self):
        import_fixes(self.project, pa.concat_tables(self._fixes))
        self._fixes = []
        refresh(self.project)
        return self


def eastward(rows, street):
    """The one row of a street's eastward segment."""
    (row,) = [
        row
        for row in rows.to_arrow().to_pylist()
        if row["way_id"] == street + 1 and row["from_node"] < row["to_node"]
    ]
    return row
