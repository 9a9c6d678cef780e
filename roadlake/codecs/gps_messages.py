"""Write fixes as the JSON messages that the `gps` codec reads by default."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

_OPTIONAL = {"heading": "heading_deg", "speed": "speed_mps", "accuracy": "accuracy_m"}


def to_messages(fixes: pa.Table) -> pa.Array:
    """One UTF-8 value for each fix, with the time in Unix seconds."""
    vehicles = fixes["vehicle_id"].combine_chunks().dictionary_encode()
    quoted = pa.array([json.dumps(name) for name in vehicles.dictionary.to_pylist()], pa.string())
    text = _joined(
        *('{"vehicle_id":', quoted.take(vehicles.indices)),
        *(',"lon":', fixes["lon"]),
        *(',"lat":', fixes["lat"]),
        *(',"timestamp":', pc.divide(fixes["timestamp"].cast(pa.int64()), 1000.0)),
        *(_joined(f',"{key}":', fixes[name]).fill_null("") for key, name in _OPTIONAL.items()),
        "}",
    )
    return text.cast(pa.large_binary()).combine_chunks()


def to_records(fixes: pa.Table) -> Iterator[tuple[bytes, bytes]]:
    """Kafka keys and values. Keyed by vehicle, each one's fixes stay in order."""
    keys = fixes["vehicle_id"].cast(pa.binary())
    return zip(keys.to_pylist(), to_messages(fixes).to_pylist(), strict=True)


def _joined(*parts: str | pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(pc.cast(part, pa.large_string()) for part in [*parts, ""]))
