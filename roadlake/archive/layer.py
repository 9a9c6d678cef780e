"""A layer: its settings, codec and index, and whether its files still agree with them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from roadlake.archive.index import Index
from roadlake.archive.schema import layers
from roadlake.base.clock import DAY_MS, start_of
from roadlake.codecs.base import Codec
from roadlake.codecs.choose import codec_fingerprint, open_codec
from roadlake.errors import SettingsError
from roadlake.lake.catalog.database import set_fact
from roadlake.lake.files import Lake, live_files
from roadlake.settings.codecs import RegistrySettings
from roadlake.settings.layers import LayerSettings
from roadlake.settings.plugins import load_plugin, plugin_source, without_comments

# Just short of 1,024 weeks, the step by which GPS receivers' dates roll back.
_OLDEST_MS = 19 * 365 * DAY_MS


@dataclass(frozen=True)
class Layer:
    name: str
    settings: LayerSettings
    lake: Lake
    project_dir: Path
    registry: RegistrySettings | None

    @cached_property
    def codec(self) -> Codec:
        return open_codec(self.settings, self.project_dir, self.registry)

    @cached_property
    def index(self) -> Index:
        keys = {name: load_plugin(at, self.project_dir) for name, at in self.settings.keys.items()}
        return Index(self.settings.index, self.codec, keys)

    @cached_property
    def definition(self) -> str:
        """A hash of all that shapes the layer's files.

        It covers the text of key functions, so the stored one is kept while their code is the same.
        """
        if self.settings.keys:
            code, _, stored = (self.lake.catalog.fact(self._code_fact) or "").partition(" ")
            if code == self._code_hash:
                return stored
        return self._hash(lambda source: source.replace(b"\r\n", b"\n"))

    @cached_property
    def _code_hash(self) -> str:
        return self._hash(without_comments)

    @property
    def _code_fact(self) -> str:
        return f"layer_code {self.name}"

    def _hash(self, tidied: Callable[[bytes], bytes]) -> str:
        parts = [codec_fingerprint(self.settings, self.project_dir), self.settings.format]
        parts += map(str, self.settings.index)
        for name, reference in sorted(self.settings.keys.items()):
            parts += [name, reference, tidied(plugin_source(reference, self.project_dir)).hex()]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    def plausible_times(self, archived_at: int) -> tuple[int, int]:
        """Records never age out of these, and one that was ahead fits once its time has come."""
        earliest = self.settings.earliest
        latest = max(archived_at, self.lake.catalog.now_ms()) + DAY_MS
        return start_of(earliest) if earliest else archived_at - _OLDEST_MS, latest

    def live_files(self, *kinds: str) -> sa.Select:
        return live_files(self.name, *kinds)

    def readable_rows(self, query: sa.Select) -> list[sa.Row]:
        """Asked in the same view of the catalog that `check_readable` passes."""
        with self.lake.catalog.read() as tx:
            self.check_readable(tx)
            return list(tx.execute(query))

    def check_readable(self, tx: sa.Connection) -> None:
        self.check_writable(tx)
        if is_reindexing(tx, self.name):
            raise SettingsError(
                f"The layer {self.name} is being reindexed, and cannot be read until that ends.\n"
                f"If it was interrupted, `roadlake reindex {self.name}` goes on where it stopped."
            )

    def check_writable(self, tx: sa.Connection) -> None:
        stored = tx.scalar(sa.select(layers.c.definition).where(layers.c.name == self.name))
        if stored != self.definition and tx.execute(self.live_files("records").limit(1)).first():
            raise SettingsError(
                f"The codec, fields, format or index of the layer {self.name} changed since its "
                "files were written.\nNothing is lost, but the layer waits: undo the change, or "
                f"run `roadlake reindex {self.name}`."
            )

    def store_definition(self, tx: sa.Connection, reindexing: bool | None = None) -> None:
        values: dict[str, object] = {"definition": self.definition}
        if self.settings.keys:
            set_fact(tx, self._code_fact, f"{self._code_hash} {self.definition}")
        if reindexing is not None:
            values["reindexing"] = reindexing
        if not tx.execute(layers.update().where(layers.c.name == self.name), values).rowcount:
            tx.execute(layers.insert(), {"name": self.name, "reindexing": False} | values)


def is_reindexing(tx: sa.Connection, layer: str) -> bool:
    """Its cells are then half moved, and nothing may show them so."""
    return bool(tx.scalar(sa.select(layers.c.reindexing).filter_by(name=layer)))
