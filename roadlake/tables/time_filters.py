"""Which times a query can read of each table, going by the filters that DuckDB gives its scans."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from roadlake.base.clock import Period, to_ms

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
#: For each scan of a table, the conditions that its rows must all meet.
Scans = list[list[Node]]

_COMPARISONS = {
    "COMPARE_EQUAL": lambda period, ms: period.start <= ms < period.end,
    "COMPARE_GREATERTHAN": lambda period, ms: ms < period.end,
    "COMPARE_GREATERTHANOREQUALTO": lambda period, ms: ms < period.end,
    "COMPARE_LESSTHANOREQUALTO": lambda period, ms: period.start <= ms,
    "COMPARE_LESSTHAN": lambda period, ms: period.start < ms,
}


def scans_in(database: "DuckDBPyConnection", query: str, parameters: Any) -> dict[str, Scans]:
    """By the name of each of the database's tables that the query reads. They may be empty."""
    # Or it would see that they are empty, and read none.
    database.execute("SET disabled_optimizers = 'statistics_propagation'")
    ((_, plan),) = database.execute(f"EXPLAIN (FORMAT JSON) {query}", parameters).fetchall()
    database.execute("RESET disabled_optimizers")
    scans = defaultdict(list)
    for scan in _scans(json.loads(plan)):
        texts = scan.get("Filters", [])
        texts = [texts] if isinstance(texts, str) else texts
        conditions = [node for text in texts if (node := _parsed(database, text))]
        scans[scan["Table"].rpartition(".")[2].strip('"')].append(conditions)
    return scans


def may_read(scans: Scans, bounds: Mapping[str, Period]) -> bool:
    """`bounds` are those of some rows, by column. What is not understood rules nothing out."""
    return any(all(_may_hold(node, bounds) for node in conditions) for conditions in scans)


def _scans(steps: list[Node]) -> Iterator[Node]:
    for step in steps:
        if "Table" in step["extra_info"]:
            yield step["extra_info"]
        yield from _scans(step["children"])


def _parsed(database: "DuckDBPyConnection", text: str) -> Node | None:
    # An optional filter is true of the wanted rows too. The query checks a stricter one later.
    select = "SELECT " + text.replace("optional: ", "")
    ((tree,),) = database.execute("SELECT json_serialize_sql(?)", [select]).fetchall()
    statements = json.loads(tree).get("statements")
    return statements[0]["node"]["select_list"][0] if statements else None


def _may_hold(node: Node, bounds: Mapping[str, Period]) -> bool:
    if (kind := node["type"]) in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
        held = (_may_hold(child, bounds) for child in node["children"])
        return all(held) if kind == "CONJUNCTION_AND" else any(held)
    if kind == "COMPARE_IN":
        (column, *values), kind = node["children"], "COMPARE_EQUAL"
    else:
        column, values = node.get("left", {}), [node.get("right", {})]
    period = bounds.get(column.get("column_names", [""])[-1])
    if period is None or kind not in _COMPARISONS:
        return True
    return any(ms is None or _COMPARISONS[kind](period, ms) for ms in map(_time_ms, values))


def _time_ms(node: Node) -> float | None:
    with suppress(KeyError, ValueError):
        if (moment := datetime.fromisoformat(node["child"]["literal"]["text"])).tzinfo:
            return to_ms(moment) + moment.microsecond % 1000 / 1000
    return None
