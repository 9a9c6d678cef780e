"""What a project should hold, worked out from lists in one pass of the matcher."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest

from roadlake.maps.segments import describe_segments
from roadlake.matching.matcher import match_windows
from roadlake.roads.speeds import measure_speeds
from roadlake.settings.matching import MatchingSettings
from tests.mixed.world import MAX_GAPS, Fix, graph_of
from tests.support.truth import fixes_table

TTL_DAYS = 2


class Record(NamedTuple):
    fix: Fix
    #: The number of the file that it came from; None for a message.
    file: int | None
    archived_on: int


class Erasure(NamedTuple):
    vehicle: str
    start: float
    end: float

    def covers(self, fix):
        return fix.vehicle == self.vehicle and self.start <= fix.second < self.end


@dataclass
class Sealed:
    """A window as it was when fixes in or beside it expired."""

    fixes: frozenset
    #: A window beside them is sealed only if its margin, which the settings give, reaches them.
    is_certain: bool
    #: For each map, the one that the fixes were matched on and those that the speeds went through.
    lineage: dict[str, list[str]]
    erased_since: list[Erasure] = field(default_factory=list)


@dataclass
class Model:
    maps: list[str]
    active: str
    max_gap: str = "5 min"
    window: str = "5 min"
    day: int = 0
    records: list[Record] = field(default_factory=list)
    imported: set[int] = field(default_factory=set)
    erasures: list[Erasure] = field(default_factory=list)
    #: The maps that were active before, the latest last.
    earlier: list[str] = field(default_factory=list)
    sealed: dict[int, list[Sealed]] = field(default_factory=dict)

    def archive(self, fixes, file=None):
        if file not in self.imported:
            kept = [fix for fix in fixes if not any(e.covers(fix) for e in self.erasures)]
            self.records += [Record(fix, file, self.day) for fix in kept]
            self.imported |= {file} - {None}

    def undo(self, file):
        self.records = [record for record in self.records if record.file != file]
        self.imported.discard(file)

    def erase(self, erasure):
        self.erasures.append(erasure)
        self.records = [record for record in self.records if not erasure.covers(record.fix)]
        for state in self._states():
            state.erased_since.append(erasure)

    def add_map(self, name):
        self.maps.append(name)
        for state in self._states():
            state.lineage[name] = [*state.lineage[self.active], name]

    def remove_map(self, name):
        self.maps.remove(name)
        self.earlier = [other for other in self.earlier if other != name]

    def switch_to(self, name):
        if name != self.active:
            self.earlier = [*(other for other in self.earlier if other != name), self.active]
            self.active = name

    def expire(self):
        old = [record for record in self.records if self.day - record.archived_on >= TTL_DAYS]
        own, width = {self._start(record.fix) for record in old}, _width_s(self.window)
        for start in {start + by for start in own for by in (-width, 0, width)}:
            states = self.sealed.setdefault(start, [])
            if not any(state.is_certain for state in states):
                states.append(Sealed(self._fixes(), start in own, {m: [m] for m in self.maps}))
        self.records = [record for record in self.records if record not in old]

    def assert_records(self, found):
        assert Counter(found) == Counter(record.fix for record in self.records)

    def assert_speeds(self, found, carried):
        """`found` is as `speeds_of` gives it; `carried` are the windows that say `carried_over`."""
        direct = speeds_of(self._fixes(), self.active, self.max_gap, self.window)
        for start in sorted({*found, *direct, *self.sealed}):
            states, ours = self.sealed.get(start, []), found.get(start, {})
            right = [] if any(state.is_certain for state in states) else [direct.get(start, {})]
            right += [s for state in states for s in self._kept(state, start, start in carried)]
            assert states or start not in carried
            assert any(ours == pytest.approx(each, rel=1e-4) for each in right), (
                f"the window at {start} has {sorted(ours.values())}, and should have one of "
                f"{[sorted(each.values()) for each in right]}"
            )

    def _kept(self, state, start, is_carried):
        """Expired fixes are not matched again, so the speeds may be those of an earlier `max_gap`.

        Speeds that were carried over name no vehicle, so a later erasure leaves them as they are.
        """
        matched_on, *through = state.lineage[self.active]
        erasures = state.erased_since
        for count in range(0 if is_carried else len(erasures), len(erasures) + 1):
            for applied in combinations(erasures, count):
                fixes = frozenset(f for f in state.fixes if not any(e.covers(f) for e in applied))
                for max_gap in MAX_GAPS:
                    speeds = speeds_of(fixes, matched_on, max_gap, self.window).get(start, {})
                    yield {
                        (shape, amount): value
                        for (shape, amount), value in speeds.items()
                        if all(shape in _shapes(name) for name in through)
                    }

    def _fixes(self):
        return frozenset(record.fix for record in self.records)

    def _start(self, fix):
        return fix.second - fix.second % _width_s(self.window)

    def _states(self):
        return [state for states in self.sealed.values() for state in states]


def table_of(fixes):
    vehicles, seconds, lons, lats = (list(column) for column in zip(*fixes, strict=True))
    return fixes_table(vehicles, lons, lats, seconds)


def by_window(rows):
    """Ids differ between maps, so a road goes by its shape."""
    windows = {}
    for row in rows:
        for amount in ("distance_m", "duration_s", "traversals", "vehicles"):
            amounts = windows.setdefault(int(row["window_start"].timestamp()), {})
            assert (row["geometry"], amount) not in amounts, "a road has two rows in one window"
            amounts[row["geometry"], amount] = row[amount]
    return windows


@cache
def speeds_of(fixes, map_name, max_gap, window):
    if not fixes:
        return {}
    graph, settings = graph_of(map_name), MatchingSettings(max_gap=max_gap, window=window)
    starts = sorted({fix.second - fix.second % _width_s(window) for fix in fixes})
    matches = match_windows(graph, table_of(sorted(fixes)), 1000 * np.array(starts), settings)
    rows = measure_speeds(matches.pieces).to_pylist()
    return by_window(row | {"geometry": _shapes(map_name)[row["segment"]]} for row in rows)


@cache
def _shapes(map_name):
    graph = graph_of(map_name)
    return describe_segments(graph, np.arange(graph.segment_count))["geometry"].to_pylist()


def _width_s(window):
    return 60 * int(window.removesuffix(" min"))
