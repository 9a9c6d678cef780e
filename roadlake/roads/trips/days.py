"""The catalog's list of each day's spells, trips and stops, and which days are due.

A profile has one such list, which follows whichever result sets serve. A trip names no road, so
it can lead from one map's days into another's, and outlives the set that gave its distance.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS, MINUTE_MS, Period, has_passed
from roadlake.base.parquet import Among
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake
from roadlake.roads.followers import Follower
from roadlake.roads.result_files import ResultFile, read_rows, times_of
from roadlake.roads.schema import owner_of_trips, trip_days, within
from roadlake.roads.trips.tables import RULES_VERSION, TABLES
from roadlake.roads.trips.zones import ZonesFile
from roadlake.settings.choices import VehicleProfile

# A day's files are written whole, so a large fleet's are brought up to date less often.
_PAUSE_MS_PER_SPELL, _LONGEST_PAUSE_MS = 3, 30 * MINUTE_MS
# So are those of a fleet on many tiles: each update reads a file for each of them.
_PAUSE_MS_PER_FILE, _FREE_FILES = 4000, 100
_FOLLOWER = "trips"


@dataclass(frozen=True)
class TripDay:
    """Its columns are described at `roads.schema.trip_days`."""

    start: int
    version: int = 0
    #: By kind. Each holds exactly the day's current rows. A table with no rows has no file.
    files: dict[str, ResultFile] = field(default_factory=dict)
    result_set: str | None = None
    counters: dict[int, int] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    rules: str = ""
    zones: str = ""


@dataclass(frozen=True)
class TripDays:
    lake: Lake
    profile: VehicleProfile
    stop_ms: int
    zones: ZonesFile
    has_postgis: bool

    @property
    def owner(self) -> str:
        return owner_of_trips(self.profile)

    @property
    def rules(self) -> str:
        return f"{RULES_VERSION} {self.stop_ms}"

    @property
    def follower(self) -> Follower:
        return Follower(self.lake.catalog, _FOLLOWER, profile=self.profile)

    def due(self, period: Period = ALWAYS, paced: bool = False, slack_ms: int = 0) -> list[int]:
        """Newest first. If `paced`, a day is left out for a pause and `slack_ms` after a change."""
        due, now = set(self.follower.behind()), self.lake.catalog.now_ms()
        if paced and due:
            recent = self._select("start", "done_at", "totals")
            recent = recent.where(trip_days.c.done_at > now - _LONGEST_PAUSE_MS - slack_ms)
            for start, done_at, totals in self.lake.catalog.rows(recent):
                pause_ms = _pause_ms(totals)
                if pause_ms > MINUTE_MS and not has_passed(pause_ms + slack_ms, done_at, now):
                    due.discard(start)
        is_old = (trip_days.c.rules != self.rules) | (trip_days.c.zones != self.zones.version())
        due.update(self.lake.catalog.values(self._select("start").where(is_old)))
        return sorted((day for day in due if period.start <= day < period.end), reverse=True)

    def is_begun(self) -> bool:
        return bool(self.lake.catalog.rows(self._select("start").limit(1)))

    def unloaded(self) -> list[int]:
        """The days that PostGIS may have otherwise, newest first."""
        found = self._select("start").filter_by(is_loaded=False).order_by(trip_days.c.start.desc())
        return self.lake.catalog.values(found) if self.has_postgis else []

    def mark_loaded(self, day: TripDay) -> None:
        ours = trip_days.update().filter_by(profile=self.profile, start=day.start)
        with self.lake.catalog.write() as tx:
            tx.execute(ours.filter_by(version=day.version).values(is_loaded=True))

    def find(self, tx: sa.Connection, *which: sa.ColumnElement[bool]) -> list[TripDay]:
        """Oldest first."""
        found = _with_files().where(trip_days.c.profile == self.profile, *which)
        return list(map(_day_of, tx.execute(found).mappings()))

    def within(self, period: Period = ALWAYS) -> list[TripDay]:
        with self.lake.catalog.read() as tx:
            return self.find(tx, within(trip_days.c.start, period))

    def overlapping(self, kind: str, period: Period, vehicle: str | None) -> Iterator[pa.Table]:
        """The trips or the stops that overlap this time, whole, by the day of their start."""

        def read(day: TripDay) -> pa.Table:
            rows = self.read(day, kind, None if vehicle is None else [vehicle])
            starts, ends = times_of(rows, "start"), times_of(rows, "end")
            return rows.filter((starts < period.end) & (ends > period.start))

        return filter(len, map(read, self.reaching(period)))

    def reaching(self, period: Period) -> list[TripDay]:
        """Those with a trip or stop that may overlap this time."""
        with self.lake.catalog.read() as tx:
            return self.find(
                tx, trip_days.c.start < period.end, trip_days.c.last_end >= period.start
            )

    def at(self, start: int) -> TripDay:
        return next(iter(self.within(Period(start, start + DAY_MS))), TripDay(start))

    def versions(self, tx: sa.Connection) -> dict[int, int]:
        return dict(map(tuple, tx.execute(self._select("start", "version"))))

    def read(self, day: TripDay, kind: str, vehicles: Collection[str] | None = None) -> pa.Table:
        if kind not in day.files:
            return TABLES[kind].empty_table()
        among = None if vehicles is None else Among("vehicle_id", list(map(str, vehicles)))
        return read_rows(self.lake, day.files[kind], TABLES[kind].names, among)[0]

    def update(self, tx: sa.Connection, start: int, **values: Any) -> None:
        ours = {"profile": self.profile, "start": start}
        if not tx.execute(trip_days.update().filter_by(**ours).values(values)).rowcount:
            blank = {"version": 0, "counters": {}, "totals": {}, "last_end": start, "done_at": 0}
            blank |= {"rules": self.rules, "zones": self.zones.version(), "is_loaded": False}
            tx.execute(trip_days.insert(), ours | blank | values)

    def mark_done(self, tx: sa.Connection, start: int, files_read: int) -> None:
        totals = tx.execute(self._select("totals").filter_by(start=start)).scalar_one()
        now = self.lake.catalog.now_ms()
        self.update(tx, start, done_at=now, totals=totals | {"files_read": files_read})

    def _select(self, *names: str) -> sa.Select:
        return sa.select(*trip_days.c[names]).filter_by(profile=self.profile)


def all_versions(tx: sa.Connection) -> list[sa.Row]:
    """The `profile`, `start` and `version` of each day, of all profiles."""
    return list(
        tx.execute(
            sa.select(*trip_days.c["profile", "start", "version"]).order_by(*trip_days.primary_key)
        )
    )


def total_version(tx: sa.Connection) -> int:
    return int(tx.scalar(sa.select(sa.func.sum(trip_days.c.version))) or 0)


def file_of(tx: sa.Connection, profile: str, start: int, kind: str) -> sa.Row | None:
    """Its row among the lake's files."""
    ours = sa.select(trip_days.c[kind]).filter_by(profile=profile, start=start)
    return tx.execute(files.select().where(files.c.id.in_(ours))).first()


