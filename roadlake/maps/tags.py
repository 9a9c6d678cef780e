"""What OpenStreetMap's tags mean for a car or van."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from roadlake.maps.rules import CLOSED, FERRY, OPEN, WRONG_WAY

CLASS_SPEEDS_KMH = {
    "motorway": 100,
    "motorway_link": 50,
    "trunk": 80,
    "trunk_link": 45,
    "primary": 60,
    "primary_link": 40,
    "secondary": 50,
    "secondary_link": 35,
    "tertiary": 40,
    "tertiary_link": 30,
    "unclassified": 30,
    "residential": 30,
    "road": 30,
    "living_street": 10,
    "service": 15,
}
# Closed unless a tag lets motor vehicles in.
_EXCEPTIONAL_CLASSES = {"track", "pedestrian", "busway"}
_EXCEPTIONAL_SPEED_KMH = 15
HIGHWAYS = (*CLASS_SPEEDS_KMH, *sorted(_EXCEPTIONAL_CLASSES), "construction")
#: The values of `route` on which a vehicle is carried.
FERRY_SPEEDS_KMH = {"ferry": 25, "shuttle_train": 80}

# The most specific comes first.
_VEHICLES = ("motorcar", "motor_vehicle", "vehicle")
_OPEN = {"yes", "permissive", "designated", "official"}
# Fleets do drive into depots, yards and delivery zones, so these stay on the map.
_RESTRICTED = {"private", "destination", "delivery", "customers", "permit", "residents"}
_CLOSED = {"no", "agricultural", "forestry", "emergency", "psv", "bus", "military"}
_MINOR_SERVICES = {"parking_aisle", "driveway", "drive-through"}
_SOLID_BARRIERS = {
    *("block", "bollard", "bus_trap", "chain", "cycle_barrier", "debris", "fence"),
    *("full-height_turnstile", "jersey_barrier", "kissing_gate", "log", "motorcycle_barrier"),
    *("planter", "stile", "sump_buster", "turnstile", "wall"),
}
_SPEED = re.compile(r"(\d{1,3}(?:\.\d+)?) *(mph)?")
_KMH_PER_MPH = 1.609344


class Road(NamedTuple):
    """A way that a car could use, whether or not it may. A limit of zero is unknown."""

    highway: str
    name: str
    class_kmh: float
    forward_limit_kmh: float
    backward_limit_kmh: float
    forward_rule: int
    backward_rule: int
    restricted: bool
    tunnel: bool


def road_of(tags: Mapping[str, str]) -> Road | None:
    name, access = tags.get("name") or tags.get("ref", ""), _access(tags, (*_VEHICLES, "access"))
    if ferry_kmh := FERRY_SPEEDS_KMH.get(tags.get("route", "")):
        ferry = Road("ferry", name, ferry_kmh, 0, 0, FERRY, FERRY, False, False)
        return None if access == "closed" else ferry
    highway = kind = tags.get("highway", "")
    if highway == "construction":
        kind = tags.get("construction", "yes").replace("yes", "road")
    if kind not in HIGHWAYS or tags.get("area") == "yes":
        return None
    exceptional, service = kind in _EXCEPTIONAL_CLASSES, tags.get("service")
    forward, backward = _directions(tags, kind)
    rules = [OPEN if is_open else WRONG_WAY for is_open in (forward, backward)]
    if (
        highway == "construction"
        or access == "closed"
        or not (forward or backward)
        or (exceptional and not _access(tags, _VEHICLES))
        or (service == "emergency_access" and not access)
    ):
        rules = [CLOSED, CLOSED]
    return Road(
        highway=highway,
        name=name,
        class_kmh=CLASS_SPEEDS_KMH.get(kind, _EXCEPTIONAL_SPEED_KMH),
        forward_limit_kmh=_limit_kmh(tags, "forward"),
        backward_limit_kmh=_limit_kmh(tags, "backward"),
        forward_rule=rules[0],
        backward_rule=rules[1],
        restricted=access == "restricted" or exceptional or service in _MINOR_SERVICES,
        tunnel=tags.get("tunnel", "no") != "no",
    )


def blocks_cars(tags: Mapping[str, str]) -> bool:
    """Whether a node with a `barrier` tag stops them. Gates open unless tagged otherwise."""
    if access := _access(tags, (*_VEHICLES, "access")):
        return access == "closed"
    return tags.get("barrier") in _SOLID_BARRIERS and tags.get("bollard") != "rising"


def restriction_of(tags: Mapping[str, str]) -> str | None:
    """The rule, such as `no_left_turn`, of a restriction that binds cars at all hours."""
    if _values(tags.get("except", "")) & set(_VEHICLES) or {"hour_on", "day_on"} & set(tags):
        return None
    keys = (*(f"restriction:{vehicle}" for vehicle in _VEHICLES), "restriction")
    rule = next((tags[key] for key in keys if key in tags), "")
    return rule if rule.startswith(("no_", "only_")) and not rule.endswith("_on_red") else None


def _values(text: str) -> set[str]:
    return {value.strip() for value in text.lower().split(";")}


def _access(tags: Mapping[str, str], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if key in tags:
            values = _values(tags[key])
            if values & _OPEN:
                return "open"
            if values & _RESTRICTED:
                return "restricted"
            if values & _CLOSED:
                return "restricted" if f"{key}:conditional" in tags else "closed"
    return None


def _directions(tags: Mapping[str, str], kind: str) -> tuple[bool, bool]:
    keys = (*(f"oneway:{vehicle}" for vehicle in _VEHICLES), "oneway")
    oneway = next((tags[key].strip().lower() for key in keys if key in tags), None)
    if oneway is None and (
        kind == "motorway" or tags.get("junction") in ("roundabout", "circular")
    ):
        oneway = "yes"
    if "oneway:conditional" in tags:
        oneway = "alternating"
    forward = oneway not in ("-1", "reverse") and not _closed_towards(tags, "forward")
    backward = oneway not in ("yes", "true", "1") and not _closed_towards(tags, "backward")
    return forward, backward


def _closed_towards(tags: Mapping[str, str], direction: str) -> bool:
    keys = tuple(f"{key}:{direction}" for key in (*_VEHICLES, "access"))
    return _access(tags, keys) == "closed"


def _limit_kmh(tags: Mapping[str, str], direction: str) -> float:
    found = _SPEED.match(tags.get(f"maxspeed:{direction}") or tags.get("maxspeed", ""))
    if not found:
        return 0
    limit_kmh = float(found[1]) * (_KMH_PER_MPH if found[2] else 1)
    return limit_kmh if 5 <= limit_kmh <= 200 else 0
