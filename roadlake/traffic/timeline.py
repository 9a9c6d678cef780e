"""Speeds over time, and which times have any. All but a segment's come from the catalog."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from roadlake.base.clock import DAY_MS, HOUR_MS, MINUTE_MS, Period, to_datetime, to_ms
from roadlake.roads.days import outermost_speeds, total_changes
from roadlake.roads.result_files import starts_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Results
from roadlake.traffic.model import TrafficModel
from roadlake.traffic.week import SLOT_MS

# For a flush, a sensor's tick and a run.
_RUN_MS = 3 * MINUTE_MS


class Quarter(NamedTuple):
    start: int
    distance_m: float
    speed_kmh: float


def quarters(sets: ResultSets, period: Period) -> list[Quarter]:
    """The quarter-hours in which anything was measured, oldest first."""
    sums: dict[int, tuple[float, float]] = {}
    for start, totals in _by_window(sets, period, "speeds"):
        if totals["speeds"]:
            metres, seconds = sums.get(quarter := start - start % SLOT_MS, (0, 0))
            sums[quarter] = metres + totals["measured_m"], seconds + totals["measured_s"]
    return [Quarter(start, m, 3.6 * m / s) for start, (m, s) in sums.items()]


def segment_quarters(model: TrafficModel, segment: int, period: Period) -> list[tuple[int, float]]:
    """The start and the speed of each quarter-hour in which it was driven."""
    if not (tables := list(model.measured(period, segments=[segment]))):
        return []
    rows = pa.concat_tables(tables)
    starts, quarter = np.unique(starts_of(rows) // SLOT_MS * SLOT_MS, return_inverse=True)
    metres, seconds = (np.bincount(quarter, rows[name]) for name in ("distance_m", "duration_s"))
    return list(zip(starts.tolist(), (3.6 * metres / seconds).round(1).tolist(), strict=True))


def fix_totals(sets: ResultSets, period: Period) -> Counter[str]:
    return sum((totals for _, totals in _by_window(sets, period, "fixes")), Counter())


def local_days(sets: ResultSets, year: int, month: int, zone: str) -> dict[str, Counter[str]]:
    """By ISO date, the `fixes` and the `measured_m` of the month's days that have any."""
    first = datetime(year, month, 1, tzinfo=(local := ZoneInfo(zone)))
    after = datetime(year + month // 12, month % 12 + 1, 1, tzinfo=local)
    days: dict[str, Counter[str]] = {}
    for kind, name in [("fixes", "fixes"), ("speeds", "measured_m")]:
        for start, totals in _by_window(sets, Period(to_ms(first), to_ms(after)), kind):
            if totals[kind]:
                day = to_datetime(start).astimezone(local).date().isoformat()
                days.setdefault(day, Counter())[name] += totals[name]
    return days


def newest_speeds(sets: ResultSets) -> int | None:
    """The start of the newest window in which a road was driven."""
    return _outermost(sets, is_newest=True)


def oldest_speeds(sets: ResultSets) -> int | None:
    return _outermost(sets, is_newest=False)


def keeps_up(sets: ResultSets, active: ResultSet, newest: int) -> bool:
    """Whether no later window than that should have speeds by now, were the feed alive."""
    return newest + active.window_ms + _RUN_MS >= sets.first_not_due(active)


def version(sets: ResultSets) -> str:
    """It changes with any result that is served."""
    serving = sets.serving()
    with sets.lake.catalog.read() as tx:
        return "-".join(f"{each.id}-{total_changes(tx, each.id)}" for each, _ in serving)


def _outermost(sets: ResultSets, is_newest: bool) -> int | None:
    spans = sets.serving()[:: -1 if is_newest else 1]
    with sets.lake.catalog.read() as tx:
        found = (outermost_speeds(tx, each.id, period, is_newest) for each, period in spans)
        return next((start for start in found if start is not None), None)


def _by_window(sets: ResultSets, period: Period, kind: str) -> Iterator[tuple[int, Counter[str]]]:
    for each, its_time in sets.serving(period):
        yield from Results(sets.lake, each).totals_by_window(its_time, kind).items()


def day_picture(day: list[Quarter], start_ms: int) -> str:
    """A small PNG of the mean speed in the 24 hours from `start_ms`, as a `data:` address."""
    top_kmh = 10 * (int(max((quarter.speed_kmh for quarter in day), default=0)) // 10 + 1)
    left, top, bottom, bar = 50, 10, 90, 4
    picture = Image.new("RGB", (left + 96 * bar + 8, 110), "white")
    draw = ImageDraw.Draw(picture)

    def x_of(ms: int) -> int:
        return left + (ms - start_ms) // SLOT_MS * bar

    for y, label in [(top, f"{top_kmh} km/h"), (bottom, "0")]:
        draw.line([left, y, picture.width, y], "#d0d5db")
        draw.text((left - 4, y), label, "#444", anchor="rm")
    for ms in range(start_ms, start_ms + DAY_MS, 6 * HOUR_MS):
        draw.text((x_of(ms), bottom + 4), f"{to_datetime(ms):%H:%M} UTC", "#444")
    for start, _, kmh in day:
        y = round(bottom - (bottom - top) * kmh / top_kmh)
        draw.rectangle([x_of(start), y, x_of(start) + bar - 2, bottom], "#2f8fa8")
    picture.quantize(16).save(png := io.BytesIO(), "PNG", optimize=True)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
