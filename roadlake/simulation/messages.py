"""Write fixes as the JSON messages that the `gps` codec reads by default."""

import json

import pyarrow as pa
import pyarrow.compute as pc


def to_messages(fixes: pa.Table) -> pa.Array:
    """One UTF-8 value for each fix, with degrees to 6 decimals and the time in Unix seconds."""
    vehicles = fixes["vehicle_id"].combine_chunks().dictionary_encode()
    quoted = pa.array([json.dumps(name) for name in vehicles.dictionary.to_pylist()], pa.string())
    parts = [
        *('{"vehicle_id":', quoted.take(vehicles.indices)),
        *(',"lon":', pc.round(fixes["lon"], 6)),
        *(',"lat":', pc.round(fixes["lat"], 6)),
        *(',"timestamp":', pc.divide(fixes["timestamp"].cast(pa.int64()), 1000.0)),
        "}",
    ]
    texts = [pc.cast(part, pa.large_string()) for part in [*parts, ""]]
    return pc.binary_join_element_wise(*texts).cast(pa.large_binary()).combine_chunks()
