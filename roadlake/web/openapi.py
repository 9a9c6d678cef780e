"""The answers of `/traffic` and `/route` as JSON Schema, for `openapi.json` and `/docs`.

Names and types are the engine's. A column that is given no meaning here stops the service's start.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from roadlake.maps.segments import SEGMENTS
from roadlake.roads.labels import with_labels
from roadlake.traffic.forecast import TRAFFIC
from roadlake.traffic.formats import csv_columns
from roadlake.traffic.periods import BY_PERIOD
from roadlake.traffic.route_fields import ROUTE, ROUTE_SEGMENTS

JsonSchema = dict[str, Any]

_OF_ROADS = {
    "segment": "The number of this road and direction, on this map and for this profile only.",
    "way_id": "The way's id in the map, as in OpenStreetMap.",
    "from_node": "The node at which the segment begins.",
    "to_node": "The node at which it ends.",
    "length_m": "The segment's length.",
    "highway": "The class of road, such as `residential`.",
    "name": "The street's name, if it has one.",
    "speed_limit_kmh": "Empty where the map gives none.",
    "forbidden": "`wrong_way` or `closed_road` if the map forbids driving here, and else empty.",
    "profile": "The kind of vehicle.",
    "map_id": "The base map.",
    "geometry": "The line in driving direction, in WGS 84.",
}
_OF_TRAFFIC = _OF_ROADS | {
    "time": "The time that was asked for.",
    "speed_kmh": "The speed at that time.",
    "source": "`observed` if recent vehicles give the speed, and else `predicted`.",
    "recent_share": "From 0 to 1, the weight of recent vehicles. The rest is the typical week.",
    "recent_traversals": "How often it was driven in the 90 minutes before.",
    "profile_traversals": "How often it was driven in the days behind its typical week.",
    "vehicles": "The most in any one window. With 0, the speed is borrowed from similar roads.",
    "typical_kmh": "The usual speed at this time of the week.",
    "free_flow_kmh": "The speed in the week's quickest hours, lights included.",
}
_OF_PERIODS = _OF_ROADS | {
    "period_start": "When the hour or day begins.",
    "period_end": "When it ends.",
    "timezone": "The zone whose hours and days these are.",
    "speed_kmh": "Distance over duration.",
    "traversals": "How often the segment was driven.",
    "vehicles": "How many different ones were timed on it.",
    "distance_m": "What all of them drove on it.",
    "duration_s": "How long that took them.",
    "carried_over": "True if it was measured on an earlier map.",
}
_OF_ROUTES = _OF_ROADS | {
    "departure": "When the vehicle sets out.",
    "duration_s": "Lights and queues count; parking and a bus's calls do not.",
    "distance_m": "Along the roads.",
    "typical_s": "The time by the typical week alone, whatever is going on that day.",
    "usual": "The range of times on an ordinary day. Null with too few trips.",
    "low_s": "Its lower end.",
    "high_s": "Its upper end.",
    "share": "The share of trips that take between the two.",
    "basis": "`passages` between these very places, or `similar_trips` elsewhere.",
    "count": "How many of those it rests on.",
    "driven_share": "The share of the distance that is on roads which the fleet has driven.",
    "start_gap_m": "From `start` to the road. That part is not counted.",
    "end_gap_m": "From the road to `end`.",
    "geometry": "A GeoJSON line.",
    "segments": "In driving order. Of the first and the last, only a part may be driven.",
    "reached": "When the vehicle gets there.",
    "speed_kmh": "The speed at that time.",
    "source": "`observed`, `predicted`, or `borrowed` from similar roads.",
}
_PLAIN_TYPES = (
    (pa.types.is_integer, {"type": "integer"}),
    (pa.types.is_floating, {"type": "number"}),
    (pa.types.is_boolean, {"type": "boolean"}),
    (pa.types.is_string, {"type": "string"}),
    (pa.types.is_timestamp, {"type": "string", "format": "date-time"}),
    (pa.types.is_binary, {"type": "object"}),  # WKB, which becomes GeoJSON
)
_MAY_BE_NULL = "name", "speed_limit_kmh", "forbidden", "usual"


def traffic_columns() -> list[JsonSchema]:
    return [
        {"title": "Columns"} | _columns(with_labels(TRAFFIC), _OF_TRAFFIC),
        {"title": "Columns with `by`"} | _columns(with_labels(BY_PERIOD), _OF_PERIODS),
    ]


def route_fields() -> JsonSchema:
    segments = pa.field("segments", pa.list_(pa.struct(ROUTE_SEGMENTS)))
    fields = [*ROUTE, SEGMENTS.field("geometry"), segments]
    return {"title": "Fields"} | _object(fields, _OF_ROUTES)


def _columns(schema: pa.Schema, meanings: dict[str, str]) -> JsonSchema:
    left_out = set(schema.names) - set(csv_columns(schema))
    return _object(schema, meanings | {n: f"{meanings[n]} CSV leaves it out." for n in left_out})


def _object(fields: Iterable[pa.Field], meanings: dict[str, str]) -> JsonSchema:
    properties = {}
    for field in fields:
        schema = _of_type(field.type, meanings) | {"description": meanings[field.name]}
        if field.name in _MAY_BE_NULL:
            schema["type"] = [schema["type"], "null"]
        properties[field.name] = schema
    return {"type": "object", "properties": properties}


def _of_type(kind: pa.DataType, meanings: dict[str, str]) -> JsonSchema:
    if pa.types.is_struct(kind):
        return _object(kind, meanings)
    if pa.types.is_list(kind):
        return {"type": "array", "items": _of_type(kind.value_type, meanings)}
    return next(schema for is_kind, schema in _PLAIN_TYPES if is_kind(kind))
