"""The results that are served, of all profiles and maps, as tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.fixes import UTC_TIME
from roadlake.errors import SettingsError
from roadlake.lake.files import Lake
from roadlake.maps.segments import SEGMENTS
from roadlake.roads.base_maps import Maps
from roadlake.roads.days import changes_by_day, total_changes
from roadlake.roads.labels import LABELS, labels_of
from roadlake.roads.lineups import ResultSet, served_spans
from roadlake.roads.products import STORED
from roadlake.roads.results import Results, in_period
from roadlake.roads.segment_files import keep_segments, segment_files
from roadlake.roads.trips.days import all_versions, file_of, total_version
from roadlake.roads.trips.tables import TABLES
from roadlake.settings.choices import VehicleProfile
from roadlake.tables.source import DataFile, Part, TableSource


@dataclass(frozen=True, kw_only=True)
class _OfSet(Part):
    result_set: ResultSet


@dataclass
class ResultSource(TableSource):
    name: str
    lake: Lake
    kind: str
    margins: Mapping[str, int] = field(default_factory=dict)
    time_column: str = "window_start"
    label_names = tuple(LABELS)

    def mark(self, tx: sa.Connection) -> str:
        marks = []
        for each, period in served_spans(tx):
            self.check_whole(tx, each.id, self.kind)
            marks.append(f"{each.id} {period.start} {period.end} {total_changes(tx, each.id)}")
        return " ".join(marks)

    def parts(self, tx: sa.Connection) -> list[Part]:
        return [
            _OfSet(
                f"{each.id} {day}",
                str(changes),
                Period(day, day + DAY_MS),
                day,
                labels_of(each),
                result_set=each,
            )
            for each, period in served_spans(tx)
            for day, changes in changes_by_day(tx, each.id, period).items()
        ]

    def files(self, tx: sa.Connection, part: Part) -> list[DataFile]:
        assert isinstance(part, _OfSet) and part.period
        found = Results(self.lake, part.result_set).find(tx, self.kind, in_period(part.period))
        return [
            DataFile(f.file_id, f.path, f.size, f.stored_rows, "", part.period)._replace(
                outdated=f if f.rows != f.stored_rows else None
            )
            for f in found
        ]

    def schema_of(self, file: DataFile | None) -> pa.Schema:
        return STORED[self.kind]


@dataclass
class SegmentSource(TableSource):
    name: str
    lake: Lake
    maps_of: Callable[[VehicleProfile], Maps]
    label_names = tuple(LABELS)

    def prepare(self) -> None:
        with self.lake.catalog.read() as tx:
            wanted = self._sets(tx)
        for each in wanted:
            keep_segments(self.lake, self.maps_of(each.profile), each)

    def mark(self, tx: sa.Connection) -> str:
        marks = [part.mark for part in self.parts(tx)]
        if not all(marks):
            raise SettingsError(
                f"The table {self.name} lacks the roads of a map so far. `roadlake run` adds them."
            )
        return " ".join(marks)

    def parts(self, tx: sa.Connection) -> list[Part]:
        return [
            _OfSet(each.graph_name, " ".join(ids), labels=labels_of(each), result_set=each)
            for each in self._sets(tx)
            for ids in [[file.id for file in segment_files(tx, each)]]
        ]

    def files(self, tx: sa.Connection, part: Part) -> list[DataFile]:
        assert isinstance(part, _OfSet)
        found = segment_files(tx, part.result_set)
        return [DataFile(file.id, file.path, file.size, file.rows, "") for file in found]

    def schema_of(self, file: DataFile | None) -> pa.Schema:
        return SEGMENTS

    def _sets(self, tx: sa.Connection) -> list[ResultSet]:
        """Only the cars' graph exists before anything is matched on it."""
        served = (each for each, _ in served_spans(tx))
        return [each for each in served if each.profile == "car" or total_changes(tx, each.id)]


@dataclass
class TripSource(TableSource):
    """Its name is `trips` or `stops`."""

    name: str
    lake: Lake
    time_column = "start"
    hidden = ("window_start",)

    def mark(self, tx: sa.Connection) -> str:
        return str(total_version(tx))

    def parts(self, tx: sa.Connection) -> list[Part]:
        return [
            Part(f"{profile} {day}", str(version), Period(day, day + DAY_MS), day)
            for profile, day, version in all_versions(tx)
        ]

    def files(self, tx: sa.Connection, part: Part) -> list[DataFile]:
        profile, day = part.key.split()
        file = file_of(tx, profile, int(day), self.name)
        return [DataFile(file.id, file.path, file.size, file.rows, "", part.period)] if file else []

    def schema_of(self, file: DataFile | None) -> pa.Schema:
        return TABLES[self.name].insert(0, pa.field("window_start", UTC_TIME))


def result_sources(lake: Lake, maps_of: Callable[[VehicleProfile], Maps]) -> list[TableSource]:
    return [
        ResultSource("speeds", lake, "speeds"),
        # A piece may begin before its window.
        ResultSource("matched_traces", lake, "pieces", {"start": DAY_MS, "end": DAY_MS}),
        ResultSource("matched_fixes", lake, "fixes", {"timestamp": 0}),
        TripSource("trips", lake),
        TripSource("stops", lake),
        # Published last, so that it has a profile whose first results come meanwhile.
        SegmentSource("segments", lake, maps_of),
    ]
