"""The keys, checks and events of the assets of sources, processors and targets.

The runs that do their work report on them. Those need no definition of an asset, so an entity
works before the definitions are loaded again.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.reporting import evaluation
from roadlake.apps.declarations import PROCESSOR, SOURCE, TARGET, request_hash
from roadlake.apps.lineage import LAYER, Lineage, Node
from roadlake.apps.reports import StreamReport

_VERSION = "dagster/data_version"
_FOLDERS = {SOURCE: "sources", PROCESSOR: "processors", TARGET: "targets"}


def is_working(report: StreamReport) -> dg.AssetCheckResult:
    """The entity is not FAILED."""
    has_failed = report.summary["state"] == "FAILED"
    why = report.summary["info"] if has_failed else None
    return dg.AssetCheckResult(check_name="is_working", passed=not has_failed, description=why)


def nothing_skipped(report: StreamReport) -> dg.AssetCheckResult:
    """In the last day, the embedded engine skipped no record and missed no sample."""
    reasons = "; ".join(f"{count:,} × {why}" for why, count in report.lately_skipped.items())
    return dg.AssetCheckResult(
        check_name="nothing_skipped",
        passed=not reasons,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"Check its input. Skipped so far: {reasons}." if reasons else None,
    )


CHECKS = is_working, nothing_skipped


def keys_of(nodes: Iterable[Node]) -> dict[Node, dg.AssetKey]:
    """Ids that differ only in punctuation get a hash, all but the first."""
    keys: dict[Node, dg.AssetKey] = {}
    taken: set[dg.AssetKey] = set()
    for node in sorted(set(nodes), key=lambda node: (node.type != LAYER, node)):
        if node.type == LAYER:
            key = dg.AssetKey([node.id, "landing"])
        else:
            name = re.sub(r"\W", "_", node.id.removeprefix("urn:ngsi-ld:"), flags=re.ASCII)
            key = dg.AssetKey([_FOLDERS[node.type], name])
            if key in taken or not name:
                key = dg.AssetKey([_FOLDERS[node.type], f"{name}_{request_hash(node.id)[:8]}"])
        keys[node] = key
        taken.add(key)
    return keys


def feeders_of(lineage: Lineage) -> dict[Node, list[dg.AssetKey]]:
    keys = keys_of(lineage)
    return {node: [keys[feeder]] if feeder else [] for node, feeder in lineage.items()}


def removed(summary: dict[str, str]) -> StreamReport:
    return StreamReport(summary | {"state": "CLEANED", "info": ""}, {}, {})


def unshown(
    instance: dg.DagsterInstance, reports: list[StreamReport]
) -> dict[dg.AssetKey, StreamReport]:
    """The reports that differ from the newest that Dagster has of their asset."""
    by_node = {Node(each.summary["type"], each.summary["id"]): each for each in reports}
    keys = keys_of(by_node)
    by_key = {keys[node]: each for node, each in by_node.items()}
    versions = {
        key: (event.asset_materialization.tags or {}).get(_VERSION)
        for key, event in instance.get_latest_materialization_events(by_key).items()
        if event and event.asset_materialization
    }
    return {key: each for key, each in by_key.items() if versions.get(key) != request_hash(each)}


def report_changes(
    instance: dg.DagsterInstance, reports: list[StreamReport]
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    for key, report in unshown(instance, reports).items():
        state, tags = report.summary["state"], {_VERSION: request_hash(report)}
        yield dg.AssetMaterialization(key, state, metadata=metadata_of(report), tags=tags)
        for check in CHECKS:
            yield evaluation(instance, key, check(report))


def metadata_of(report: StreamReport) -> dict[str, Any]:
    rows = {"dagster/row_count": report.counts["written"]} if "written" in report.counts else {}
    known = {name: text for name, text in report.summary.items() if text}
    return {"state": report.summary["state"], **report.counts, **known, **rows}
