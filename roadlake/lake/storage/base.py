"""What roadlake asks of a place that keeps files."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import pyarrow as pa


class Storage(Protocol):
    """Paths are relative and use `/`. A failure raises `ServiceError`."""

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        """Durable on return. Readers see the whole content or none of it."""

    def open(self, path: str) -> pa.NativeFile:
        """For random access. Raises `MissingFileError` when there is no such file."""

    def delete(self, path: str) -> None:
        """A file that is already gone is no error."""

    def delete_at_once(self, paths: Sequence[str]) -> set[str]:
        """Up to 1,000 in one request. Returns those that are gone; `delete` the others."""

    def list(self, folder: str) -> Iterator[str]:
        """The paths of all files below a folder."""

    def uri(self, path: str) -> str:
        """Where other programs find the file: an absolute path or an `s3://` address."""


class Watchable(Storage, Protocol):
    """A place into which other programs put files."""

    def stamps(self, folder: str) -> Iterator[tuple[str, str]]:
        """Each whole file's path, and its size and version as text. No file is read."""
