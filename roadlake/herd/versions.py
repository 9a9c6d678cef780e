"""Numbered versions of a partition, each a list of files that the catalog already has."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from roadlake.base.clock import MINUTE_MS, has_passed, is_pending
from roadlake.herd.schema import herd_files, herd_formats, herd_lineage, herd_versions
from roadlake.lake.catalog.database import in_chunks, insert_rows
from roadlake.lake.catalog.schema import files

INTERVAL_MS = 10 * MINUTE_MS
VALID, UPLOADING, DELETED = "VALID", "UPLOADING", "DELETED"


class Partition(NamedTuple):
    dataset: str
    value: str
    tile: str = ""

    @property
    def id(self) -> int:
        return _number(f"('{self.dataset}', '{self.value}', '{self.tile}')")

    def version_id(self, number: int) -> int:
        return _number(f"('{self.dataset}', '{self.value}', '{self.tile}', {number})")


@dataclass(frozen=True)
class Version:
    id: int
    dataset: str
    value: str
    tile: str
    version: int
    format_version: int
    file_type: str
    content: str
    file_count: int
    run_id: str | None
    valid_from: int
    withdrawn: str | None

    @property
    def partition(self) -> Partition:
        return Partition(self.dataset, self.value, self.tile)

    def is_uploading(self, now_ms: int) -> bool:
        return is_pending(self.valid_from, INTERVAL_MS / 1000, now_ms)


@dataclass(frozen=True)
class Content:
    """What a partition holds now."""

    name: str
    file_type: str
    file_ids: list[str]
    schema_hashes: list[str]
    parents: Sequence[Version] = ()


@dataclass(frozen=True)
class Registrar:
    """Use it inside the write transaction in which the content was read."""

    tx: sa.Connection
    now_ms: int
    run_id: str | None
    #: Otherwise a version is valid no sooner than `INTERVAL_MS` after the one before.
    at_once: bool

    def follow(self, partition: Partition, content: Content) -> Version | None:
        """Register it, unless it is empty: then no version of it is valid any more."""
        if content.file_ids:
            return self.register(partition, content)
        ours = herd_versions.update().filter_by(**partition._asdict(), withdrawn=None)
        self.tx.execute(ours.values(withdrawn=DELETED))
        return None

    def register(self, partition: Partition, content: Content) -> Version:
        last = newest(self.tx, partition)
        if last is None or last.withdrawn:
            number, valid_from = last.version + 1 if last else 0, self.now_ms
        elif last.content == content.name or last.is_uploading(self.now_ms):
            number, valid_from = last.version, last.valid_from
        elif has_passed(INTERVAL_MS, last.valid_from, self.now_ms):
            number, valid_from = last.version + 1, self.now_ms
        else:
            number, valid_from = last.version + 1, last.valid_from + INTERVAL_MS
        is_new = last is None or number != last.version
        version_id = partition.version_id(number)
        values: dict[str, object] = {
            "file_count": len(content.file_ids),
            "valid_from": min(valid_from, self.now_ms) if self.at_once else valid_from,
        }
        if is_new or (last and last.content != content.name):
            values |= {"content": content.name, "file_type": content.file_type}
            values["format_version"] = self._format_version(partition, content.schema_hashes)
            values["run_id"] = self.run_id
            self._link(version_id, content.parents)
        if is_new:
            key = partition._asdict() | {"id": version_id, "version": number}
            self.tx.execute(herd_versions.insert(), key | values)
        else:
            self.tx.execute(herd_versions.update().filter_by(id=version_id), values)
        self._list(partition, number, set(content.file_ids), is_new)
        return find_versions(self.tx, herd_versions.c.id == version_id)[0]

    def _format_version(self, partition: Partition, schema_hashes: list[str]) -> int:
        """That of the newest schema among the files."""
        stored = sa.select(*herd_formats.c["schema_hash", "version"])
        known = dict(self.tx.execute(stored.filter_by(dataset=partition.dataset)).tuples().all())
        for schema in schema_hashes:
            if schema not in known:
                known[schema] = len(known)
                row = {"schema_hash": schema, "version": known[schema]}
                self.tx.execute(herd_formats.insert(), row | {"dataset": partition.dataset})
        return max(known[schema] for schema in schema_hashes)

    def _link(self, child: int, parents: Sequence[Version]) -> None:
        self.tx.execute(herd_lineage.delete().filter_by(child=child))
        insert_rows(self.tx, herd_lineage, [{"child": child, "parent": p.id} for p in parents])

    def _list(self, partition: Partition, number: int, file_ids: set[str], is_new: bool) -> None:
        """A file has one row however many versions list it, so a live day stays small."""
        ours = herd_files.c.partition == partition.id
        current = ours & herd_files.c.end_version.is_(None)
        listed = set(self.tx.scalars(sa.select(herd_files.c.file_id).where(current)))
        ended = herd_files.update().values(end_version=number, replaced=not is_new)
        for chunk in in_chunks(sorted(listed - file_ids)):
            self.tx.execute(ended.where(current, herd_files.c.file_id.in_(chunk)))
        # A rollback can bring back files that this very version listed before.
        earlier = herd_files.delete().where(ours, herd_files.c.first_version == number)
        for chunk in in_chunks(sorted(file_ids - listed)):
            self.tx.execute(earlier.where(herd_files.c.file_id.in_(chunk)))
            row = {"partition": partition.id, "first_version": number, "replaced": False}
            insert_rows(self.tx, herd_files, [row | {"file_id": file_id} for file_id in chunk])


def find_versions(tx: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Version]:
    """By partition, and the oldest of each first."""
    order = herd_versions.c["dataset", "value", "tile", "version"]
    found = tx.execute(herd_versions.select().where(*conditions).order_by(*order))
    return [Version(**row) for row in found.mappings()]


def newest(tx: sa.Connection, partition: Partition) -> Version | None:
    ours = herd_versions.select().filter_by(**partition._asdict())
    row = tx.execute(ours.order_by(herd_versions.c.version.desc()).limit(1)).mappings().first()
    return Version(**row) if row else None


def parents_of(tx: sa.Connection, version: Version) -> list[Version]:
    ids = sa.select(herd_lineage.c.parent).filter_by(child=version.id)
    return find_versions(tx, herd_versions.c.id.in_(ids))


def children_of(tx: sa.Connection, version: Version) -> list[Version]:
    ids = sa.select(herd_lineage.c.child).filter_by(parent=version.id)
    return find_versions(tx, herd_versions.c.id.in_(ids))


def files_of(tx: sa.Connection, version: Version) -> list[sa.Row]:
    """All of them, or none if any is gone or the version is withdrawn."""
    if version.withdrawn:
        return []
    listed = _files_up_to(version).where(_is_not_ended(version))
    found = list(tx.execute(listed.order_by(files.c.archived_at, files.c.path)))
    return found if len(found) == version.file_count else []


def path_to_serve(tx: sa.Connection, version: Version, file_id: str) -> str | None:
    """Also of a file that compaction took off the list while a download was under way."""
    was_listed = herd_files.c.replaced & (herd_files.c.end_version == version.version)
    wanted = _files_up_to(version).where(herd_files.c.file_id == file_id)
    file = tx.execute(wanted.where(_is_not_ended(version) | was_listed)).first()
    return file.path if file and not version.withdrawn else None


def status_of(version: Version, listed: Collection[sa.Row], now_ms: int) -> str:
    """`listed` is what `files_of` gave."""
    if not listed:
        return version.withdrawn or DELETED
    return UPLOADING if version.is_uploading(now_ms) else VALID


def _files_up_to(version: Version) -> sa.Select:
    return (
        sa.select(files)
        .join_from(herd_files, files, files.c.id == herd_files.c.file_id)
        .where(herd_files.c.partition == version.partition.id)
        .where(herd_files.c.first_version <= version.version)
    )


def _is_not_ended(version: Version) -> sa.ColumnElement[bool]:
    return herd_files.c.end_version.is_(None) | (herd_files.c.end_version > version.version)


def _number(text: str) -> int:
    """Catalogs hold these numbers, so the text must never change."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
