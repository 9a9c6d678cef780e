"""Store changed spells of one day, and in the same commit the trips and stops that follow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.failures import FILE_ERRORS
from roadlake.base.fixes import UTC_TIME
from roadlake.base.parquet import is_in, ranks_of
from roadlake.errors import ConflictError, InputError
from roadlake.roads.result_files import Draft, Product, drafting, times_of
from roadlake.roads.trips.days import TripDay, TripDays
from roadlake.roads.trips.joining import join_spells
from roadlake.roads.trips.rejoining import Rejoined, rejoin
from roadlake.roads.trips.tables import QUARTER_MS, TABLES
from roadlake.roads.trips.zones import Zones

_PUBLIC = "trips", "stops"
_UNREAD = Zones("unread")


@dataclass
class Edit:
    """One try at changing a day. If another run comes first, `committing` raises a conflict."""

    days: TripDays
    day: int
    #: Do without those of the day's own files that cannot be read, and join all vehicles again.
    is_redone: bool = False
    _stored: dict[int, TripDay] = field(default_factory=dict)
    #: By day and kind.
    _new: dict[int, dict[str, pa.Table]] = field(default_factory=dict)
    _vehicles: list[pa.Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        with self.days.lake.catalog.read() as tx:
            self._versions = self.days.versions(tx)
        try:
            self._zones = self.days.zones.read()
        except InputError:  # It must not hold up an erasure. The days stay due for their zones.
            self._zones = _UNREAD

    def stored(self, day: int) -> TripDay:
        if day not in self._stored:
            self._stored[day] = self.days.at(day) if day in self._versions else TripDay(day)
        return self._stored[day]

    def replace_spells(
        self, day: int, are_old: Callable[[pa.Table], np.ndarray], fresh: pa.Table
    ) -> None:
        """Of this day, or of the quarter-hour before or after it."""
        old = self._read(day, "spells")
        gone, fresh = old.filter(is_old := are_old(old)), _in_order(fresh)
        if not gone.equals(fresh) or (self.is_redone and day == self.day):
            spells = _in_order(pa.concat_tables([old.filter(~is_old), fresh]))
            self._new.setdefault(day, {})["spells"] = spells
            self._vehicles += [pc.unique(table["vehicle_id"]) for table in (gone, fresh)]

    @contextmanager
    def committing(self) -> Iterator[sa.Connection]:
        """Whatever else belongs to the commit goes inside."""
        days, own = self.days, self.stored(self.day)
        if self.is_redone or own.rules != days.rules:
            self._vehicles += [pc.unique(self._read(self.day, k)["vehicle_id"]) for k in TABLES]
        if len(vehicles := pc.unique(pa.chunked_array(self._vehicles, pa.string()))):
            join = partial(join_spells, stop_ms=days.stop_ms, profile=days.profile)
            known = self._versions.keys() | self._new.keys()
            self._replace_rows(rejoin(self.day, vehicles, known, self._spells_of, join))
        for day in {self.day, *self._new}:
            are_new = self._zones.version not in (self.stored(day).zones, _UNREAD.version)
            if are_new or (self.is_redone and day == self.day):
                labelled = {kind: self._zones.label(self._read(day, kind)) for kind in _PUBLIC}
                self._new.setdefault(day, {}).update(labelled)
        products = (_products(day, tables) for day, tables in self._new.items())
        with drafting(days.lake, days.owner, products) as drafts, days.lake.catalog.write() as tx:
            versions = days.versions(tx)
            if versions.keys() != self._versions.keys() or any(
                versions.get(day, 0) != self._versions.get(day, 0) for day in self._stored
            ):
                raise ConflictError("Another run changed the same trips first.")
            for day, tables in self._new.items():
                self._commit(tx, day, tables, [draft for draft in drafts if day in draft.totals])
            days.update(tx, self.day, rules=days.rules)
            yield tx

    def _read(self, day: int, kind: str) -> pa.Table:
        if kind in self._new.get(day, ()):
            return self._new[day][kind]
        try:
            return self.days.read(self.stored(day), kind)
        except FILE_ERRORS as error:
            if self.is_redone and day == self.day:
                return TABLES[kind].empty_table()
            error.args = (f"{error}\nOr materialize that day of the asset `trips`.",)
            raise

    def _spells_of(self, day: int, vehicles: pa.Array) -> pa.Table:
        if day != self.day and "spells" not in self._new.get(day, ()):
            return self.days.read(self.stored(day), "spells", vehicles.to_pylist())
        spells = self._read(day, "spells")
        return spells.filter(is_in(spells["vehicle_id"], vehicles))

    def _replace_rows(self, found: Rejoined) -> None:
        reach = Period(int(found.cuts[0].min()) - DAY_MS + 1, int(found.cuts[1].max()))
        for kind, rows in found.rows.items():
            its_days = times_of(rows, "start") // DAY_MS * DAY_MS
            earlier = (day for day in self._versions if reach.start <= day < reach.end)
            for day in {*earlier, *np.unique(its_days).tolist()}:
                old, fresh = self._read(day, kind), _by_time(rows.filter(its_days == day))
                is_old = found.covers(old)
                if not Zones().label(old.filter(is_old)).equals(fresh):
                    parts = [old.filter(~is_old), self._zones.label(fresh)]
                    self._new.setdefault(day, {})[kind] = _by_time(pa.concat_tables(parts))

    def _commit(
        self, tx: sa.Connection, day: int, tables: Mapping[str, pa.Table], drafts: list[Draft]
    ) -> None:
        lake, old = self.days.lake, self.stored(day)
        lake.drop(tx, [file.file_id for kind, file in old.files.items() if kind in tables])
        values: dict[str, Any] = dict.fromkeys(tables)
        for draft in drafts:
            draft.publish(tx, lake)
            values[draft.file.kind] = draft.file.id
        totals = old.totals | {kind: len(table) for kind, table in tables.items()}
        for kind in tables.keys() & _PUBLIC:
            totals[f"{kind}_end"] = int(times_of(tables[kind], "end").max(initial=day))
            values["is_loaded"] = False
        for name in ("distance_m", "matched_m") if "trips" in tables else ():
            totals[name] = pc.sum(tables["trips"][name], min_count=0).as_py()
        values["last_end"] = max(totals.get(f"{kind}_end", day) for kind in _PUBLIC)
        version = max(old.version + 1, lake.catalog.now_ms())
        self.days.update(
            tx, day, **values, totals=totals, version=version, zones=self._zones.version
        )


def quarters_of(spells: pa.Table) -> np.ndarray:
    return times_of(spells, "end") // QUARTER_MS * QUARTER_MS


def _in_order(spells: pa.Table) -> pa.Table:
    """Those of one vehicle and quarter-hour keep their order."""
    return spells.take(np.lexsort((quarters_of(spells), ranks_of(spells["vehicle_id"]))))


def _by_time(rows: pa.Table) -> pa.Table:
    names = ["vehicle_id", "start", "end", "lon" if "lon" in rows.column_names else "start_lon"]
    return rows.sort_by([(name, "ascending") for name in names])


def _products(day: int, tables: Mapping[str, pa.Table]) -> dict[str, Product]:
    start = pa.scalar(day, UTC_TIME)
    return {
        kind: Product(table.add_column(0, "window_start", pa.repeat(start, len(table))), {})
        for kind, table in tables.items()
    }
