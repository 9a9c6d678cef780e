"""Write a table's next version. The manifests of parts that have not changed are kept."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.parallel import in_parallel
from roadlake.errors import MissingFileError
from roadlake.lake.catalog.database import in_chunks, insert_rows
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, Slot, Written, awaiting_tables, new_slot
from roadlake.tables import iceberg, manifests
from roadlake.tables.listing import Listing, address_of, digest, folder_of, mark_of
from roadlake.tables.manifests import DATA, DELETES, Entry, Manifest
from roadlake.tables.schema import parts, published
from roadlake.tables.source import DataFile, Part

log = logging.getLogger(__name__)

HINT = "version-hint.text"
KIND = "table"
_PARTS_BETWEEN_LOGS = 100


def metadata_path(name: str, version: int) -> str:
    return f"{folder_of(name)}/metadata/v{version}.metadata.json"


def hint_path(name: str) -> str:
    return f"{folder_of(name)}/metadata/{HINT}"


def owner_of(name: str) -> str:
    return f"table {name}"  # Its name alone may be a layer's.


def stored_versions(lake: Lake, name: str) -> list[int]:
    paths = lake.storage.list(folder_of(name))
    return [
        int(found[1]) for path in paths if (found := re.search(r"/v(\d+)\.metadata\.json$", path))
    ]


@dataclass
class _Change:
    """A part that gets new manifests."""

    part: Part
    files: list[DataFile]
    content: str
    #: By `_delete_key`: the id, path, size and rows of a delete file.
    deletes: dict[str, list[Any]]
    #: For the manifests by their content, and for new delete files by their key.
    slots: dict[int | str, Slot]
    manifests: list[Manifest] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)


class NextVersion:
    """Only one process at a time may use one."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._source = listing, listing.source
        self._lake, self._name = listing.source.lake, listing.source.name
        self._address = partial(address_of, self._lake)
        self._location = self._address(folder_of(self._name))
        self._number = listing.table.version if listing.table else 0

    def publish(self) -> bool:
        """Returns whether it differs from the last, and so was written."""
        listing, lake = self._listing, self._lake
        changes = list(self._changes())
        gone = listing.stored.keys() - {part.key for part in listing.parts}
        last = listing.table.document if listing.table else None
        is_new = (
            last is None
            or last["location"] != self._location
            or last["schemas"] != [iceberg.schema_document(listing.columns.schema)]
            or any(listing.stored[key].manifests for key in gone)
            or any(each.files or each.part.key in listing.stored for each in changes)
        )
        if is_new:
            self._write(changes, gone)
        # After the commit, and before the mark that says that nothing is left to do.
        if is_new or not (listing.table and listing.table.mark):
            lake.storage.write(hint_path(self._name), str(self._number).encode())
        with lake.catalog.write() as tx:
            if not is_new:
                self._store_parts(tx, changes, gone)
            replaced = awaiting_tables.filter_by(owner=owner_of(self._name))
            lake.release(tx, [*listing.dropped, *tx.scalars(replaced)])
            ours = parts.update().filter_by(name=self._name)
            for part in (part for part in listing.parts if part.key in listing.files):
                tx.execute(ours.filter_by(key=part.key).values(mark=mark_of(lake, part)))
            tx.execute(
                published.update()
                .filter_by(name=self._name)
                .values(mark=listing.mark, problem=None)
            )
        return is_new

    def _changes(self) -> Iterator[_Change]:
        for part in self._listing.parts:
            if (found := self._listing.files.get(part.key)) is None:
                continue
            outdated = [_delete_key(file) for file in found if file.outdated]
            content = digest(
                self._lake, part.day, sorted(file.id for file in found), sorted(outdated)
            )
            old = self._listing.stored.get(part.key)
            if old and old.content == content:
                continue
            is_here = old and all(m[1].startswith(f"{self._location}/") for m in old.manifests)
            kept = {
                key: old.deletes[key] for key in outdated if old and is_here and key in old.deletes
            }
            slots: dict[int | str, Slot] = {
                key: self._slot("deletes", "parquet") for key in outdated if key not in kept
            }
            for manifest, has_files in ((DATA, found), (DELETES, outdated)):
                slots |= {manifest: self._slot("metadata", "avro")} if has_files else {}
            yield _Change(part, found, content, kept, slots)

    def _write(self, changes: list[_Change], gone: set[str]) -> None:
        listing, lake, name = self._listing, self._lake, self._name
        self._number = self._free_number()
        self._snapshot = iceberg.snapshot_id(self._location, self._number)
        path = metadata_path(name, self._number)
        list_slot, slot = self._slot("metadata", "avro"), Slot(path, path, KIND, owner_of(name))
        lake.list_in(name, [file.id for each in changes for file in each.files])
        with lake.staging([list_slot, slot, *(s for each in changes for s in each.slots.values())]):
            for done, _ in enumerate(in_parallel(self._write_part, changes), 1):
                if not done % _PARTS_BETWEEN_LOGS:
                    log.info("%s: listed %d of %d days", name, done, len(changes))
            by_key = {key: row.manifests for key, row in listing.stored.items()}
            by_key |= {each.part.key: each.manifests for each in changes}
            listed = [Manifest(*each) for part in listing.parts for each in by_key[part.key]]
            content = manifests.manifest_list(listed, self._number, self._snapshot)
            written = [lake.write(list_slot, content)]
            document = iceberg.table_document(
                *(self._source, listing.columns.schema, self._location, self._number),
                *(self._address(list_slot.path), manifests.summary(listed)),
            )
            written.append(lake.write(slot, json.dumps(document).encode()))
            row = {"name": name, "mark": "", "version": self._number, "document": document}
            row |= {"file_ids": [list_slot.id, slot.id], "shapes": listing.packed_shapes()}
            with lake.catalog.write() as tx:
                for file in [*written, *(file for each in changes for file in each.written)]:
                    lake.publish(tx, file, listed_in=name)
                lake.drop(tx, listing.table.file_ids if listing.table else [])
                self._store_parts(tx, changes, gone)
                tx.execute(published.delete().filter_by(name=name))
                tx.execute(published.insert(), row)

    def _write_part(self, change: _Change) -> None:
        def write(key: int | str, content: bytes | pa.Buffer, rows: int) -> Written:
            change.written.append(file := self._lake.write(change.slots[key], content, rows))
            return file

        entries: dict[int, list[Entry]] = {DATA: [], DELETES: []}
        for file in change.files:
            address = self._address(file.path)
            entries[DATA].append(Entry(address, file.size, file.rows, file.period))
            if file.outdated:
                if (key := _delete_key(file)) not in change.deletes:
                    rows = self._source.deleted_rows(file)
                    new = write(key, manifests.delete_file(address, rows), len(rows))
                    change.deletes[key] = [new.id, new.path, new.size, new.rows]
                _, path, size, count = change.deletes[key]
                entries[DELETES].append(Entry(self._address(path), size, count, None, address))
        part, numbers = change.part, (self._number, self._snapshot)
        labels = [part.labels[name] for name in self._source.label_names]
        for content, listed in ((c, listed) for c, listed in entries.items() if listed):
            new = write(
                content, manifests.manifest(self._source, part, content, listed, *numbers), 0
            )
            counts = len(listed), sum(entry.rows for entry in listed)
            place = new.id, self._address(new.path), new.size
            change.manifests.append(Manifest(*place, content, *numbers, *counts, labels, part.day))

    def _store_parts(self, tx: sa.Connection, changes: list[_Change], gone: set[str]) -> None:
        stored = self._listing.stored
        keys = sorted(gone | {each.part.key for each in changes} & stored.keys())
        old = {
            each[0]
            for key in keys
            for each in (*stored[key].manifests, *stored[key].deletes.values())
        }
        self._lake.drop(tx, sorted(old - {d[0] for each in changes for d in each.deletes.values()}))
        for chunk in in_chunks(keys):
            tx.execute(parts.delete().filter_by(name=self._name).where(parts.c.key.in_(chunk)))
        rows = [
            {"name": self._name, "key": each.part.key, "mark": "", "content": each.content}
            | {"shapes": sorted({file.shape for file in each.files})}
            | {"manifests": each.manifests, "deletes": each.deletes}
            for each in changes
        ]
        insert_rows(tx, parts, rows)

    def _free_number(self) -> int:
        """Readers with no server count upwards, so none is skipped, and none is written twice."""
        lake = self._lake
        number = (self._number or max(stored_versions(lake, self._name), default=0)) + 1
        while lake.catalog.rows(
            sa.select(files.c.id).filter_by(id=metadata_path(self._name, number))
        ):
            path = metadata_path(self._name, number)
            try:
                lake.read(path)
                number += 1
            except MissingFileError:  # Its writer died first.
                with lake.catalog.write() as tx:
                    lake.forget(tx, files.c.id == path)
        return number

    def _slot(self, folder: str, extension: str) -> Slot:
        return new_slot(KIND, owner_of(self._name), f"{folder_of(self._name)}/{folder}", extension)


def _delete_key(file: DataFile) -> str:
    """A file only ever loses rows, so their count tells which."""
    return f"{file.id} {file.outdated.rows if file.outdated else file.rows}"
