"""The wire format of ukis-kafka: one MessagePack map of `wkb`, `meta` and `properties`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import shapely
import shapely.geometry

from roadlake.base.parquet import geo_metadata
from roadlake.codecs.inference import infer_table
from roadlake.codecs.messages import MAX_MESSAGE_BYTES, RejectedError
from roadlake.codecs.ukis_geometry import CRS_FIELD, WGS84, crs_name, locate, parse
from roadlake.errors import InputError

#: The key that ukis-kafka gives every record: MessagePack's nil.
KEY = b"\xc0"
GEOMETRY_COLUMN, META_COLUMN = "geometry", "meta"

_ARROW_ROWS = 10_000
_UNREADABLE = msgspec.DecodeError, RecursionError, TypeError, ValueError, OverflowError
# By a value's first byte. Old producers write WKB as a string, newer ones as binary.
_HEADER_BYTES = dict.fromkeys(range(0xA0, 0xC0), 1)
_HEADER_BYTES |= {0xD9: 2, 0xDA: 3, 0xDB: 5, 0xC4: 2, 0xC5: 3, 0xC6: 5}


class Feature(msgspec.Struct, gc=False):
    """`meta["crs"]` names the coordinate system; without it, coordinates are WGS 84."""

    wkb: bytes | None = None
    meta: dict[str, Any] = {}
    properties: dict[str, Any] = {}

    @classmethod
    def of(
        cls,
        geometry: shapely.Geometry | None,
        properties: Mapping[str, Any] | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Self:
        wkb = shapely.to_wkb(geometry, byte_order=1)
        return cls(wkb, dict(meta or {}), dict(properties or {}))

    @classmethod
    def from_geojson(cls, feature: Any, meta: Mapping[str, Any] | None = None) -> Self:
        """From a GeoJSON-like mapping, or anything with a `__geo_interface__`."""
        feature = getattr(feature, "__geo_interface__", feature)
        geometry = shapely.geometry.shape(feature["geometry"]) if feature.get("geometry") else None
        return cls.of(
            geometry, feature.get("properties"), {**feature.get("meta", {}), **(meta or {})}
        )

    @property
    def geometry(self) -> shapely.Geometry | None:
        """In the coordinates that were sent."""
        faults: dict[int, str] = {}
        (geometry,) = parse([self.wkb], faults)
        if faults:
            raise InputError(f"Cannot read the feature: {faults[0]}.")
        return geometry

    def to_geojson(self) -> dict[str, Any]:
        """In WGS 84, as GeoJSON demands."""
        return as_geojson(self, _in_wgs84([self])[0])


class _OnTheWire(msgspec.Struct, gc=False):
    wkb: msgspec.Raw = msgspec.Raw(KEY)
    meta: dict[str, Any] | None = None
    properties: dict[str, Any] | None = None


_unpack = msgspec.msgpack.Decoder(_OnTheWire).decode
_unpack_usual = msgspec.msgpack.Decoder(Feature).decode


def encode(feature: Feature) -> bytes:
    """Times and decimals become strings, which is all that the original reader knows."""
    try:
        plain = msgspec.to_builtins(feature, builtin_types=[bytes], enc_hook=_builtin)
        return msgspec.msgpack.encode(plain)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot write the feature: {error}.") from None


def decode(message: bytes) -> Feature:
    try:
        return read_message(message)
    except RejectedError as reason:
        raise InputError(f"Cannot read the feature: {reason}.") from None


def read_message(message: bytes | None) -> Feature:
    if not message:
        raise RejectedError("the record has no value")
    if len(message) > MAX_MESSAGE_BYTES:
        raise RejectedError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
    try:
        sent = _unpack(message)
    except UnicodeError:
        raise RejectedError("the message holds text that is not UTF-8") from None
    except _UNREADABLE:
        raise RejectedError(
            "the message is not a MessagePack map of wkb, meta and properties"
        ) from None
    wkb = bytes(sent.wkb)
    header = _HEADER_BYTES.get(wkb[0])
    if header is None and wkb != KEY:
        raise RejectedError("the message's wkb is neither bytes nor nil")
    return Feature(wkb[header:] if header else None, sent.meta or {}, sent.properties or {})


def read_messages(messages: list[Any], faults: dict[int, str]) -> list[Feature]:
    """One feature for each message, which is bytes or None. Those that join `faults` are blank."""
    # Most batches hold nothing unusual, and need no step in Python for each message.
    with suppress(*_UNREADABLE):
        if max(map(len, messages), default=0) <= MAX_MESSAGE_BYTES:
            return list(map(_unpack_usual, messages))
    features = []
    for row, message in enumerate(messages):
        try:
            features.append(read_message(message))
        except RejectedError as reason:
            faults[row] = str(reason)
            features.append(Feature())
    return features


def from_arrow(table: Any, meta: Mapping[str, Any] | None = None) -> Iterator[Feature]:
    """From a GeoDataFrame, or an Arrow table or stream with GeoArrow WKB or GeoParquet metadata."""
    if hasattr(table, "active_geometry_name"):
        table = table.to_arrow(index=False)
    batches = pa.RecordBatchReader.from_stream(table)
    name, crs = _geometry_column(batches.schema)
    meta = ({CRS_FIELD: crs_name(crs)} if crs else {}) | dict(meta or {})
    as_json = [field.name for field in batches.schema if field.type == pa.json_()]
    for batch in batches:
        for first in range(0, len(batch), _ARROW_ROWS):
            for properties in batch.slice(first, _ARROW_ROWS).to_pylist():
                for column in as_json:
                    properties[column] = _from_json(properties[column])
                yield Feature(properties.pop(name), meta, properties)


def to_arrow(features: Iterable[Feature]) -> pa.Table:
    """A column per property, `meta`, and `geometry` in WGS 84; for `GeoDataFrame.from_arrow`."""
    features = list(features)
    table = infer_table([as_document(f) for f in features]) if features else pa.table({})
    return with_geometry(table, _in_wgs84(features))


def as_document(feature: Feature) -> dict[str, Any]:
    """A property that is named like one of our two columns gains an underscore."""
    ours = (GEOMETRY_COLUMN, META_COLUMN)
    named = {f"{k}_" if k.rstrip("_") in ours else k: v for k, v in feature.properties.items()}
    return named | {META_COLUMN: feature.meta}


def as_geojson(feature: Feature, in_wgs84: shapely.Geometry | None) -> dict[str, Any]:
    return {
        "type": "Feature",
        "properties": feature.properties,
        "meta": {name: value for name, value in feature.meta.items() if name != CRS_FIELD},
        "geometry": (in_wgs84 and in_wgs84.__geo_interface__) or None,
    }


def with_geometry(table: pa.Table, in_wgs84: np.ndarray) -> pa.Table:
    """The table as GeoParquet and GeoArrow want it."""
    wkb = shapely.to_wkb(in_wgs84, output_dimension=3, byte_order=1, flavor="iso")
    marks = {
        "ARROW:extension:name": "geoarrow.wkb",
        "ARROW:extension:metadata": f'{{"crs":"{WGS84}"}}',
    }
    fields = [*table.schema, pa.field(GEOMETRY_COLUMN, pa.binary(), metadata=marks)]
    schema = pa.schema(fields, {"geo": geo_metadata(GEOMETRY_COLUMN)})
    return pa.table([*table.columns, pa.array(wkb, pa.binary())], schema=schema)


def geometries_in(
    crs: str, features: list[Feature], undeclared: str | None, faults: dict[int, str]
) -> np.ndarray:
    """Each feature's geometry in `crs`. Those that have no place there join `faults`."""
    declared = [feature.meta.get(CRS_FIELD) for feature in features]
    return locate(parse([f.wkb for f in features], faults), declared, undeclared, crs, faults)


