"""Spark or DuckDB in a process of its own: `python engine_process.py ENGINE FOLDER`.

It answers pickled requests from its standard input, and imports nothing of roadlake.
"""

import os
import pickle
import sys
from pathlib import Path


def spark(jars):
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.extraClassPath": f"{jars}/*",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    catalogs = {}

    def ask(query, url, token, s3, folder):
        name = catalogs.setdefault((url, folder), f"lake{len(catalogs)}")
        options = {"": "org.apache.iceberg.spark.SparkCatalog", ".cache-enabled": "false"}
        options |= {
            ".type": "rest",
            ".uri": url,
            ".token": token,
            ".token-refresh-enabled": "false",
        }
        if s3:
            options |= {f".{key}": value for key, value in s3.items()}
            options |= {".s3.path-style-access": "true", ".client.region": s3["s3.region"]}
        for key, value in options.items():
            session.conf.set(f"spark.sql.catalog.{name}{key}", value)
        if folder:
            session.read.format("iceberg").load(folder).createOrReplaceTempView("static")
        found = session.sql(query.format(lake=f"{name}.roadlake", static="static"))
        try:
            rows = found.collect()
        except (
            PySparkRuntimeError
        ):  # Its port takes one connection, which a stray client can use up.
            rows = found.collect()
        return [row.asDict(recursive=True) for row in rows]

    return ask


def duckdb(folder):
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name in ("avro", "httpfs", "iceberg"):
        (path,) = Path(folder).rglob(f"{name}.duckdb_extension")
        database.load_extension(str(path))
    database.execute("SET TimeZone = 'UTC'; SET enable_geoparquet_conversion = false")

    def ask(query, url, token, s3, folder):
        if s3:
            database.execute(
                "CREATE OR REPLACE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, "
                f"KEY_ID '{s3['s3.access-key-id']}', SECRET '{s3['s3.secret-access-key']}', "
                f"ENDPOINT '{s3['s3.endpoint'].removeprefix('http://')}', REGION 'us-east-1')"
            )
        database.execute("DETACH DATABASE IF EXISTS lake")
        database.execute(f"ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{url}', TOKEN '{token}')")
        found = database.execute(
            query.format(lake="lake.roadlake", static=f"iceberg_scan('{folder}')")
        )
        names = [column[0] for column in found.description]
        return [dict(zip(names, row, strict=True)) for row in found.fetchall()]

    return ask


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    ask = globals()[sys.argv[1]](sys.argv[2])
    while sys.stdin.buffer.peek():
        try:
            reply = ask(**pickle.load(sys.stdin.buffer))
        except Exception as error:
            reply = str(error)[:1500]
        pickle.dump(reply, replies)
        replies.flush()