def _pause_ms(totals: dict[str, int]) -> int:
    writing_ms = _PAUSE_MS_PER_SPELL * totals.get("spells", 0)
    reading_ms = _PAUSE_MS_PER_FILE * (totals.get("files_read", 0) - _FREE_FILES)
    return min(max(writing_ms, reading_ms), _LONGEST_PAUSE_MS)


@cache
def _with_files() -> sa.Select:
    found = trip_days.select().order_by(trip_days.c.start)
    for kind in TABLES:
        its = files.alias(f"{kind}_file")
        found = found.outerjoin(its, its.c.id == trip_days.c[kind])
        found = found.add_columns(*(c.label(f"{kind}_{c.name}") for c in its.c["path", "size"]))
    return found


def _day_of(row: sa.RowMapping) -> TripDay:
    def file(kind: str) -> ResultFile:
        rows, place = (
            int(row["totals"][kind]),
            (row[kind], row[f"{kind}_path"], row[f"{kind}_size"]),
        )
        return ResultFile(*place, rows, kind, [row["start"]], rows, [])

    return TripDay(
        files={kind: file(kind) for kind in TABLES if row[kind]},
        counters={int(start): counter for start, counter in row["counters"].items()},
        **{
            name: row[name]
            for name in ("start", "version", "result_set", "totals", "rules", "zones")
        },
    )