def _in_wgs84(features: list[Feature]) -> np.ndarray:
    faults: dict[int, str] = {}
    geometries = geometries_in(WGS84, features, None, faults)
    if faults:
        raise InputError(f"Cannot place feature {min(faults) + 1}: {faults[min(faults)]}.")
    return geometries


def _geometry_column(schema: pa.Schema) -> tuple[str, Any]:
    """Its name and coordinate system."""
    for field in schema:
        marks = field.metadata or {}
        if marks.get(b"ARROW:extension:name") == b"geoarrow.wkb":
            described = msgspec.json.decode(marks.get(b"ARROW:extension:metadata") or b"{}")
            return field.name, described.get("crs")
    if geo := (schema.metadata or {}).get(b"geo"):
        described = msgspec.json.decode(geo)
        name = described["primary_column"]
        if described["columns"][name]["encoding"] == "WKB":
            return name, described["columns"][name].get("crs", WGS84)
    raise InputError("The table has no column that is marked as WKB by GeoArrow or GeoParquet.")


def _from_json(text: str | None) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text  # GDAL leaves plain strings unquoted in a field of mixed types.


def _builtin(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "isoformat"):  # pandas has its own times, and NaT differs from itself.
        return value.isoformat() if value == value else None
    raise TypeError(f"a {type(value).__name__} has no form in MessagePack")
