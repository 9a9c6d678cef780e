from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from roadlake.archive.rsql.literals import Attribute
from roadlake.archive.rsql.parse import parse_filter
from roadlake.archive.rsql.records import check_names, to_mask
from roadlake.archive.rsql.sql import to_sql
from roadlake.base.tiles import Tiling
from roadlake.errors import InputError

HOUR = 3_600_000
TEN = int(datetime(2013, 7, 1, 10, tzinfo=UTC).timestamp() * 1000)
XYZ, HERE = Tiling("xyz", 8), Tiling("heretile", 16)
ENTRIES = sa.Table(
    "entries",
    sa.MetaData(),
    *(sa.Column(name, sa.BigInteger) for name in ("record", "time", "tile", "here", "lane")),
    sa.Column("event", sa.Text),
    sa.Column("valid", sa.Boolean),
)
ATTRIBUTES = {
    "time": Attribute(ENTRIES.c.time, "timewindow", window_ms=HOUR),
    "tile": Attribute(ENTRIES.c.tile, "tile", tiling=XYZ),
    "here": Attribute(ENTRIES.c.here, "tile", tiling=HERE),
    "lane": Attribute(ENTRIES.c.lane, "int"),
    "event": Attribute(ENTRIES.c.event, "string"),
    "valid": Attribute(ENTRIES.c.valid, "bool"),
}


@dataclass
class Record:
    time: list = field(default_factory=lambda: [TEN])
    places: list = field(default_factory=list)
    event: list = field(default_factory=list)
    lane: list = field(default_factory=list)
    valid: list = field(default_factory=list)

    @property
    def tile(self):
        return [int(XYZ.ids(*place)) for place in self.places]

    @property
    def here(self):
        return [int(HERE.ids(*place)) for place in self.places]


@dataclass
class Batch:
    records: list
    attributes = ATTRIBUTES

    def of(self, name):
        lists = [getattr(record, name) for record in self.records]
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return rows, pa.array([value for values in lists for value in values])

    def positions(self):
        rows, places = self.of("places")
        return rows, *np.reshape(places.to_pylist(), (-1, 2)).astype(float).T


def accepted(text, records):
    table = pa.table({"number": range(len(records))})
    return np.flatnonzero(to_mask(parse_filter(text), table, Batch(records))).tolist()


def index(connection, records):
    ENTRIES.create(connection)
    entries = []
    for number, record in enumerate(records):
        keys = {name: getattr(record, name) or [None] for name in ATTRIBUTES}
        keys["time"] = [time - time % HOUR for time in record.time]
        for key in product(*keys.values()):
            entries.append(dict(zip(keys, key, strict=True), record=number))
    connection.execute(ENTRIES.insert(), entries)


def selected(connection, text, strict=False):
    where = to_sql(parse_filter(text), ATTRIBUTES, strict)
    return sorted(connection.scalars(sa.select(ENTRIES.c.record).distinct().where(where)))


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    url = "sqlite://"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_url").replace("://", "+psycopg://")
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        yield connection


