"""The chores that keep a project small and restorable. Each is safe beside live work."""

from roadlake.archive.expiry import expire
from roadlake.archive.rewriting import compact
from roadlake.catalog.database import get_fact, set_fact
from roadlake.catalog.results import Results
from roadlake.catalog.snapshots import last_snapshot_ms
from roadlake.clock import HOUR_MS
from roadlake.project import Project


def upkeep_is_due(project: Project) -> bool:
    return project.lake.catalog.now_ms() - last_snapshot_ms(project.lake) >= HOUR_MS


def expire_records(project: Project) -> int:
    return sum(map(expire, project.layers))


def compact_files(project: Project) -> int:
    """Returns how many fewer files there are."""
    catalog = project.lake.catalog
    with catalog.read() as tx:
        since_ms, began_ms = int(get_fact(tx, "compacted_at") or 0), catalog.now_ms()
    saved = sum(Results(project.lake, each).compact(since_ms) for each in project.result_sets.all())
    with catalog.write() as tx:
        set_fact(tx, "compacted_at", str(began_ms))
    return saved + sum(map(compact, project.layers))
