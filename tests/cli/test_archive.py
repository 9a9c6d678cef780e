"""The archive through the commands."""

import json
import shutil

import avro.datafile
import avro.io
import pytest

from tests.support import needs
from tests.support.archive import archive, numbered
from tests.support.projects import gps_message, roadlake, write_settings
from tests.support.sdii import sdii_message

SENSORS = {
    "topic": "sdii",
    "codec": "sdii",
    "format": "avro",
    "index": ["eventType:string", "tileId:heretile:8", "ingestionTime:timewindow:600000"],
}


@pytest.fixture(params=["HERE's", "generated"])
def six_messages(request, tmp_path):
    (folder := tmp_path / "messages").mkdir()
    for number in range(1, 7):
        name = f"sdiiMessage_{number}.pb"
        if request.param == "generated":
            (folder / name).write_bytes(sdii_message([(-91.296875 + 2 * number, 41.484375)]))
        else:
            shutil.copy(needs.shared(f"formats/data/sdii/{name}"), folder)
    return folder


def test_sdii_messages_are_archived_and_found_by_their_index(tmp_path, broker, six_messages):
    write_settings(tmp_path, kafka=broker.settings, layers={"sensors": SENSORS})
    roadlake(tmp_path, "stream", "put", "sdii", "--input", six_messages)
    roadlake(tmp_path, "run")

    signs = roadlake(
        tmp_path, "partition", "list", "sensors", "--filter", "eventType==signRecognition"
    )
    assert signs.stdout.count("signRecognition") == 6
    assert signs.stderr.startswith("6 partitions in 6 files; total size")
    one_tile = ["sensors", "--filter", "tileId==78498"]
    (entry,) = json.loads(roadlake(tmp_path, "partition", "list", *one_tile, "--json").stdout)
    path = tmp_path / roadlake(tmp_path, "partition", "get", *one_tile, "-o", "got").stdout.strip()

    assert path.stat().st_size == entry["size"]
    with avro.datafile.DataFileReader(path.open("rb"), avro.io.DatumReader()) as records:
        (position,) = [record["path"]["positionEstimate"][0] for record in records]
    assert (position["longitude_deg"], position["timeStampUTC_ms"]) == (-89.296875, 1597850904882)


def test_preview_shows_the_next_messages_and_commits_nothing(tmp_path, broker):
    write_settings(tmp_path, kafka=broker.settings, layers={"gps": {"topic": "gps"}})
    broker.produce(broker.new_topic("gps"), [*numbered([0]), b"\xffjunk"], partition=0)

    good, bad = map(json.loads, roadlake(tmp_path, "preview", "gps").stdout.splitlines())

    assert (good["record"]["vehicle_id"], good["index"][0]["tile"]) == ("0", "8/129/81")
    assert (bad["offset"], bad["value"]) == (1, "\\xffjunk")
    assert not (tmp_path / "lake").exists()


def test_a_file_is_tried_imported_recovered_and_taken_back(tmp_path):
    def run(*arguments, **options):
        done = roadlake(tmp_path, *arguments, **options)
        return done.stdout + done.stderr

    write_settings(tmp_path)
    (tmp_path / "a.csv").write_text("Taxi;Lng;Lat;Time\n007;2;50;1374757253\n008;2;50;900000000\n")

    assert "would import 1 row\n  vehicle_id from 'Taxi'" in run(
        "import", "gps", "a.csv", "--dry-run"
    )
    assert "imported 1 row" in run("import", "gps", "a.csv")
    assert "too far back" in run("quarantine", "list")
    write_settings(tmp_path, layers={"gps": {"earliest": "1998-01-01"}})
    assert "1 record archived" in run("quarantine", "replay")
    shutil.rmtree(tmp_path / ".roadlake")
    assert "2 records: all sound" in run("verify", "--rebuild")
    assert "removed 2 records" in run("import", "gps", "a.csv", "--undo")


def test_a_large_quarantine_is_summed_up_and_only_json_lists_it_all(new_project, broker):
    project = new_project(
        kafka=broker.settings, layers={"gps": {"topic": (topic := broker.new_topic())}}
    )
    for _ in range(2):
        broker.produce(topic, [b"junk"] * 300 + [gps_message(timestamp="1999-01-01T00:00Z")] * 7)
        archive(project)

    def listed(*options):
        return roadlake(project.folder, "quarantine", "list", *options)

    summary, records = (part.splitlines()[1:] for part in listed().stdout.split("\n\n"))
    assert [line.split()[:2] for line in summary] == [["gps", "600"], ["gps", "14"]]
    assert "too far back" in summary[1]
    assert len(records) == 20
    assert "310 of 614 records" in listed("--limit", "310").stderr
    assert len(json.loads(listed("--json").stdout)) == 614
