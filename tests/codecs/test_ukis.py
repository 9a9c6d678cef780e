import json
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import geopandas
import msgpack
import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from roadlake.codecs.ukis import Feature, decode, encode, from_arrow, to_arrow
from roadlake.codecs.ukis_layer import UkisCodec
from roadlake.errors import InputError
from roadlake.settings.codecs import FieldSettings
from tests.support import needs
from tests.support.features import message

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text()
values = st.recursive(
    scalars | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
maps = st.dictionaries(st.text(), values, max_size=4)


@pytest.mark.parametrize("dialect", ["raw", "bin"])
@pytest.mark.parametrize("name", ["point", "flood1", "types", "nogeom"])
def test_golden_messages_decode_to_the_expected_values(name, dialect):
    folder = needs.shared("formats/data/ukis")
    expected = json.loads((folder / "expected.json").read_text())[name]

    feature = decode((folder / f"{name}.{dialect}.msgpack").read_bytes())

    found = {"meta": feature.meta, "properties": feature.properties}
    assert found | {"wkb_hex": feature.wkb and feature.wkb.hex()} == expected
    assert encode(feature) == (folder / f"{name}.bin.msgpack").read_bytes()


@given(st.sampled_from([None, 0, 21, 40, 300, 70_000]), maps, maps, st.booleans())
def test_both_dialects_are_read_and_another_library_reads_ours(size, meta, properties, is_bin):
    sent = {"properties": properties, "wkb": None if size is None else b"\xff" * size, "meta": meta}

    feature = decode(msgpack.packb(sent, use_bin_type=is_bin))

    assert msgpack.unpackb(encode(feature)) == sent


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=3), maps)
def test_a_damaged_message_never_costs_its_neighbours(changes, properties):
    damaged = bytearray(message("LINESTRING (1 2, 3 4)", {"crs": "EPSG:3857"}, odd=properties))
    for place, byte in changes:
        damaged[place % len(damaged)] = byte

    decoded = UkisCodec(FieldSettings(), None).decode(
        pa.array([message(), bytes(damaged), message()])
    )

    assert sorted([*decoded.rejected, *(r for part in decoded.parts for r in part.rows)]) == [
        0,
        1,
        2,
    ]
    assert set(decoded.rejected) <= {1}


@pytest.mark.parametrize(
    "wkb",
    [
        struct.pack("<BII", 1, 7, 1) * 500_000 + shapely.Point(0, 0).wkb,
        struct.pack("<BII6d", 1, 8, 3, 0, 0, 1, 1, 2, 0),
        struct.pack("<BII", 1, 2, 2**32 - 1),
        b"",
    ],
    ids=["nested", "curve", "short", "empty"],
)
def test_unusable_wkb_is_rejected_alone(wkb):
    batch = pa.array([message(), msgpack.packb({"wkb": wkb})])

    assert list(UkisCodec(FieldSettings(), None).decode(batch).rejected) == [1]


@pytest.mark.parametrize(
    "options", [{}, {"flavor": "iso"}, {"include_srid": True}, {"byte_order": 0}]
)
def test_large_geometries_are_read_in_every_flavour_of_wkb(options):
    disc = shapely.force_3d(shapely.Point(11, 48).buffer(1, quad_segs=200), 5)
    parts = [
        shapely.MultiPolygon([disc]),
        shapely.LineString(disc.exterior),
        shapely.Point(1, 2, 3),
    ]
    whole = shapely.set_srid(shapely.force_3d(shapely.GeometryCollection(parts)), 4326)

    assert Feature(shapely.to_wkb(whole, **options)).geometry.equals_exact(whole, 0)


def test_times_and_decimals_travel_as_strings():
    sent = {"at": datetime(2019, 3, 21, 7, 40, tzinfo=UTC), "on": date(2019, 3, 21)}
    feature = Feature.of(None, sent | {"sum": Decimal("1.10"), "n": np.int32(3)})

    assert msgpack.unpackb(encode(feature))["properties"] == {
        "at": "2019-03-21T07:40:00Z",
        "on": "2019-03-21",
        "sum": "1.10",
        "n": 3,
    }


def test_geojson_survives_the_wire():
    geometry = {"type": "LineString", "coordinates": ((11.0, 48.0, 5.0), (12.0, 49.0, 6.0))}
    sent = {"type": "Feature", "properties": {"a": [1]}, "meta": {"b": "c"}, "geometry": geometry}

    assert decode(encode(Feature.from_geojson(sent))).to_geojson() == sent


def test_a_geodataframe_keeps_its_place_on_the_earth():
    frame = geopandas.GeoDataFrame(
        {"meta": ["x"], "n": [1]}, geometry=[shapely.Point(500_000, 0)], crs=32632
    )

    (feature,) = (decode(encode(each)) for each in from_arrow(frame, {"batch": "b"}))
    back = geopandas.GeoDataFrame.from_arrow(to_arrow([feature]))

    assert feature.meta == {"crs": "EPSG:32632", "batch": "b"}
    assert (back.crs, back["n"][0], back["meta_"][0]) == ("EPSG:4326", 1, "x")
    assert back.geometry[0].equals_exact(shapely.Point(9, 0), 1e-9)


def test_metres_are_never_called_degrees():
    with pytest.raises(InputError, match="names no coordinate system"):
        to_arrow([Feature.of(shapely.Point(500_000, 5_000_000))])
