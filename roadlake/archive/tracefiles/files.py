"""Find trace files, and read their fixes without a project."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

import pyarrow as pa

from roadlake.archive.tracefiles.absurd import Namesakes
from roadlake.archive.tracefiles.formats import ENDINGS, FEED_ENDINGS
from roadlake.archive.tracefiles.headers import NoVehicleColumn
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.rows import FileRows
from roadlake.archive.tracefiles.trace_file import TraceFile, unpacked
from roadlake.base.fixes import FIXES
from roadlake.errors import InputError, MissingFileError
from roadlake.lake.storage.choose import open_storage
from roadlake.lake.storage.local import LocalStorage
from roadlake.lake.storage.paths import folder_prefix
from roadlake.settings.storage import S3Settings

log = logging.getLogger(__name__)

Read = TypeVar("Read")


def find_files(places: list[str], s3: S3Settings, feeds: bool = False) -> Iterator[TraceFile]:
    """Each place is a file, a folder or an `s3://` address of either."""
    for place in places:
        yield from _in_bucket(place, s3, feeds) if "://" in place else _on_disk(place, feeds)


def read_fixes(
    places: list[str],
    options: ReadOptions,
    s3: S3Settings | None = None,
    skip_bad_rows: bool = False,
) -> pa.Table:
    """All fixes in memory."""
    tables, namesakes = [FIXES.empty_table()], Namesakes()

    def read(file: TraceFile, options: ReadOptions) -> None:
        for part in file.parts(options):
            for number, rows in enumerate(sound_batches(part, options, skip_bad_rows)):
                if not number:
                    namesakes.note(part.name, rows)
                tables.append(rows.usable)

    for file in find_files(places, s3 or S3Settings()):
        # The whole name, since folders may hold files that are named alike.
        naming_a_lone_vehicle(partial(read, file), options, file.name)
    namesakes.check()
    return pa.concat_tables(tables)


def naming_a_lone_vehicle(
    read: Callable[[ReadOptions], Read], options: ReadOptions, name: str
) -> Read:
    """A table with nothing but positions and times is one vehicle's."""
    try:
        return read(options)
    except InputError as error:
        if not isinstance(error.__cause__, NoVehicleColumn):
            raise
    return read(replace(options, vehicle=name))


def sound_batches(file: TraceFile, options: ReadOptions, skip_bad_rows: bool) -> Iterator[FileRows]:
    """For a reader that has no quarantine: it hears how many rows gave no usable fix."""
    usable, left_out, first = 0, 0, ""
    for rows in file.batches(options):
        if rows.refusing and not skip_bad_rows:
            raise InputError(file.problem(rows, rows.refusing[0]))
        if rows.problems:
            first = first or file.problem(rows, min(rows.problems))
        usable, left_out = usable + len(rows.usable), left_out + len(rows.fixes) - len(rows.usable)
        yield rows
    if first and not usable:
        raise InputError(first)
    if left_out:
        log.warning("%s: unreadable or invalid rows left out: %d. %s", file.name, left_out, first)


def _on_disk(place: str, feeds: bool) -> Iterator[TraceFile]:
    path = Path(place).expanduser()
    if is_folder := path.is_dir():
        inside = _traces_among(LocalStorage(path).list(""), place, feeds)
        paths = [path / name for name in inside]
    elif path.is_file():
        paths = [path]
    else:
        raise InputError(f"{place}: there is no such file or folder.")
    for each in paths:
        address = str(each.parent.resolve() / each.name)
        yield TraceFile(str(each), address, partial(_open, pa.OSFile, address), is_folder)


def _in_bucket(place: str, s3: S3Settings, feeds: bool) -> Iterator[TraceFile]:
    address = re.fullmatch(r"(s3://[^/]+)/?(.*)", place)
    if not address:
        raise InputError("An address must look like s3://bucket/prefix; download others first.")
    storage, key = open_storage(address[1], Path(), s3), address[2]
    keys = []
    if key and not key.endswith("/"):
        with suppress(MissingFileError), storage.open(key):
            keys = [key]
    if is_folder := not keys:
        folder = folder_prefix(key)
        inside = (name.removeprefix(folder) for name in storage.list(key))
        keys = [folder + name for name in _traces_among(inside, place, feeds)]
    for each in keys:
        uri = storage.uri(each)
        yield TraceFile(uri, uri, partial(_open, storage.open, each), is_folder)


def _open(opener: Callable[[str], pa.NativeFile], path: str, ending: str) -> pa.NativeFile:
    return opener(path.removesuffix(PurePath(path).suffix) + ending if ending else path)


def _traces_among(paths: Iterator[str], place: str, feeds: bool) -> list[str]:
    """Names that start with `.`, `_` or `~$` are the bookkeeping of systems, Spark and Excel."""
    visible = [path for path in paths if not re.search(r"(^|/)([._]|~\$)", path)]
    endings = FEED_ENDINGS if feeds else ENDINGS

    def is_wanted(ending: str) -> bool:
        # A poll is often saved under its time alone, or as `feed.pb.1`.
        return ending in endings or (feeds and not ending[1:2].isalpha())

    traces = sorted(path for path in visible if is_wanted(unpacked(path).suffix.lower()))
    if not traces:
        raise InputError(f"{place}: it holds no file that ends in {', '.join(endings)}.")
    if others := len(visible) - len(traces):
        log.info("%s: passed over %d files with other endings", place, others)
    return traces
