"""Which minutes a layer has fixes for."""

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.schema import coverage
from roadlake.base.clock import MINUTE_MS


def minutes_in(hour: int, mask: int) -> list[int]:
    """The start times of the minutes that a row of `coverage` marks."""
    return [hour + minute * MINUTE_MS for minute in range(60) if mask >> minute & 1]


def minutes_of(fixes: pa.Table) -> set[int]:
    minutes = pc.unique(pa.array(fixes["timestamp"].cast(pa.int64()).to_numpy() // MINUTE_MS))
    return {minute * MINUTE_MS for minute in minutes.to_pylist()}


def covered_minutes(tx: sa.Connection, *which: sa.ColumnElement[bool], **named: str) -> set[int]:
    hours = sa.select(coverage.c.hour, coverage.c.minutes).where(*which).filter_by(**named)
    masks: dict[int, int] = {}
    for hour, mask in tx.execute(hours.distinct()):
        masks[hour] = masks.get(hour, 0) | mask
    return {minute for hour, mask in masks.items() for minute in minutes_in(hour, mask)}
