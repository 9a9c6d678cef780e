"""Other engines that read a project's Iceberg tables, and their rows in one form."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from roadlake.base.clock import ALWAYS
from roadlake.roads.labels import labels_of
from roadlake.roads.results import Results
from roadlake.tables.listing import address_of
from roadlake.web.access import project_token
from tests.support import needs
from tests.support.packages import installed_apart, maven_jars
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.service import served

_ICEBERG = "org.apache.iceberg:iceberg-{}:1.12.0"
# The newest DuckDB whose extensions are packages, which cannot be installed beside roadlake's.
_DUCKDB = "1.5.5"


@dataclass
class Engine:
    process: subprocess.Popen

    def ask(self, **request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        reply = pickle.load(self.process.stdout)
        assert not isinstance(reply, str), reply
        return reply


@contextmanager
def _engine(name, packages, folder, scratch):
    environment = os.environ | {"PYTHONPATH": str(packages), "TZ": "UTC"}
    environment |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": str(packages / "pyspark")}
    command = [sys.executable, Path(__file__).with_name("engine_process.py"), name, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (scratch / f"{name}.log").open("w") as log,
        subprocess.Popen(command, env=environment, cwd=scratch, stderr=log, **pipes) as process,
    ):
        yield Engine(process)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    needs.program("java")
    scratch = tmp_path_factory.mktemp("engines")
    jars = maven_jars("iceberg", *map(_ICEBERG.format, ["spark-runtime-3.5_2.12", "aws-bundle"]))
    extensions = (f"duckdb-extension-{name}=={_DUCKDB}" for name in ("avro", "httpfs", "iceberg"))
    duckdb = installed_apart(f"duckdb=={_DUCKDB}", "pytz", *extensions)
    with (
        _engine("spark", installed_apart("pyspark==3.5.10"), jars, scratch) as spark,
        _engine("duckdb", duckdb, duckdb, scratch) as duck,
    ):
        yield {"Spark": spark, "DuckDB": duck}


def s3_options(project):
    """As Iceberg's libraries name them."""
    if not (endpoint := project.settings.s3.endpoint_url):
        return {}
    keys = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
    return keys | {"s3.endpoint": str(endpoint), "s3.region": "us-east-1"}


@dataclass
class Readers:
    """Of one project, through its REST catalog or, with `is_static`, its metadata files."""

    project: object
    url: str
    engines: dict

    @property
    def s3(self):
        return s3_options(self.project)

    @property
    def catalog(self):
        from pyiceberg.catalog.rest import RestCatalog

        return RestCatalog("lake", uri=self.url, token=project_token(self.project), **self.s3)

    def ask(self, engine, query, folder=None):
        reached = {"url": self.url, "token": project_token(self.project), "s3": self.s3}
        return self.engines[engine].ask(query=query, folder=folder, **reached)

    def rows(self, table, column=None, since=None, until=None, is_static=False):
        """By engine. With a column, those from one time up to another."""
        from pyiceberg.table import StaticTable

        folder = address_of(self.project.lake, f"tables/{table}") if is_static else None
        condition = "true"
        if column:
            condition = f"{column} >= '{since.isoformat()}' AND {column} < '{until.isoformat()}'"
        if is_static:
            loaded = StaticTable.from_metadata(folder, self.s3)
        else:
            loaded = self.catalog.load_table(f"roadlake.{table}")
        found = {
            "roadlake": self.project.sql(f"FROM {table} WHERE {condition}").to_arrow(),
            "PyIceberg": loaded.scan(condition).to_arrow(),
        }
        query = (
            f"SELECT * FROM {'{static}' if is_static else f'{{lake}}.{table}'} WHERE {condition}"
        )
        # Spark reads a folder on S3 through Hadoop, which the tests do not install.
        names = [name for name in self.engines if not (is_static and self.s3 and name == "Spark")]
        return found | {name: self.ask(name, query, folder) for name in names}


@contextmanager
def reading(project, engines):
    with served(project) as client:
        yield Readers(project, f"{str(client.base_url).rstrip('/')}/iceberg", engines)


def plain(rows, names=None):
    """Sorted text, whichever engine gave the rows."""
    rows = rows.to_pylist(maps_as_pydicts="strict") if isinstance(rows, pa.Table) else rows
    return sorted(repr(_plain({name: row[name] for name in names or row})) for row in rows)


def _plain(value):
    if isinstance(value, dict):
        # PyIceberg gives an empty list of structs for a null one.
        value = value | {key: [] for key in ("_headers", "all") if value.get(key, 0) is None}
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    return bytes(value) if isinstance(value, bytearray) else value


def own_rows(project):
    """By table, what roadlake's other calls give."""
    found = {
        layer.name: project.query(layer.name, original=True)
        .to_arrow()
        .rename_columns({"_partition": "_kafka_partition"})
        for layer in project.layers
        if layer.settings.format == "parquet"
    }
    views = [view for view in project.by_profile() if view.result_sets.active()]
    if not views:
        return found
    measured = (
        "window_start",
        "segment",
        "distance_m",
        "duration_s",
        "vehicles",
        "profile",
        "map_id",
    )
    speeds = pa.concat_tables(view.speeds.read().to_arrow() for view in views)
    traces = pa.concat_tables(view.matches.read().to_arrow() for view in views)
    fixes = [
        row | labels_of(each)
        for view in views
        for each, period in view.result_sets.serving(ALWAYS)
        for results in [Results(project.lake, each)]
        for table in results.read_each(results.parts("fixes", period))
        for row in table.to_pylist()
    ]
    return found | {
        "speeds": speeds.select(measured),
        "matched_traces": traces.drop_columns("geometry"),
        "trips": pa.concat_tables(view.trips.read().to_arrow() for view in views),
        "stops": pa.concat_tables(view.stops.read().to_arrow() for view in views),
        "matched_fixes": pa.Table.from_pylist(fixes),
    }
