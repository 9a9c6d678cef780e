"""The assets of stream applications: what the weaver keeps running, and the embedded results."""

import re
from collections.abc import Iterator

import dagster as dg

from platform_defs.resources.project import ProjectResource
from roadlake.apps.batches import Batches
from roadlake.apps.declarations import PROCESSOR, overview, request_hash
from roadlake.apps.embedded import Embedded
from roadlake.apps.site import Site
from roadlake.apps.weaver import Weaver
from roadlake.errors import ServiceError
from roadlake.project import Project
from roadlake.web.address import service_url

_GROUP = "applications"
_CHECK = "none_failed"


def weaver_of(project: Project) -> Weaver:
    settings = project.settings
    topics = {name: layer.topic for name, layer in settings.layers.items()}
    url, has_kafka = service_url(project), bool(settings.kafka)
    return Weaver(Site(project.lake, settings.apps, url, topics, has_kafka))


@dg.asset(
    group_name=_GROUP,
    check_specs=[
        dg.AssetCheckSpec(_CHECK, asset="stream_applications", description="No entity is FAILED.")
    ],
)
def stream_applications(
    context: dg.AssetExecutionContext, roadlake: ProjectResource
) -> Iterator[dg.AssetMaterialization | dg.MaterializeResult]:
    """One row per NGSI-LD entity that the weaver looks after, with its state."""
    with roadlake.open() as project:
        weaver = weaver_of(project)
        problems = weaver.weave()
        rows = overview(weaver.site.entities)
    before = _rows_shown(context.instance)
    ids = {row["id"] for row in rows}
    gone = [row | {"state": "CLEANED", "info": ""} for row in before if row["id"] not in ids]
    for row in rows + gone:
        if row["type"] == PROCESSOR and row not in before:
            name = re.sub(r"\W", "_", row["id"].removeprefix("urn:ngsi-ld:"), flags=re.ASCII)
            yield dg.AssetMaterialization(["processors", name], row["state"], metadata=row)
    failed = sum(row["state"] == "FAILED" for row in rows)
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(request_hash(rows)),
        metadata={
            "dagster/row_count": len(rows),
            "entities": dg.MetadataValue.table(list(map(dg.TableRecord, rows)), schema=_SCHEMA),
        },
        check_results=[dg.AssetCheckResult(passed=not failed, metadata={"failed": failed})],
    )
    if problems:
        raise ServiceError("\n".join(problems))


_SCHEMA = dg.TableSchema(
    [dg.TableColumn(name) for name in ("id", "type", "action", "state", "job", "info")]
)


def _rows_shown(instance: dg.DagsterInstance) -> list[dict]:
    event = instance.get_latest_materialization_event(stream_applications.key)
    metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
    table = metadata.get("entities")
    return [dict(r.data) for r in table.records] if isinstance(table, dg.TableMetadataValue) else []


@dg.asset(group_name=_GROUP, kinds={"kafka"}, deps=[stream_applications])
def processed_streams(roadlake: ProjectResource) -> dg.MaterializeResult:
    """The results of the embedded processors, each in the topic of its processor."""
    with roadlake.open() as project:
        if project.settings.kafka:
            project.lake.ownership.confirm_live()
            Batches(project.lake.catalog, project.kafka).run()
        counts = Embedded(project.lake.catalog).counts()
    return dg.MaterializeResult(metadata={"processors": dg.MetadataValue.json(counts)})