RECORDS = [
    Record([TEN], [(-8.61, 41.15)], ["probe"], [1], [True]),
    Record([TEN + HOUR * 3 // 4], [(-8.50, 41.15)], ["Zone"], [2], [False]),
    Record([TEN + HOUR], [(179.9, -17.0), (-179.9, -17.0)], ["fog", "sign"]),
    Record([TEN - 1], [(-7.2, 41.9)], ["x'; DROP TABLE entries; --"]),
    Record([TEN - 5 * HOUR, TEN + 5 * HOUR]),
]
# The filter, the records whose entries it selects, and those that it accepts.
ANSWERS = [
    ("time>=2013-07-01T10:30:00Z", [0, 1, 2, 4], [1, 2, 4]),
    ("time==2013-07-01T12:30:00+02:00", [0, 1], [0, 1]),
    (f"time!={TEN + 5}", [2, 3, 4], [2, 3, 4]),
    (f"time>{TEN + HOUR - 1}", [2, 4], [2, 4]),
    (f"time>={TEN};time<{TEN + HOUR}", [0, 1], [0, 1]),
    (f"time<={TEN}", [0, 1, 3, 4], [0, 3, 4]),
    ("time<2013-07-01", [], []),
    ("tile==8/121/95", [0, 1], [0, 1]),
    ("tile==null", [4], [4]),
    ("tile=inboundingbox=(41.2,41.1,-8.6,-8.7)", [0, 1], [0]),
    ("tile=inboundingbox=(-16,-18,-179,179)", [2], [2]),
    ("here=inboundingbox=(-16,-18,-179,179)", [2], [2]),
    ("tile=incircle=(41.15,-8.61,9150)", [0, 1], [0]),
    ("tile=incircle=(41.15,-8.61,9250)", [0, 1], [0, 1]),
    ("tile=incircle=(-17,179.99,11800);tile==8/0/140", [2], [2]),
    ("tile=incircle=(42.9,-11,120000)", [], []),
    ("tile=inpolygon=(-9,41,-8.55,41,-8.55,42)", [0, 1], [0]),
    ("tile=inpolygon=(179.95,-18,-179,-18,-179,-16,179.95,-16)", [2], [2]),
    ("here=inpolygon=(-180,-90,180,-90,180,90,-180,90)", [0, 1, 2, 3], [0, 1, 2, 3]),
    ("event==sign", [2], [2]),
    ("event==sign;event==fog", [], []),
    ("event<a", [1], [1]),
    ("event=out=(probe,fog)", [1, 2, 3], [1, 2, 3]),
    ("event=in=(probe,null)", [0, 4], [0, 4]),
    ('event=="x\'; DROP TABLE entries; --"', [3], [3]),
    ("lane!=null;lane<9223372036854775807", [0, 1], [0, 1]),
    ("valid==FALSE,lane==1", [0, 1], [0, 1]),
    ("number==3,lane==1", [0, 1, 2, 3, 4], [0, 3]),
    ("number==1;lane>0", [0, 1], [1]),
]


def test_the_index_selects_the_entries_that_may_match(database):
    index(database, RECORDS)
    assert {text: selected(database, text) for text, _, _ in ANSWERS} == {
        text: entries for text, entries, _ in ANSWERS
    }


@pytest.mark.parametrize(("text", "expected"), [(text, rows) for text, _, rows in ANSWERS])
def test_the_mask_picks_the_exact_records(text, expected):
    assert accepted(text, RECORDS) == expected
    assert accepted(text, []) == []


def test_the_largest_filter_allowed_runs(database):
    index(database, RECORDS)
    parts = [f"here=incircle=(41,{n - 9},500000)" for n in range(16)]
    parts += ["event=in=(" + "x," * 4700 + "y)"] + ["lane==null"] * 160
    text = ",".join(parts)
    for _ in range(9):
        text = f"time>0;(lane==7,({text}))"
    assert selected(database, text) == accepted(text, RECORDS) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lane==1;evnt==a", "character 9: evnt is no index attribute; did you mean 'event'"),
        ("time>2013-07-01T10:00", "no zone"),
        ("time>1372672800", "multiply seconds by 1000"),
        ("time>01/07/2013", "expected a time"),
        ("tile==9/1/1", "no xyz tile of level 8"),
        ("lane==9223372036854775808", "whole number"),
        ("valid>false", "no order"),
        ("event=incircle=(1,2,3)", "no tile attribute"),
    ],
)
def test_a_filter_that_does_not_fit_the_index_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        to_sql(parse_filter(text), ATTRIBUTES, strict=True)


