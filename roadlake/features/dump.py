"""Write a topic's features as one GeoJSON FeatureCollection."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import msgspec
import pyarrow as pa

from roadlake.codecs.ukis import as_geojson, geometries_in, read_messages
from roadlake.codecs.ukis_geometry import WGS84, parse
from roadlake.streams.progress import Progress

log = logging.getLogger(__name__)


class GeojsonDump:
    """A `Sink`. Between runs, only the group's offsets keep its place."""

    keeps_progress, reset = False, "start the dump again."

    def __init__(self, out: BinaryIO) -> None:
        self._out, self._separator = out, b"\n"
        self._progress: Progress | None = None

    def progress(self) -> Progress | None:
        return self._progress

    def take(self, records: pa.Table, progress: Progress) -> None:
        unread: dict[int, str] = {}
        unplaced: dict[int, str] = {}
        features = read_messages(records["_value"].to_pylist(), unread)
        geometries = geometries_in(WGS84, features, None, unplaced)
        # A dump is for looking, so what has no place in WGS 84 is shown as it was sent.
        geometries[list(unplaced)] = parse([features[row].wkb for row in unplaced], {})
        lines = []
        for row, feature in enumerate(features):
            try:
                if row not in unread:
                    lines.append(msgspec.json.encode(as_geojson(feature, geometries[row])))
            except (TypeError, ValueError, RecursionError):
                unread[row] = "it holds a value that JSON cannot"
        for outcome, reasons in (("is left out", unread), ("is not in WGS 84", unplaced)):
            for row, reason in reasons.items():
                partition, offset = records["_partition"][row], records["_offset"][row]
                log.warning("Offset %s of partition %s %s: %s.", offset, partition, outcome, reason)
        if lines:
            self._out.write(self._separator + b",\n".join(lines))
            self._out.flush()
            self._separator = b",\n"
        self._progress = Progress(progress.source, dict(progress.positions))


@contextmanager
def dumping_to(out: BinaryIO) -> Iterator[GeojsonDump]:
    """The collection is closed however the block ends."""
    out.write(b'{"type":"FeatureCollection","features":[')
    try:
        out.flush()
        yield GeojsonDump(out)
    finally:
        out.write(b"\n]}\n")
        out.flush()
