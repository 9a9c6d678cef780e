"""Read features from any vector file that GDAL opens, and send them as ukis-kafka does."""

import json
import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from roadlake.codecs.ukis import KEY, Feature, encode, from_arrow, geometries_in
from roadlake.codecs.ukis_geometry import WGS84
from roadlake.errors import InputError
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer

log = logging.getLogger(__name__)

# Old consumers lack zstd, and the key must lead to the partition that old producers choose.
_LIKE_THE_ORIGINAL = {
    "compression.type": "gzip",
    "partitioner": "murmur2_random",
    "message.max.bytes": 5_500_000,
}
_CSV_OPTIONS = {
    "X_POSSIBLE_NAMES": "lon,lng,long,longitude,x",
    "Y_POSSIBLE_NAMES": "lat,latitude,y",
    "GEOM_POSSIBLE_NAMES": "wkt,geom,geometry,the_geom",
    "EMPTY_STRING_AS_NULL": "YES",
}
_BATCH_ROWS = 1000


@dataclass(frozen=True)
class VectorFile:
    path: str
    layer: str
    options: dict[str, Any]

    @classmethod
    def open(cls, path: str, layer: str | None = None) -> "VectorFile":
        with _explaining(path):
            names = [name for name, _ in pyogrio.list_layers(path)]
            if not names or (layer and layer not in names):
                raise InputError(f"{path} has no such layer. Its layers: {', '.join(names)}.")
            if len(names) > 1 and not layer:
                log.warning(
                    "%s has the layers %s. Sending the first; see --layer.", path, ", ".join(names)
                )
            layer = layer or names[0]
            is_csv = pyogrio.read_info(path, layer)["driver"] == "CSV"
            options = _CSV_OPTIONS if is_csv else {}
            info = pyogrio.read_info(path, layer, **options)
            if info["driver"] in _GEOJSON_MEMBERS and Path(path).is_file():
                _check_nothing_is_skipped(path, layer, info["driver"])
        if info["geometry_type"] is None:
            raise InputError(
                f"{path} has no geometry. Nothing was sent.\nA CSV file needs the columns lon and "
                "lat, or wkt, with their names in its first line."
            )
        return cls(path, layer, options)

    def rehearse(self, meta: Mapping[str, Any] | None = None) -> int:
        """Read it all and count it, so that a fault stops the sending before it begins."""
        count, features = 0, self.features(meta)
        doubts: dict[str, list[int]] = defaultdict(list)
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always", RuntimeWarning)
            while batch := list(islice(features, _BATCH_ROWS)):
                faults = {row: "it has no geometry" for row, f in enumerate(batch) if not f.wkb}
                geometries_in(WGS84, batch, None, faults)
                for row, reason in faults.items():
                    doubts[reason].append(count + row + 1)
                count += len(batch)
                if count % (100 * _BATCH_ROWS) == 0:
                    log.info("%s: checked %d features", self.path, count)
        if complaints and self.options:  # In CSV, GDAL makes a bad coordinate null or 0.
            raise InputError(f"{self.path}: {complaints[0].message}\nNothing was sent. Correct it.")
        for reason, numbers in doubts.items():
            log.warning(
                "%s, feature %d and %d more: %s.", self.path, numbers[0], len(numbers) - 1, reason
            )
        return count

    def features(self, meta: Mapping[str, Any] | None = None) -> Iterator[Feature]:
        with (
            _explaining(self.path),
            pyogrio.open_arrow(
                self.path,
                layer=self.layer,
                batch_size=_BATCH_ROWS,
                use_pyarrow=True,
                datetime_as_string=True,
                **self.options,
            ) as (_, batches),
        ):
            for feature in from_arrow(batches, meta):
                # Spreadsheets leave empty rows.
                if feature.wkb or any(
                    v is not None and str(v).strip() for v in feature.properties.values()
                ):
                    yield feature


def send_features(features: Iterable[Feature], kafka: Mapping[str, Any], topic: str) -> int:
    """`kafka` holds librdkafka settings. Returns the number once the broker has them all."""
    writer = Writer(Kafka({**_LIKE_THE_ORIGINAL, **kafka}), topic)
    return writer.send((KEY, encode(feature)) for feature in features)


def _check_nothing_is_skipped(path: str, layer: str, driver: str) -> None:
    """GDAL passes over a member of GeoJSON that it cannot read, and does not say so."""
    try:
        members = _GEOJSON_MEMBERS[driver](Path(path))
    except (ValueError, RecursionError):  # Zipped, or in a dialect that only GDAL reads.
        return
    found = pyogrio.read_info(path, layer, force_feature_count=True)["features"]
    if found < members:
        raise InputError(
            f"{path}: only {found:,} of its {members:,} members are features. Nothing was sent.\n"
            'Each must be a whole JSON object with "type": "Feature".'
        )


def _members_of_collection(path: Path) -> int:
    # Each object shrinks to its number of members at once, so no geometry stays in memory.
    def count(member: dict[str, Any]) -> int:
        features = member.get("features")
        return len(features) if isinstance(features, list) else 0

    return int(json.loads(path.read_bytes(), object_hook=count))


def _members_of_sequence(path: Path) -> int:
    """One to a line, or each after a record separator."""
    with path.open(encoding="utf-8-sig") as lines:
        counts = Counter(line.startswith("\x1e") for line in lines if line.strip("\x1e \t\r\n"))
    return counts[True] or counts[False]


_GEOJSON_MEMBERS = {"GeoJSON": _members_of_collection, "GeoJSONSeq": _members_of_sequence}


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (DataSourceError, DataLayerError, pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