COLUMNS = pa.table(
    {
        "vehicle_id": pa.array(["007", "7", None]).dictionary_encode(),
        "timestamp": pa.array([TEN, TEN + 1, None], pa.timestamp("ms", "UTC")),
        "speed": pa.array([13.9, 0, None], pa.float32()),
        "count": pa.array([1, 2**64 - 1, None], pa.uint64()),
        "key": [b"a", b"\xff", None],
        "path": [{"fixes": [{"m": 1}, {"m": 30}]}, {"fixes": [{"m": 15}]}, None],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vehicle_id==007", [0]),
        ("vehicle_id!=007", [1]),
        ("timestamp>2013-07-01T10:00:00Z", [1]),
        (f"timestamp=={TEN}", [0]),
        ("speed==13.9", [0]),
        ("speed<=0", [1]),
        ("count=in=(-1,1.5,18446744073709551615)", [1]),
        ("count>-1;count<1.5", [0]),
        ("key==a", [0]),
        ("path.fixes.m>20", [0]),
        ("path.fixes.m>10;path.fixes.m<20", [1]),
        ("path.fixes.m==null", [2]),
        ("path!=null", [0, 1]),
        ("newer==null;path.newer==null", [0, 1, 2]),
        ("newer==1,newer!=1", []),
    ],
)
def test_other_names_are_columns_of_the_records(text, expected):
    mask = to_mask(parse_filter(text), COLUMNS, Batch([]))
    assert np.flatnonzero(mask).tolist() == expected


def test_a_name_that_no_file_has_is_refused():
    check_names(parse_filter("path.fixes.m==1;time>0"), ["time"], [COLUMNS.schema])
    with pytest.raises(InputError, match="did you mean 'vehicle_id'"):
        check_names(parse_filter("vehicleid==1"), ["time"], [COLUMNS.schema])


# Few values, on the edges of windows, tiles and the globe, so that filters and records meet.
TIMES = [TEN + hours * HOUR + ms for hours in (0, 1, 2) for ms in (-1, 0, 1, HOUR // 2)]
LONS = [-180, -179.99, -90, -1e-9, 0, 0.01, 1.40625, 179.99, 180]
LATS = [-90, -86, -0.01, 0, 0.01, 1.40625, 85.06, 89.99, 90]
EVENTS = ["a", "B", "é", "a b"]
lons, lats = st.sampled_from(LONS), st.sampled_from(LATS)
signs = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
tile_names = st.sampled_from(["tile", "here"])


def is_accepted(text):
    try:
        return parse_filter(text)
    except InputError:
        return False


areas = st.one_of(
    st.builds("{}=inboundingbox=({},{},{},{})".format, tile_names, lats, lats, lons, lons),
    st.builds(
        "{}=incircle=({},{},{})".format,
        *(tile_names, lats, lons, st.sampled_from([0, 1112, 2500, 6e5, 1.1e7, 3e7])),
    ),
    st.builds("{}=inpolygon=({},{},{},{},{},{})".format, tile_names, *[lons, lats] * 3),
).filter(is_accepted)
filters = st.recursive(
    st.one_of(
        areas,
        st.builds("time{}{}".format, signs, st.sampled_from(TIMES)),
        st.builds("event{}'{}'".format, signs, st.sampled_from(EVENTS)),
        st.builds("number{}{}".format, signs, st.integers(0, 200)),
        st.builds(lambda *place: f"tile=={XYZ.label(XYZ.ids(*place))}", lons, lats),
        st.sampled_from(["event==null", "tile!=null", "here==null", "event=out=(a,null)"]),
    ),
    lambda parts: st.builds("({}{}{})".format, parts, st.sampled_from(";,"), parts),
    max_leaves=5,
)


def test_the_index_never_prunes_a_record_that_the_mask_accepts(database):
    random = np.random.default_rng(0)
    places = list(product(LONS, LATS))

    def some(values, least):
        return [values[n] for n in random.integers(len(values), size=random.integers(least, 3))]

    records = [Record(places=[place]) for place in places]
    records += [Record(some(TIMES, 1), some(places, 0), some(EVENTS, 0)) for _ in range(60)]
    index(database, records)

    @settings(max_examples=150)
    @given(st.one_of(areas, filters))
    def check(text):
        assert set(accepted(text, records)) <= set(selected(database, text))

    check()
