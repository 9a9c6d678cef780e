"""Register the active result set's matches and speeds, a day at a time."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date

import sqlalchemy as sa

from roadlake.archive.cells import read_cell
from roadlake.archive.fixes import cells_with_fixes
from roadlake.archive.formats import read_schema
from roadlake.archive.layer import Layer, is_reindexing
from roadlake.base.clock import DAY_MS, Period, day_of, start_of
from roadlake.herd.cells import register_cell
from roadlake.herd.names import MATCHES, SPEEDS
from roadlake.herd.schema import herd_days
from roadlake.herd.versions import INTERVAL_MS, Content, Partition, Registrar, Version
from roadlake.herd.withdrawals import last_removal_ms
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, is_live
from roadlake.roads.result_sets import ResultSet, ResultSets, Stage
from roadlake.roads.results import Results
from roadlake.roads.schema import windows

_TABLES: dict[str, tuple[str, Stage]] = {
    MATCHES: ("pieces", "matched"),
    SPEEDS: ("speeds", "measured"),
}
# Every window that is matched again gets a new file of fixes, even if it has no piece left.
_WATCHED_KINDS = ("pieces", "speeds", "fixes")


def days_to_register(sets: ResultSets, at_once: bool) -> list[int]:
    """Day starts, newest first. The cost follows the number of files, not that of windows."""
    if (active := sets.active()) is None:
        return []
    catalog = sets.lake.catalog
    with catalog.read() as tx:
        marks = _marks(tx, active)
        for row in tx.execute(herd_days.select()):
            is_recent = not at_once and catalog.now_ms() < row.seen_at + INTERVAL_MS
            if marks.setdefault(row.day, _hash([])) == row.seen or is_recent:
                del marks[row.day]
        days = [start_of(date.fromisoformat(day)) for day in sorted(marks, reverse=True)]
        return [day for day in days if _is_settled(tx, active, day)]


@dataclass(frozen=True)
class DayRegistrar:
    sets: ResultSets
    result_set: ResultSet
    layer: Layer
    base_map: Version
    run_id: str | None
    at_once: bool

    def register(self, day: int) -> list[Version]:
        """Gives nothing for an empty day, or one that is changing: that one stays due."""
        lake, period = self.sets.lake, Period(day, day + DAY_MS)
        results, value = Results(lake, self.result_set), day_of(day).isoformat()
        schemas = {}
        for kind, _ in _TABLES.values():
            results.purge(kind, period)
            schemas[kind] = [_schema_hash(lake, p.path) for p in results.parts(kind, period)[-1:]]
        # Writers take turns, so all that is read inside belongs together.
        with lake.catalog.write() as tx:
            file_ids = {kind: [p.file_id for p in results.parts(kind, period)] for kind in schemas}
            if (
                self.sets.require_active().id != self.result_set.id
                or not _is_settled(tx, self.result_set, day)
                or any(results.outdated(kind, period) for kind in schemas)
                or any(file_ids[kind] and not schemas[kind] for kind in schemas)
            ):
                return []
            registrar = Registrar(tx, lake.catalog.now_ms(), self.run_id, self.at_once)
            registered: list[Version] = []
            inputs = self._cells_read(replace(registrar, at_once=False), day)
            for dataset, (kind, stage) in _TABLES.items():
                name, parents = results.summary(stage, period).version, [*inputs, self.base_map]
                content = Content(name, "PARQUET", file_ids[kind], schemas[kind], parents)
                version = registrar.follow(Partition(dataset, value), content)
                registered += (inputs := [version] if version else [])
            mark = _marks(tx, self.result_set, value).get(value, _hash([]))
            tx.execute(herd_days.delete().filter_by(day=value))
            tx.execute(herd_days.insert().values(day=value, seen=mark, seen_at=registrar.now_ms))
        return registered

    def _cells_read(self, registrar: Registrar, day: int) -> list[Version]:
        """Those with fixes in the day or its margins, in a version that holds all their fixes."""
        read = Period(day - self.result_set.before_ms, day + DAY_MS + self.result_set.after_ms)
        places = cells_with_fixes(registrar.tx, self.layer.name, read)
        cells = (read_cell(self.layer, *place) for place in places)
        return list(filter(None, (register_cell(registrar, self.layer, cell) for cell in cells)))


def _is_settled(tx: sa.Connection, result_set: ResultSet, day: int) -> bool:
    """Its speeds follow from its matches, and those hold no record that has been removed."""
    removed_at = last_removal_ms(tx, result_set.layer)
    is_behind = windows.c.matched.between(1, removed_at - 1) & (windows.c.changes >= removed_at)
    unsettled = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    unsettled = unsettled.where(windows.c.start.between(day, day + DAY_MS - 1))
    unsettled = unsettled.where(is_behind | (windows.c.measured != windows.c.matched))
    return not tx.execute(unsettled.limit(1)).first() and not is_reindexing(tx, result_set.layer)


def _marks(tx: sa.Connection, result_set: ResultSet, only_day: str | None = None) -> dict[str, str]:
    """For each day, a hash of its files, which lie in a folder of that name."""
    paths = sa.select(files.c.path).where(
        files.c.owner == result_set.id, files.c.kind.in_(_WATCHED_KINDS), is_live
    )
    by_day = defaultdict(list)
    for path in tx.scalars(paths.where(files.c.path.contains(f"/{only_day or ''}"))):
        by_day[path.split("/")[-2]].append(path)
    return {day: _hash(sorted(found)) for day, found in by_day.items()}


def _schema_hash(lake: Lake, path: str) -> str:
    return _hash([(field.name, str(field.type)) for field in read_schema(lake, path)])


def _hash(values: list) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
