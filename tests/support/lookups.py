"""Ask the service what the map page asks."""

from urllib.parse import quote

from roadlake.base.clock import DAY_MS
from tests.support.roads import START_S

#: The day on which `Roads.fixes` start.
DAY = START_S * 1000


def ask(client, path, text="", **parameters):
    reply = client.get(path, params=parameters, headers={"Roadlake-Text": quote(text, safe="")})
    assert reply.is_success, reply.text
    return reply.json()


def ids_of(client, text="", **parameters):
    return [each["vehicle_id"] for each in ask(client, "/map/vehicles", text, **parameters)]


def day_of(client, vehicle, since=DAY, until=DAY + DAY_MS, **parameters):
    return ask(client, "/map/vehicles/day", vehicle, since=since, until=until, **parameters)
