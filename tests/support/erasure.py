"""Look for an id in all that a project stores."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from platform_defs.event_packing import unpack
from tests.support import needs


def unpacked(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return repr([table.to_pydict(), pq.read_metadata(path).to_dict()]).encode()
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return repr(list(fastavro.reader(file))).encode()
    if path.name == "index.db":  # Dagster's events, which are compressed.
        with closing(sqlite3.connect(path)) as file:
            events = file.execute("SELECT event FROM event_logs WHERE typeof(event) = 'blob'")
            return b"".join([_bytes_of(path), *(unpack(event).encode() for (event,) in events)])
    if re.search(r"\.sqlite|\.db", path.name) and path.suffix != ".zst":
        return _bytes_of(path)
    with pa.input_stream(path) as file:  # Unpacks .zst.
        return file.read()


def _bytes_of(database):
    """Closing the file in this process would release the locks of its open connections."""
    return subprocess.run(["cat", database], check=True, capture_output=True).stdout


def traces_of(vehicle, project, *databases):
    """Every file and database that has the id, as text or as the hex of a dump."""
    contents = {p: unpacked(p) for p in project.folder.rglob("*") if p.is_file()}
    for url in databases:
        dump = [needs.program("pg_dump"), url]
        contents[url] = subprocess.run(dump, check=True, capture_output=True).stdout
    spellings = vehicle.encode(), vehicle.encode().hex().encode()
    return [
        str(place) for place, content in contents.items() if any(s in content for s in spellings)
    ]


def receipts(project):
    stored = project.storage.list("erasures")
    return [json.loads(project.lake.read(path).to_pybytes()) for path in stored]
