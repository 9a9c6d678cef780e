"""Which vehicles and segments of a window a stage has yet to do again.

Each row leads from one value of the counter that a stage reads to the next. A stage can keep to
what the rows name only if they lead all the way from the value that it stored. Whatever raises a
counter without adding a row thus makes it do the whole window, which is always right.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
import sqlalchemy as sa

from roadlake.lake.catalog.database import insert_rows, rows_among
from roadlake.roads.schema import window_changes, windows
from roadlake.roads.stages import Stage

#: Trips follow the matches, beside the stages that lead to the speeds.
Reader = Stage | Literal["trips"]

_rows = window_changes.c
#: True for the windows that may need only some of their vehicles matched.
has_changed_vehicles = sa.exists().where(
    _rows.result_set == windows.c.result_set,
    _rows.stage == "matched",
    _rows.start == windows.c.start,
)


@dataclass(frozen=True)
class Change:
    """Nothing else of a window differs between these two values of a counter."""

    after: int
    counter: int
    vehicles: Collection[str] = ()
    segments: Collection[int] = ()


def note_changes(
    tx: sa.Connection, set_id: str, stage: Reader, changes: Mapping[int, Change]
) -> None:
    rows = [
        {"result_set": set_id, "stage": stage, "start": start, **vars(change)}
        | {"vehicles": sorted(change.vehicles), "segments": sorted(change.segments)}
        for start, change in changes.items()
    ]
    insert_rows(tx, window_changes, rows)


def changes_between(
    tx: sa.Connection, set_id: str, stage: Reader, done: Mapping[int, int], due: Mapping[int, int]
) -> dict[int, Change]:
    """For each due window whose rows lead from its counter in `done` to that in `due`."""
    ours = window_changes.select().filter_by(result_set=set_id, stage=stage)
    steps: dict[int, dict[int, sa.Row]] = defaultdict(dict)
    for row in rows_among(tx, ours, _rows.start, list(done)):
        steps[row.start][row.after] = row
    found = {}
    for start, goal in due.items():
        counter = done.get(start, 0)
        path: list[sa.Row] = []
        while counter < goal and (step := steps[start].get(counter)):
            counter, path = step.counter, [*path, step]
        if path and counter == goal:
            vehicles = {vehicle for step in path for vehicle in step.vehicles}
            segments = {segment for step in path for segment in step.segments}
            found[start] = Change(done[start], goal, vehicles, segments)
    return found


def forget_changes(tx: sa.Connection, set_id: str, stage: Reader, start: int, counter: int) -> None:
    """Those up to this counter are done."""
    ours = window_changes.delete().filter_by(result_set=set_id, stage=stage, start=start)
    tx.execute(ours.where(_rows.counter <= counter))


def shift_changes(tx: sa.Connection, set_id: str, start: int) -> None:
    """The window's `changes` and `matched` have both gone up by one."""
    ours = window_changes.delete().filter_by(result_set=set_id, stage="matched", start=start)
    for row in tx.execute(ours.returning(*_rows["after", "counter", "vehicles"])).all():
        shifted = replace(Change(*row), after=row.after + 1, counter=row.counter + 1)
        note_changes(tx, set_id, "matched", {start: shifted})


def forget_vehicles(tx: sa.Connection, has_any: Callable[[pa.Array], bool]) -> None:
    """For an erasure. The windows that were waiting for these vehicles are then done whole."""
    keys = [column.name for column in window_changes.primary_key]
    for row in tx.execute(sa.select(*_rows[*keys, "vehicles"])).mappings().all():
        if has_any(pa.array(row["vehicles"], pa.string())):
            tx.execute(window_changes.delete().filter_by(**{key: row[key] for key in keys}))
