"""What can be fetched from a project, in the words of `roadlake manifest`."""

import logging
from collections.abc import Iterator

import sqlalchemy as sa

from roadlake.errors import InputError
from roadlake.herd.manifests import Document
from roadlake.herd.names import Definition, Names
from roadlake.herd.registry import Question, Registry
from roadlake.herd.schema import herd_versions
from roadlake.lake.catalog.database import Catalog
from roadlake.settings.base import suggestion

log = logging.getLogger(__name__)


def latest_data(
    catalog: Catalog, names: Names, name: str | None, value: str | None, tile: str | None
) -> Iterator[Document]:
    """The registry's reply for each partition: its latest valid version, or else its newest."""
    tiles = [tile.replace("/", "-")] if tile else None
    with catalog.read() as tx:
        registry = Registry(tx, names, catalog.now_ms())
        file_types = sa.select(herd_versions.c.file_type).distinct()
        for each in _definitions(names, name):
            for file_type in sorted(tx.scalars(file_types.filter_by(dataset=each.dataset))):
                for version, _ in registry.latest(Question(each, file_type, value, tiles)):
                    log.info("Listing %s, at %s", each.name, version.value)
                    yield registry.data(version)


def _definitions(names: Names, name: str | None) -> list[Definition]:
    """A layer or an asset is found by its own name too."""
    every = list(names.definitions.values())
    found = [
        each
        for each in every
        if not name or name.lower() in (each.name.lower(), each.dataset.split("/")[-1].lower())
    ]
    if not found:
        hint = suggestion(name, [each.name for each in every])
        raise InputError(f"There is no definition {name!r}; {hint}")
    return found
