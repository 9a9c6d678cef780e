"""The state of each entity, as the commands and Dagster show it."""

from roadlake.apps.declarations import TYPES, Entities, Entity


def overview(entities: Entities) -> list[dict[str, str]]:
    """Of `stateInfo` only the first line, since the rest may quote a job's data."""
    return [
        {
            "id": entity.id,
            "type": entity.type,
            "action": str(entity.value("action") or ""),
            "state": str(entity.value("state") or ""),
            "job": str(entity.value("jobId") or ""),
            "info": entity.info.partition("\n")[0],
        }
        for entity in sorted(map(Entity, entities.find(TYPES)), key=lambda entity: entity.id)
    ]
