"""Storage as DuckDB reads it. Its own S3 client would have to be downloaded, and set up twice."""

from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from roadlake.lake.storage.base import Storage

SCHEME = "roadlake"


class StorageFiles(AbstractFileSystem):
    protocol = SCHEME
    cachable = False

    def __init__(self, storage: Storage, sizes: dict[str, int]) -> None:
        """`sizes` has each file that may be read, by its path."""
        super().__init__()
        self._storage, self._sizes = storage, sizes

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (path := self._strip_protocol(path)) not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": path, "size": self._sizes[path], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # Files never change.

    def _open(self, path: str, *_: Any, **__: Any) -> pa.NativeFile:
        return self._storage.open(self._strip_protocol(path))
