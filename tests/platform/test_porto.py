"""Real taxis through Apache Kafka, `roadlake up` and PostGIS, while the brokers restart."""

import json

import pandas as pd
import psycopg
import pyarrow.parquet as pq
import pytest

from roadlake.archive.totals import incidents_of
from tests.support import needs
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import ROADLAKE, import_file, refresh, roadlake


def user_with(apache, topic, *rights):
    user = apache.new_user()
    apache.grant(user["sasl.username"], "topic", topic, *rights)
    return user


@pytest.mark.timeout(1200)
def test_porto_goes_from_kafka_to_postgis_and_equals_its_import(
    new_project, apache, postgis_url, tmp_path
):
    porto = needs.shared("data/osm/porto-2022.osm.pbf")
    taxis = needs.shared("data/traces/porto-taxi.csv.xz")
    topic, sent = apache.new_topic(), pd.read_csv(taxis, dtype=str)
    layers = {"gps": {"topic": topic, "flush": "1 s"}}
    archiver = user_with(apache, topic, "read", "describe")
    project = new_project(kafka=archiver, postgis=postgis_url, layers=layers)
    sender = new_project(kafka=user_with(apache, topic, "write", "describe"), layers=layers)
    imported = new_project()
    for each in (project, imported):
        each.maps.add(porto)
    import_file(imported, taxis)
    refresh(imported)
    expected = imported.speeds.read().to_arrow()
    (project.folder / "assets.py").write_text("raise SystemExit('the user has one too')")

    def send(quarter):
        sent[quarter::4].to_csv(sender.folder / "part.csv", index=False)
        roadlake(sender.folder, "stream", "put", topic, "--input", "part.csv")

    with started([ROADLAKE, "up", "--port", free_port()], project.folder, tmp_path / "log") as up:
        up.wait_for_text("Dagster UI")
        send(0)
        up.wait_for(lambda: len(project.query("gps").to_arrow()), "the first records")
        for node in apache.cluster.brokers:
            apache.cluster.stop(node)
            send(node)
            apache.cluster.restore()
        up.wait_for_text(
            f"of 31,630 fixes matched, {len(expected):,} speeds in 102 windows, 0 wait"
        )
        up.wait_for(lambda: list(project.folder.rglob("manifest.json")), "the manifest")

    assert incidents_of(project.layer("gps")) == []
    assert "all sound" in roadlake(project.folder, "verify").stdout
    roadlake(project.folder, "query", "gps", "-o", "fixes.csv")
    sent, found = pd.read_csv(taxis), pd.read_csv(project.folder / "fixes.csv")
    sent["timestamp"] = pd.to_datetime(sent["timestamp"], unit="s", utc=True)
    found["timestamp"] = pd.to_datetime(found["timestamp"])
    columns = ["vehicle_id", "timestamp", "lon", "lat"]
    assert sorted(map(tuple, found[columns].values)) == sorted(map(tuple, sent[columns].values))

    order = [("window_start", "ascending"), ("segment", "ascending")]
    assert project.speeds.read().to_arrow().sort_by(order) == expected.sort_by(order)
    with psycopg.connect(postgis_url) as database:
        rows, median_kmh, lon, lat = database.execute(
            "SELECT count(*), percentile_cont(0.5) WITHIN GROUP (ORDER BY speed_kmh), "
            "avg(ST_X(ST_StartPoint(geom))), avg(ST_Y(ST_StartPoint(geom))) "
            "FROM roadlake.road_speeds"
        ).fetchone()
    assert rows == len(expected) > 30_000
    assert 20 < median_kmh < 50
    assert (round(lon, 1), round(lat, 1)) == (-8.6, 41.2)

    roadlake(project.folder, "run")
    listed = 0
    for path in project.folder.rglob("manifest.json"):
        for entry in json.loads(path.read_text())["manifestFiles"]:
            file = path.parent / entry["fileName"].lstrip("/")
            assert file.stat().st_size == entry["fileSizeBytes"]
            assert pq.read_metadata(file).num_rows == entry["rowCount"]
            listed += entry["rowCount"]
    assert listed == 31_630
