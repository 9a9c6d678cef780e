"""Notice that this machine's clock is behind, and take in the records that were refused for it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.committing import commit, new_batch, replace_file
from roadlake.archive.contents import contents_of
from roadlake.archive.formats import read_checked
from roadlake.archive.layer import Layer
from roadlake.archive.placing import AHEAD_WITH_KAFKA, place
from roadlake.archive.quarantine import reasons_since
from roadlake.base.clock import HOUR_MS, MINUTE_MS, day_of
from roadlake.base.failures import FILE_ERRORS, Failures
from roadlake.errors import ConflictError
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import RAW

# Workers' clocks may differ by this much.
_TOLERATED_MS = 5 * MINUTE_MS
_REASON = re.compile(AHEAD_WITH_KAFKA.format(r"(\d{4}-\d\d-\d\d)"))


def clock_problem(layer: Layer) -> str | None:
    catalog = layer.lake.catalog
    # Every commit drops a file: its journal.
    newest = sa.select(sa.func.max(files.c.state_since)).filter_by(state="dropped")
    newest_ms, now_ms = catalog.values(newest)[0] or 0, catalog.now_ms()
    if (behind_ms := newest_ms - now_ms) > _TOLERATED_MS:
        minutes = round(behind_ms / MINUTE_MS)
        span = f"{minutes} min" if minutes < 90 else f"{round(minutes / 60):,} h"
        return (
            f"This machine's clock is {span} behind times that the catalog holds. Landing and "
            "upkeep go on, but windows wait for their time. If the clock is wrong, set it right."
        )
    if any(map(_REASON.fullmatch, reasons_since(layer, now_ms - HOUR_MS))):
        return (
            f"Kafka dates records of {layer.name} over a day ahead of this machine's clock. They "
            "wait in the quarantine. If the clock is wrong, set it right, and upkeep archives them."
        )
    return None


def archive_what_waited(layer: Layer) -> Failures:
    """Try the quarantined records again whose day, by Kafka's timestamp, has now come.

    Returns the failures of files that cannot be read.
    """
    today = day_of(layer.lake.catalog.now_ms())
    listed = layer.live_files("quarantine").with_only_columns(files.c.id, files.c.reasons)
    due = [id for id, reasons in layer.lake.catalog.rows(listed) if _due(reasons or (), today)]
    failures = Failures()
    for file_id in due:
        with failures.noting(*FILE_ERRORS):
            _try_again(layer, file_id, today)
    return failures


def _due(reasons: Iterable[str], today: date) -> list[str]:
    return [
        each for each in reasons if (found := _REASON.fullmatch(each)) and found[1] <= str(today)
    ]


def _try_again(layer: Layer, file_id: str, today: date) -> None:
    lake = layer.lake
    for file in lake.catalog.rows(layer.live_files("quarantine").filter_by(id=file_id)):
        table = read_checked(lake, file)
        due = _due(table["reason"].unique().to_pylist(), today)
        is_due = pc.is_in(table["reason"], pa.array(due, pa.string()))
        records, others = table.filter(is_due), table.filter(pc.invert(is_due))
        with suppress(ConflictError):  # The file that replaced it is found next time.
            if len(others):  # Apart first, since their `ttl` goes on as it was.
                file_id, *_ = replace_file(
                    layer, file, [(records, []), (others, [])], effect="layout"
                )
            # For these it counts from when they really came.
            came_at = min(pc.max(records["_received"]).value, lake.catalog.now_ms())
            batch = new_batch(layer, archived_at=came_at, drops=[file_id])
            placed = place(layer, records.select(RAW.names), came_at)
            commit(layer, batch, contents_of(layer, placed), before=[], may_mix=True)
