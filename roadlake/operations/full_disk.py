"""Free space where not even a commit may fit, by deleting what is unused or past its `ttl`."""

import shutil
from collections.abc import Iterator

import sqlalchemy as sa

from roadlake.archive.expiry import drop_expired, past_ttl
from roadlake.errors import NoSpaceError
from roadlake.lake.catalog.schema import files
from roadlake.lake.storage.local import LocalStorage
from roadlake.project import Project

# For a commit, the last matching of what expires, and a snapshot. Or a twentieth of a small disk.
_ROOM_BYTES = 512 << 20
_PROBE = "doctor/room"


def has_room(project: Project) -> bool:
    if isinstance(storage := project.storage, LocalStorage):
        if not storage.root.exists():
            return True
        total, _, free = shutil.disk_usage(storage.root)
        if free < min(_ROOM_BYTES, total // 20):
            return False
    try:  # A quota shows in no other way.
        storage.write(_PROBE, bytes(4096))
    except NoSpaceError:
        return False
    storage.delete(_PROBE)
    return True


def make_room(project: Project) -> None:
    """Delete files before the catalog hears of it, and no more than needed.

    If this is cut short, the catalog lists missing files, which the next upkeep expires.
    """
    lake = project.lake
    _delete(project, lake.unused())
    if not has_room(project):
        _delete(project, _expired(project, "dropped"))
    gone: list[sa.Row] = []
    # The oldest are the likeliest to have been matched.
    for portion in _doubling(_expired(project, "live")):
        if has_room(project):
            break
        _delete(project, portion)
        gone += portion
    for layer in project.layers:
        drop_expired(layer, [file for file in gone if file.owner == layer.name])


def awaits_deletion(project: Project) -> bool:
    return bool(_expired(project, "dropped"))


def delete_expired(project: Project) -> int:
    """Those that were dropped, without the day of grace that running readers otherwise get."""
    return project.lake.discard(_expired(project, "dropped"))


def _expired(project: Project, state: str) -> list[sa.Row]:
    found = sa.select(*files.c["id", "path", "owner", "rows"]).filter_by(state=state)
    found = found.where(sa.or_(sa.false(), *map(past_ttl, project.layers)))
    return project.lake.catalog.rows(found.order_by(files.c.archived_at))


def _delete(project: Project, found: list[sa.Row]) -> None:
    project.lake.delete([file.path for file in found])  # The sweep names those that stay.


def _doubling(found: list[sa.Row]) -> Iterator[list[sa.Row]]:
    return (found[2**n - 1 : 2 ** (n + 1) - 1] for n in range(len(found).bit_length()))
