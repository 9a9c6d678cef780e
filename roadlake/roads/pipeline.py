"""The way of a window: match, measure, load; and trips. Nothing else makes results from fixes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from roadlake.archive.layer import Layer
from roadlake.base.clock import ALWAYS, Period, to_datetime
from roadlake.base.failures import FILE_ERRORS, Failures, each_alone, in_halves
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import InputError, MissingFileError
from roadlake.matching.engine import EngineError
from roadlake.roads.base_maps import Maps
from roadlake.roads.carrying import Carrier
from roadlake.roads.due import Due, Scope
from roadlake.roads.fix_source import FixSource
from roadlake.roads.late_fixes import count_too_late
from roadlake.roads.matches import Matcher
from roadlake.roads.postgis.loads import Loads
from roadlake.roads.products import products_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import PIECES_AT_ONCE, Counters, Results
from roadlake.roads.segment_files import keep_segments
from roadlake.roads.speeds import measure_in_parts, measure_speeds
from roadlake.roads.stages import STAGES, Stage
from roadlake.roads.trips.stage import TripStage
from roadlake.roads.windows import put_off, redo_windows
from roadlake.settings.matching import MatchingSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pipeline:
    sets: ResultSets
    maps: Maps
    layer: Callable[[str], Layer]
    settings: MatchingSettings
    loads: Loads
    #: It goes by days, since a trip is whole across windows.
    trips: TripStage

    def catch_up(self) -> list[int]:
        return [self.run(stage) for stage in STAGES]

    def run(
        self,
        stage: Stage,
        period: Period = ALWAYS,
        scope: Scope = "all",
        shard: Shard = WHOLE,
        redo: bool = False,
        paced: bool = False,
    ) -> int:
        """Do one stage for the due windows of every result set, and return how many there were.

        `redo` makes the served windows due first, and `paced` lets old ones gather late data.
        Safe to kill, and to run twice at once.
        """
        if stage == "matched":
            self.sets.follow_settings()
        elif stage == "loaded":
            self.loads.notice_losses()
        for served, its_time in self.sets.serving(period) if redo else []:
            with (catalog := self.sets.lake.catalog).write() as tx:
                redo_windows(tx, served.id, stage, its_time, catalog.now_ms())
        work = {"matched": self._match, "measured": self._measure, "loaded": self._load}[stage]
        due = Due(self.sets, scope, shard, paced)
        return sum(each_alone(self.sets.all(), partial(work, due, period)))

    def load_trips(self) -> None:
        if self.trips.days.unloaded():
            self.loads.load_trips(self.trips.days)

    def _match(self, due: Due, period: Period, result_set: ResultSet) -> int:
        kept = self._keep_sealed(result_set, due.windows(result_set, "matched", period, True))
        done = 0
        counters = due.windows(result_set, "matched", period, sealed=False)
        try:
            if counters:
                source = FixSource(result_set, self.layer)
                self.maps.keep_graph(result_set.map_id)
                if result_set.serves:  # So that SQL finds the roads of every result.
                    with suppress(*FILE_ERRORS):  # Matching tells of a bad graph.
                        keep_segments(self.sets.lake, self.maps, result_set)
                shard = result_set.share_for(due.shard) or WHOLE
                matcher = Matcher(self.sets, self.maps, source, self.settings, result_set, shard)
                for count, portion in self._match_each(matcher, counters):
                    done, back_to = done + count, _minute(min(portion))
                    log.info("Matched %d of %d windows, back to %s", done, len(counters), back_to)
        except (EngineError, InputError) as error:  # The latter: its map or layer is gone.
            self._put_off(result_set, str(error))
        for day in due.days_to_count(period.overlap(result_set.served)):
            count_too_late(self.sets, result_set, FixSource(result_set, self.layer), day)
        return kept + done

    def _match_each(self, matcher: Matcher, counters: Counters) -> Iterator[tuple[int, Counters]]:
        """Portion by portion, with how many of its windows were done. Late data comes last."""
        blame = partial(self._await_file, matcher.result_set)
        late = matcher.late_portions(counters)
        whole = {s: n for s, n in counters.items() if not any(s in portion for portion in late)}
        for portion in matcher.portions(whole) if whole else []:
            work = partial(matcher.match_windows, carried=self._carrier.carried)
            yield _around_bad_files(work, portion, blame), portion
        for portion in late:
            yield _around_bad_files(matcher.match_late, portion, blame), portion

    def _keep_sealed(self, result_set: ResultSet, counters: Counters) -> int:
        """Their fixes have expired, so their results come from another set."""
        done = 0
        for source, portion in self._carrier.sources_for(result_set, counters):
            try:
                self.maps.keep_graph(result_set.map_id)
                keep = partial(self._carrier.keep, source, result_set)
                done += _around_bad_files(keep, portion, partial(self._await_file, result_set))
            except InputError as error:  # One of the two maps is gone.
                for start in portion:
                    self._put_off(result_set, str(error), start)
        return done

    def _measure(self, due: Due, period: Period, result_set: ResultSet) -> int:
        counters = due.windows(result_set, "measured", period)
        results, failures = Results(self.sets.lake, result_set), Failures()

        def measure(portion: Counters) -> None:
            parts = results.parts_of("pieces", portion)
            if len(parts) == 1:
                speeds = measure_speeds(results.read(parts[0]))
            else:
                speeds = measure_in_parts(partial(results.read_each, parts, None))
            results.store("measured", portion, [products_of(speeds=speeds)])
            log.info("Measured %d speeds in %d windows", len(speeds), len(portion))

        for portion in results.portions("pieces", counters, PIECES_AT_ONCE):
            _around_bad_files(measure, portion, lambda _, error: failures.errors.append(error))
        failures.raise_any()
        return len(counters)

    def _load(self, due: Due, period: Period, result_set: ResultSet) -> int:
        if counters := due.windows(result_set, "loaded", period):
            self.loads.load(result_set, counters)
        return len(counters)

    def _await_file(self, result_set: ResultSet, start: int, error: Exception) -> None:
        remedy = "\nRestore it from a backup; `roadlake verify` checks all the others."
        problem = str(error) + (remedy if isinstance(error, MissingFileError) else "")
        self._put_off(result_set, problem, start)

    def _put_off(self, result_set: ResultSet, problem: str, start: int | None = None) -> None:
        """Not raised: other windows and sets, and the later stages of this one, can go on."""
        with (catalog := self.sets.lake.catalog).write() as tx:
            put_off(tx, result_set.id, problem, catalog.now_ms(), start)
        what = "Matching" if start is None else f"The window of {_minute(start)}"
        log.warning("%s on map %s is put off: %s", what, result_set.map_id, problem)

    @cached_property
    def _carrier(self) -> Carrier:
        return Carrier(self.sets, self.maps)


def _around_bad_files(
    work: Callable[[Counters], None], counters: Counters, blame: Callable[[int, Any], None]
) -> int:
    """Only the windows that need a bad file go to `blame`. Returns how many were done."""

    def attempt(starts: list[int]) -> int:
        work({start: counters[start] for start in starts})
        return len(starts)

    def give_up(starts: list[int], error: Exception) -> int:
        blame(starts[0], error.with_traceback(None))
        return 0

    return sum(in_halves(list(counters), attempt, give_up, on=FILE_ERRORS))


def _minute(ms: int) -> str:
    return f"{to_datetime(ms):%Y-%m-%d %H:%M} UTC"
