"""Find trace files and read them in batches."""

import hashlib
import logging
import lzma
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, NamedTuple

import duckdb
import pyarrow as pa

from roadlake.archive.tracefiles.chunks import Chunk, FileFault
from roadlake.archive.tracefiles.dates import order_shown_by
from roadlake.archive.tracefiles.delimited import read_delimited
from roadlake.archive.tracefiles.gpx import read_gpx
from roadlake.archive.tracefiles.headers import NoVehicleColumn, choose_columns
from roadlake.archive.tracefiles.jsonlines import read_json_lines
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.parquet import read_parquet
from roadlake.archive.tracefiles.rows import FileRows, Layout, rows_of
from roadlake.base.fixes import FIXES
from roadlake.errors import InputError, MissingFileError
from roadlake.lake.storage.choose import open_storage
from roadlake.lake.storage.local import LocalStorage
from roadlake.lake.storage.paths import folder_prefix
from roadlake.settings.storage import S3Settings

log = logging.getLogger(__name__)


class _Format(NamedTuple):
    read: Callable[[IO[bytes], dict[str, str]], Iterator[Chunk]]
    row_word: str


_CSV, _GPX = _Format(read_delimited, "row"), _Format(read_gpx, "point")
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], _CSV),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _Format(read_json_lines, "line")),
    **dict.fromkeys([".parquet", ".pq"], _Format(read_parquet, "row")),
    ".gpx": _GPX,
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class TraceFile:
    """A fault of the whole file raises `InputError`, possibly after some batches."""

    name: str
    open_raw: Callable[[], pa.NativeFile]

    def sha256(self) -> str:
        """Of the unpacked content, so that compressing a file does not make it a new one."""
        digest = hashlib.sha256()
        with self._explained(), self._open() as stream:
            while block := stream.read(_READ_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def place(self, number: int) -> str:
        """Where to find one of `FileRows.numbers`, such as `fixes.csv, row 2`."""
        return f"{self.name}, {self._format.row_word} {number}"

    def columns(self, options: ReadOptions) -> dict[str, str]:
        """The header taken for each field. It is empty for a file without rows."""
        with self._explained(), closing(self._chunks(options)) as chunks:
            first = next(chunks, None)
            return self._layout(first, options).headers if first else {}

    def batches(self, options: ReadOptions) -> Iterator[FileRows]:
        with self._explained(), closing(self._chunks(options)) as chunks:
            if first := next(chunks, None):
                layout = self._layout(first, options)
                for chunk in chain([first], chunks):
                    yield rows_of(chunk, layout, is_first=chunk is first)

    @property
    def _format(self) -> _Format:
        return _FORMATS.get(_unpacked(self.name).suffix.lower(), _CSV)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        compression = _COMPRESSIONS.get(PurePath(self.name).suffix.lower())
        with self.open_raw() as raw:
            if self._format.read is read_parquet and not compression:
                yield raw
                return
            stream = pa.BufferedInputStream(raw, _READ_BYTES)
            if compression == "xz":
                with lzma.LZMAFile(stream) as unpacked:
                    yield unpacked
            else:
                yield pa.CompressedInputStream(stream, compression) if compression else stream

    def _chunks(self, options: ReadOptions) -> Generator[Chunk, None, None]:
        with self._open() as stream:
            chunks = self._format.read(stream, options.columns)
            yield from (chunk for chunk in chunks if len(chunk.numbers))

    def _layout(self, sample: Chunk, options: ReadOptions) -> Layout:
        @cache
        def date_order() -> str | None:
            return options.date_order or order_shown_by(
                map(layout.time_cells, self._chunks(options))
            )

        is_gpx = self._format is _GPX
        given = {"vehicle_id": "track"} | options.columns if is_gpx else options.columns
        headers = choose_columns(sample, given)
        default = _unpacked(self.name).stem if is_gpx or "vehicle_id" not in headers else None
        layout = Layout(headers, default, options.timezone, date_order)
        return layout

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileFault as fault:
            place = self.place(fault.number) if fault.number else self.name
            raise InputError(f"{place}: {fault}") from fault
        except UnicodeError:
            raise InputError(
                f"{self.name}: it is not UTF-8 text. Save it as CSV UTF-8, or unpack it first."
            ) from None
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, duckdb.Error) as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"{self.name}: {os.strerror(error.errno)}.") from None
            # The library's own text can quote the data.
            raise InputError(
                f"{self.name}: it is damaged, cut short or not what its name says "
                f"({type(error).__name__}). Copy or export it again."
            ) from None


def find_files(places: list[str], s3: S3Settings) -> Iterator[TraceFile]:
    """Each place is a file, a folder or an `s3://` address of either."""
    for place in places:
        yield from _in_bucket(place, s3) if "://" in place else _on_disk(place)


def read_fixes(places: list[str], options: ReadOptions, s3: S3Settings | None = None) -> pa.Table:
    """All fixes in memory. A file with nothing but positions and times is one vehicle's."""
    tables = [FIXES.empty_table()]
    for file in find_files(places, s3 or S3Settings()):
        try:
            tables += _sound_fixes(file, options)
        except InputError as error:
            if not isinstance(error.__cause__, NoVehicleColumn):
                raise
            lone = replace(options, columns=options.columns | {"vehicle_id": ""})
            for fixes in _sound_fixes(file, lone):
                # The whole name, since folders may hold files that are named alike.
                tables.append(fixes.set_column(0, "vehicle_id", pa.repeat(file.name, len(fixes))))
    return pa.concat_tables(tables)


def _sound_fixes(file: TraceFile, options: ReadOptions) -> Iterator[pa.Table]:
    for rows in file.batches(options):
        for place, problem in rows.problems.items():
            raise InputError(f"{file.place(rows.numbers[place])}: {problem}")
        yield rows.fixes


def _unpacked(name: str) -> PurePath:
    path = PurePath(name)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _on_disk(place: str) -> Iterator[TraceFile]:
    path = Path(place).expanduser()
    if path.is_dir():
        inside = _traces_among(LocalStorage(path).list(""), place)
        paths = [path / name for name in inside]
    elif path.is_file():
        paths = [path]
    else:
        raise InputError(f"{place}: there is no such file or folder.")
    return (TraceFile(str(path), partial(pa.OSFile, str(path))) for path in paths)


def _in_bucket(place: str, s3: S3Settings) -> Iterator[TraceFile]:
    address = re.fullmatch(r"(s3://[^/]+)/?(.*)", place)
    if not address:
        raise InputError("An address must look like s3://bucket/prefix; download others first.")
    storage, key = open_storage(address[1], Path(), s3), address[2]
    keys = []
    if key and not key.endswith("/"):
        with suppress(MissingFileError), storage.open(key):
            keys = [key]
    if not keys:
        folder = folder_prefix(key)
        inside = (name.removeprefix(folder) for name in storage.list(key))
        keys = [folder + name for name in _traces_among(inside, place)]
    return (TraceFile(storage.uri(key), partial(storage.open, key)) for key in keys)


def _traces_among(paths: Iterator[str], place: str) -> list[str]:
    """Names that start with `.` or `_` are the bookkeeping of systems and of Spark."""
    visible = [path for path in paths if not re.search(r"(^|/)[._]", path)]
    traces = sorted(path for path in visible if _unpacked(path).suffix.lower() in _FORMATS)
    if not traces:
        raise InputError(f"{place}: it holds no file that ends in {', '.join(_FORMATS)}.")
    if others := len(visible) - len(traces):
        log.info("%s: passed over %d files with other endings", place, others)
    return traces
