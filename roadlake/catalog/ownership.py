"""Tie a catalog to its storage.

With the wrong catalog, every record would be archived again beside the old files; with the
wrong storage, the archive would be split in two. A marker file prevents both.
"""

import uuid

import sqlalchemy as sa

from roadlake.catalog.database import get_fact, set_fact
from roadlake.catalog.lake import Lake, is_live
from roadlake.catalog.schema import files
from roadlake.errors import MissingFileError, SettingsError

MARKER = "project-id"


def stored_project_id(lake: Lake) -> str | None:
    try:
        return str(lake.read(MARKER).to_pybytes().decode().strip())
    except MissingFileError:
        return None


def claim_storage(lake: Lake) -> str:
    """Return the project's id. Storage is only asked when its address is new to the catalog."""
    address = lake.storage.uri(MARKER)
    with lake.catalog.read() as tx:
        project_id = get_fact(tx, "project_id")
        if project_id and get_fact(tx, "storage") == address:
            return project_id
    with lake.catalog.write() as tx:
        project_id = get_fact(tx, "project_id") or uuid.uuid4().hex
        set_fact(tx, "project_id", project_id)
        has_files = tx.scalar(sa.select(files.c.id).where(is_live).limit(1)) is not None

    place = address.removesuffix(f"/{MARKER}")
    owner = stored_project_id(lake)
    if owner is None and has_files:
        raise SettingsError(
            f"The catalog lists files, but {place} does not hold this project.\n"
            "Nothing was changed. Set `storage` back, or copy the whole of the old storage there."
        )
    if owner not in (None, project_id):
        raise SettingsError(
            f"{place} belongs to another catalog than {lake.catalog.place}.\n"
            "Nothing was changed. If the catalog was lost or moved, run `roadlake verify "
            "--rebuild`. A new project needs a `storage` of its own."
        )
    if owner is None:
        lake.storage.write(MARKER, project_id.encode())
    with lake.catalog.write() as tx:
        set_fact(tx, "storage", address)
    return project_id
