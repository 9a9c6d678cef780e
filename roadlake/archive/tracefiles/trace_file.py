"""Read one file of fixes, or one of its tables, in batches."""

import hashlib
import logging
import lzma
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO

import duckdb
import pyarrow as pa

from roadlake.archive.tracefiles.chunks import MAX_ROW_CHARACTERS, Chunk, FileFault, NoFixes
from roadlake.archive.tracefiles.formats import PARQUET, StreamFormat, TablesFormat, format_of
from roadlake.archive.tracefiles.layout import Layout, layout_of
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.source import TraceSource
from roadlake.archive.tracefiles.trips import holds_trips
from roadlake.codecs.messages import MAX_MESSAGE_BYTES
from roadlake.errors import InputError, MissingFileError

log = logging.getLogger(__name__)

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_BESIDE_A_SHAPEFILE = [".shx", ".dbf", ".prj", ".cpg"]
_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class TraceFile(TraceSource):
    #: As the user gave it.
    path: str
    #: Where it is, whatever the working folder.
    address: str
    #: Opens it, or with an ending the file beside it that has this one instead.
    open_raw: Callable[[str], pa.NativeFile]
    is_from_folder: bool = False
    #: One of several sheets or layers.
    table: str | None = None
    #: By encoding. Finding out is a request, where the file lies in a bucket.
    _formats: dict[str | None, StreamFormat | TablesFormat] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.path}, {self.table}" if self.table else self.path

    def sha256(self) -> str:
        """Of the unpacked content, so that compressing a file does not make it a new one."""
        digest = hashlib.sha256((self.table or "").encode())
        with self._explained():
            for _, stream in self._with_companions():
                while block := stream.read(_READ_BYTES):
                    digest.update(block)
        return digest.hexdigest()

    def as_message(self) -> bytes:
        """All of its unpacked content."""
        with self._explained(), self._open() as stream:
            if len(content := stream.read(MAX_MESSAGE_BYTES + 1)) > MAX_MESSAGE_BYTES:
                raise FileFault(
                    f"it is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB for a message. "
                    "Give each feed a file of its own."
                )
        return content

    def parts(self, options: ReadOptions) -> list["TraceFile"]:
        """Itself, or those of its sheets or layers that hold fixes."""
        with self._explained():
            kind = self._format(options)
            if isinstance(kind, StreamFormat):
                return [self]
            with self._on_disk() as path:
                names = kind.tables(path)
            if options.table and options.table not in names:
                raise FileFault(f"it has no such table; --table takes {', '.join(names)}.")
        chosen = [options.table] if options.table else names
        parts = [replace(self, table=name if names[1:] else None) for name in chosen]
        if len(parts) == 1 and not self.is_from_folder:
            return parts
        found, refusals = [], []
        for part in parts:
            try:
                part.columns(options)
                found.append(part)
            except InputError as error:
                if not isinstance(error.__cause__, NoFixes):
                    raise
                refusals.append(error)
        if not found and not self.is_from_folder:
            raise refusals[0] if refusals else InputError(f"{self.name}: it has no points.")
        for refusal in refusals:
            log.warning("Passed over %s", refusal)
        return found

    def _place(self, number: int, options: ReadOptions) -> str:
        return f"{self.name}, {self._format(options).row_word} {number}"

    def _format(self, options: ReadOptions) -> StreamFormat | TablesFormat:
        if (encoding := options.encoding) not in self._formats:
            with self._open() as stream:
                start = stream.read(2 * MAX_ROW_CHARACTERS)
            self._formats[encoding] = format_of(unpacked(self.path).suffix.lower(), start, encoding)
        return self._formats[encoding]

    @contextmanager
    def _open(self, may_seek: bool = False) -> Iterator[IO[bytes]]:
        compression = _COMPRESSIONS.get(PurePath(self.path).suffix.lower())
        with self.open_raw("") as raw:
            if may_seek and not compression:
                yield raw
                return
            stream = pa.BufferedInputStream(raw, _READ_BYTES)
            if compression == "xz":
                with lzma.LZMAFile(stream) as content:
                    yield content
            else:
                yield pa.CompressedInputStream(stream, compression) if compression else stream

    def _with_companions(self) -> Iterator[tuple[str, IO[bytes]]]:
        """The ending and content of each file that it is made of."""
        ending = unpacked(self.path).suffix
        with self._open() as stream:
            yield ending.lower(), stream
        for other in _BESIDE_A_SHAPEFILE if ending.lower() == ".shp" else []:
            spelled = other.upper() if ending.isupper() else other
            with suppress(FileNotFoundError, MissingFileError), self.open_raw(spelled) as stream:
                yield other, stream

    @contextmanager
    def _on_disk(self) -> Iterator[Path]:
        """A copy, since GDAL writes beside some files that it reads."""
        with tempfile.TemporaryDirectory() as folder:
            for ending, stream in self._with_companions():
                with Path(folder, f"fixes{ending}").open("wb") as copy:
                    shutil.copyfileobj(stream, copy, _READ_BYTES)
            yield Path(folder, f"fixes{unpacked(self.path).suffix.lower()}")

    def _chunks(self, options: ReadOptions) -> Generator[Chunk, None, None]:
        kind = self._format(options)
        if isinstance(kind, StreamFormat):
            with self._open(may_seek=kind is PARQUET) as stream:
                yield from (chunk for chunk in kind.read(stream, options) if len(chunk.numbers))
            return
        with self._on_disk() as path:
            for name in [self.table] if self.table else kind.tables(path)[:1]:
                yield from (chunk for chunk in kind.read(path, name, options) if len(chunk.numbers))

    def _layout(self, sample: Chunk, options: ReadOptions) -> Layout:
        path = unpacked(self.address)
        named = path.with_name(
            f"{path.stem} {self.table}".replace("/", " ") if self.table else path.stem
        )
        layout = layout_of(sample, options, named, partial(self._chunks, options))
        geometry = layout.headers.get("geometry")
        if geometry and not options.interval and holds_trips(sample, geometry):
            raise NoFixes(
                f"each row has a whole trip in {geometry!r}, not one fix. If its points are evenly "
                "timed from the row's time, give the seconds between them, like --interval 15."
            )
        if options.interval and not geometry:
            raise FileFault(
                "--interval is for whole trips; name theirs with --column geometry=HEADER."
            )
        return layout

    @contextmanager
    def _explained(self, options: ReadOptions | None = None) -> Iterator[None]:
        try:
            with super()._explained(options):
                yield
        except UnicodeError:
            encoding = (options and options.encoding) or "UTF-8"
            raise InputError(
                f"{self.name}: it is not {encoding} text. Name its encoding, like --encoding "
                "cp1252 or utf-16, or save it as CSV UTF-8."
            ) from None
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, duckdb.Error) as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"{self.name}: {os.strerror(error.errno)}.") from None
            # The library's own text can quote the data.
            raise InputError(
                f"{self.name}: it is damaged, cut short or not what its name says "
                f"({type(error).__name__}). Copy or export it again."
            ) from None


def unpacked(name: str) -> PurePath:
    path = PurePath(name)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path
