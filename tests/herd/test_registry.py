"""A running project, as FINRA's client and the downloader see it."""

import json
from datetime import timedelta
from itertools import count
from urllib.parse import parse_qs, urlsplit

import herdsdk
import pyarrow as pa
import pytest
from herdsdk.rest import ApiException

from platform_defs.instance import open_instance
from roadlake.errors import InputError
from tests.support import needs
from tests.support.dagster import Daemon, catch_up, materialized
from tests.support.herd import DAY, TILE, downloader, fetch, register, table_in, wanted, wanted_by
from tests.support.processes import free_port
from tests.support.projects import LAST_WEEK, drive, import_file, import_fixes, roadlake
from tests.support.service import served

GPS = "roadlake", "gps", "raw", "parquet"
NAMES = dict(list(wanted().items())[:4])
PREFIX = f"roadlake/fleet/raw/parquet/gps/schm-v0/data-v1/day={DAY}/tile={TILE}"
TOKEN = "-a-secret-token"


def add_van(project, graph, seed):
    fixes = drive(graph, minutes=2, vehicles=1, seed=seed).fixes
    import_fixes(project, fixes.set_column(0, "vehicle_id", pa.repeat(f"v{seed}", len(fixes))))


@pytest.fixture
def project(new_project, town_graph):
    """Its one cell has two versions."""
    project = new_project()
    for seed in range(2):
        add_van(project, town_graph, seed)
        register(project)
    return project


@pytest.mark.parametrize("token", ["", TOKEN])
def test_herdsdk_gets_data_versions_availability_and_key_prefix(project, token, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", token)
    place = {"partition_value": DAY, "sub_partition_values": TILE}
    next_day = (LAST_WEEK + timedelta(days=1)).date().isoformat()
    with served(project) as service:
        settings = herdsdk.Configuration()
        settings.host, settings.access_token = f"{service.base_url}/herd-app/rest", token
        api = herdsdk.BusinessObjectDataApi(client := herdsdk.ApiClient(settings))

        data = api.business_object_data_get_business_object_data(*GPS, partition_key="DAY", **place)
        assert (data.version, data.latest_version, data.status) == (1, True, "VALID")
        (unit,) = data.storage_units
        assert sum(file.row_count for file in unit.storage_files) == 48
        assert all(file.file_path.startswith(f"{PREFIX}/") for file in unit.storage_files)
        storage = herdsdk.StorageApi(client).storage_get_storage("s3_managed")
        assert storage.name == unit.storage.name == "S3_MANAGED"

        found = api.business_object_data_get_business_object_data_versions(
            *GPS, partition_value=DAY
        )
        assert [
            (each.business_object_data_key.business_object_data_version, each.status)
            for each in found.business_object_data_versions
        ] == [(0, "VALID"), (1, "VALID")]

        def prefix(**options):
            reply = api.business_object_data_get_s3_key_prefix(*GPS, 0, **place, **options)
            return reply.s3_key_prefix

        assert prefix(business_object_data_version=1) == PREFIX
        assert prefix(create_new_version=True) == PREFIX.replace("data-v1", "data-v2")
        with pytest.raises(ApiException, match="409"):
            prefix(create_new_version=False)

        days = herdsdk.PartitionValueRange(DAY, next_day)
        only = herdsdk.PartitionValueFilter(partition_key="day", partition_value_range=days)
        request = herdsdk.BusinessObjectDataAvailabilityRequest(
            *GPS, partition_value_filters=[only], storage_name="S3_MANAGED"
        )
        reply = api.business_object_data_check_business_object_data_availability(request)
        assert [
            (each.partition_value, each.business_object_data_version, each.reason)
            for each in reply.available_statuses + reply.not_available_statuses
        ] == [(DAY, 1, "VALID"), (next_day, None, "NOT_REGISTERED")]


def test_availability_takes_every_kind_of_filter_and_refuses_unbounded_ones(project):
    def days(start, end):
        return {"partitionValueRange": {"startPartitionValue": start, "endPartitionValue": end}}

    with served(project) as service:

        def available(*filters):
            body = NAMES | {"partitionValueFilters": filters}
            reply = service.post("/herd-app/rest/businessObjectData/availability", json=body).json()
            return reply.get("statusCode") or [
                s["partitionValue"] for s in reply["availableStatuses"]
            ]

        listed = {"partitionValues": [DAY, "1999-01-01"]}
        assert available(listed) == [DAY]
        assert available(listed, {"partitionKey": "tile", "partitionValues": [TILE]}) == [DAY]
        assert available(listed, {"partitionKey": "tile", "partitionValues": ["8-0-0"]}) == []
        assert available({"latestBeforePartitionValue": {"partitionValue": "2999-01-01"}}) == [DAY]
        assert available({"latestBeforePartitionValue": {"partitionValue": "1999-01-01"}}) == []
        assert available({"latestAfterPartitionValue": {"partitionValue": "1999-01-01"}}) == [DAY]
        for wrong in (
            {},
            days("0001-01-01", "9999-01-01"),
            days(DAY, "1999-01-01"),
            days("a", "b"),
        ):
            assert available(wrong) == 400


def test_herdsdk_lists_what_there_is_and_finds_the_newest_and_oldest_day(project, town_graph):
    earlier = LAST_WEEK - timedelta(days=3)
    import_fixes(project, drive(town_graph, minutes=1, vehicles=1, start=earlier).fixes)
    register(project)
    first_day = earlier.date().isoformat()
    with served(project) as service:
        settings = herdsdk.Configuration()
        settings.host, settings.access_token = f"{service.base_url}/herd-app/rest", ""
        client = herdsdk.ApiClient(settings)

        def call(api, name, *arguments, **options):
            method = getattr(
                getattr(herdsdk, f"{api.title().replace('_', '')}Api")(client), f"{api}_{name}"
            )
            return method(*arguments, **options)

        (key,) = call("namespace", "get_namespaces").namespace_keys
        assert key.namespace_code == call("namespace", "get_namespace", "roadlake").namespace_code
        kind = "business_object_definition"
        listed = call(kind, f"get_{kind}s")
        assert listed == call(kind, f"get_{kind}s1", key.namespace_code)
        assert [
            each.business_object_definition_name for each in getattr(listed, f"{kind}_keys")
        ] == [*("BASE_MAP", "GPS", "MATCHED_TRACES", "ROAD_SPEEDS")]
        assert call(kind, f"get_{kind}", *GPS[:2]).data_provider_name == "FLEET"
        kind = "business_object_format"
        listed = call(kind, f"get_{kind}s", *GPS[:2], latest_business_object_format_version=True)
        assert listed == call(kind, f"get_{kind}s_with_filters", *GPS[:3])
        (key,) = listed.business_object_format_keys
        assert set(key.to_dict().values()) == {"ROADLAKE", "GPS", "RAW", "PARQUET", 0}
        assert call(kind, f"get_{kind}", *GPS).partition_key == "day"
        kind = "business_object_data"
        listed = call(kind, f"get_all_{kind}_by_business_object_definition", *GPS[:2])
        assert listed == call(kind, f"get_all_{kind}_by_business_object_format", *GPS, 0)
        assert [
            (each.partition_value, each.business_object_data_version)
            for each in listed.business_object_data_keys
        ] == [(DAY, 1), (DAY, 0), (first_day, 0)]

        def available(end, names=NAMES):
            wanted = {"partitionValues": [f"${{{end}.partition.value}}"]}
            request = names | {"partitionValueFilters": [wanted]}
            found = call(kind, f"check_{kind}_availability", request)
            return [each.partition_value for each in found.available_statuses]

        assert (available("maximum"), available("minimum")) == ([DAY], [first_day])
        with pytest.raises(ApiException, match="no valid data"):
            available("maximum", NAMES | {"businessObjectFormatFileType": "AVRO"})


def test_a_question_with_no_answer_gets_herds_error_body_and_a_hint(project):
    path = (
        "/herd-app/rest/businessObjectData/namespaces/{}/businessObjectDefinitionNames/{}"
        "/businessObjectFormatUsages/{}/businessObjectFormatFileTypes/{}"
    )
    place = {"partitionValue": DAY, "subPartitionValues": TILE}
    with served(project) as service:
        for names, query, status, hint in [
            (("roadlake", "gsp", "raw", "parquet"), {}, 404, "did you mean 'GPS'"),
            (("roadlake", "gps", "prc", "parquet"), {}, 404, "is RAW"),
            (("roadlake", "gps", "raw", "csv"), {}, 404, "is PARQUET"),
            (GPS, {"partitionValue": "1999-01-01"}, 404, "roadlake manifest"),
            (GPS, {"subPartitionValues": ""}, 404, TILE),
            (GPS, {"businessObjectDataVersion": 7}, 404, "no such"),
            (GPS, {"businessObjectDataVersion": 10**30}, 400, "businessObjectDataVersion"),
            (GPS, {"partitionKey": "date"}, 400, "is day"),
        ]:
            reply = service.get(path.format(*names), params=place | query)
            assert reply.status_code == reply.json()["statusCode"] == status
            assert hint in reply.json()["message"]
        assert service.put("/herd-app/rest/storages").json()["statusDescription"] == "Not Found"


def test_a_refused_request_gets_herds_error_body_too(new_project, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", TOKEN)
    with served(new_project()) as service:
        for headers, status in (({}, 401), ({"Sec-Fetch-Site": "cross-site"}, 403)):
            reply = service.get("/herd-app/rest/storages/S3_MANAGED", headers=headers)
            assert reply.status_code == reply.json()["statusCode"] == status
            assert reply.json().keys() >= {"statusDescription", "message", "messageDetails"}


def test_the_printed_manifest_is_downloaded_with_the_token_and_with_no_other(
    project, new_project, tmp_path, monkeypatch
):
    names = {"namespace": "MY_FLEET", "storage_name": "LAKE", "definitions": {"gps": "FIXES"}}
    project = new_project(project.folder, herd=names)
    monkeypatch.setenv("ROADLAKE_TOKEN", TOKEN)
    assert roadlake(project.folder, "manifest").stdout.splitlines()[1].split()[:7] == [
        *("FIXES", DAY, TILE, "1", "VALID", "2", "48")
    ]
    manifest = json.loads(roadlake(project.folder, "manifest", "gps", DAY).stdout)

    with served(project) as service:
        server = "-Y", "127.0.0.1", "-Z", service.base_url.port
        wrong = downloader(tmp_path, manifest, *server, "-w", "wrong-secret", exits=1)
        right = downloader(tmp_path, manifest, *server, "-w", TOKEN)

    assert "refused the credentials" in wrong.stderr
    assert "secret" not in wrong.stderr + right.stderr
    target = tmp_path / right.stdout.strip()
    assert target.is_relative_to(tmp_path / "out/my-fleet/fleet/raw/parquet/fixes")
    assert len(table_in(json.loads((target / "manifest.json").read_bytes()), target)) == 48


def test_a_damaged_file_fails_and_leaves_nothing_that_blocks_the_next_try(project, tmp_path):
    path = next(project.folder.glob("lake/archive/**/*.parquet"))
    content = path.read_bytes()
    path.write_bytes(content[:50] + bytes([content[50] ^ 1]) + content[51:])
    with served(project) as service:
        server = "-H", "127.0.0.1", "-P", service.base_url.port

        failed = downloader(tmp_path, wanted(), *server, exits=1)
        assert path.name in failed.stderr
        assert "checksum differs" in failed.stderr
        assert not (tmp_path / "out").exists()

        path.write_bytes(content)
        fetch(service.base_url.port, wanted(), tmp_path / "out")
        with pytest.raises(InputError, match="is not empty"):
            fetch(service.base_url.port, wanted(), tmp_path / "out")


def test_a_file_in_s3_is_handed_out_by_a_short_lived_link(new_project, s3_bucket, town_graph):
    project = new_project(storage=s3_bucket.url)
    add_van(project, town_graph, 1)
    register(project)
    with served(project) as service:
        data = service.get(
            "/herd-app/rest/businessObjectData/namespaces/roadlake/businessObjectDefinitionNames"
            "/gps/businessObjectFormatUsages/raw/businessObjectFormatFileTypes/parquet",
            params={"partitionValue": DAY, "subPartitionValues": TILE},
        )
        name = data.json()["storageUnits"][0]["storageFiles"][0]["filePath"].rpartition("/")[2]
        address = f"/herd-app/rest/storageFiles/{data.json()['id']}/{name}"
        link = service.get(address).headers["location"]
        assert service.get(address, headers={"Authorization": "Bearer no"}).status_code == 401

    signed = parse_qs(urlsplit(link).query)
    assert (signed["X-Amz-Algorithm"], signed["X-Amz-Expires"]) == (["AWS4-HMAC-SHA256"], ["300"])
    assert "fake-secret-key" not in link
    assert s3_bucket.name not in data.text


def test_without_links_the_service_sends_a_file_of_s3_itself(
    new_project, s3_bucket, town_graph, tmp_path, monkeypatch
):
    monkeypatch.setattr("roadlake.web.herd._CHUNK_BYTES", 1000)
    project = new_project(storage=s3_bucket.url, herd={"links": False})
    add_van(project, town_graph, 1)
    register(project)
    with served(project) as service:
        # This proxy for S3 does not exist, so the client cannot reach the store.
        nowhere = f"http://127.0.0.1:{free_port()}"
        fetched = fetch(service.base_url.port, wanted(), tmp_path / "out", proxy=nowhere)

    assert len(table_in(*fetched)) == 24


def test_under_the_daemon_results_are_registered_once_in_ten_minutes(new_project, town, town_graph):
    project = new_project()
    project.maps.add(town)
    add_van(project, town_graph, 1)
    sensors = "gps_kafka", "due_windows", "new_versions"
    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        assert ("road_manifests", DAY) in materialized(daemon.settle(*sensors))
        add_van(project, town_graph, 2)
        again = daemon.settle(*sensors)

    assert len(again) == 2
    assert ("gps/manifests", f"{DAY}|{TILE}") in materialized(again)
    assert ("road_manifests", DAY) not in materialized(again)
    with served(project) as service:

        def latest(name):
            manifest, _ = fetch(service.base_url.port, wanted(name), project.folder / "out")
            return manifest["businessObjectDataVersion"]

        assert [latest("GPS"), latest("ROAD_SPEEDS")] == ["0", "0"]
        catch_up(project)
        assert [latest("GPS"), latest("ROAD_SPEEDS")] == ["1", "1"]


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_portos_speeds_lead_back_to_the_fixes_and_late_data_gives_the_next_version(
    new_project, storage, request, tmp_path
):
    taxis = needs.shared("data/traces/porto-taxi.csv.xz")
    place = request.getfixturevalue("s3_bucket").url if storage == "s3" else "lake"
    project = new_project(storage=place)
    project.maps.add(needs.shared("data/osm/porto-2022.osm.pbf"))
    import_file(project, taxis)
    catch_up(project)
    speeds_of_the_day, folders = wanted("ROAD_SPEEDS", partitionValue="2013-07-01"), count()

    with served(project) as service:

        def get(asked):
            manifest, folder = fetch(service.base_url.port, asked, tmp_path / str(next(folders)))
            return manifest, table_in(manifest, folder)

        def parents(manifest, name):
            keys = manifest["businessObjectDataParents"]
            return [get(wanted_by(k)) for k in keys if k["businessObjectDefinitionName"] == name]

        manifest, speeds = get(speeds_of_the_day)
        ((_, segments),) = parents(manifest, "BASE_MAP")
        ((matches, pieces),) = parents(manifest, "MATCHED_TRACES")
        cells = parents(matches, "GPS")

        columns = ["window_start", "segment", "way_id", "from_node", "distance_m", "geometry"]
        order = [(name, "ascending") for name in columns[:2]]
        expected = project.speeds.read().to_arrow().select(columns).sort_by(order)
        joined = speeds.join(segments, "segment").select(columns)
        assert joined.cast(expected.schema).sort_by(order) == expected  # Files have microseconds.
        assert len(pieces) == len(project.matches.read().to_arrow())
        assert sum(len(fixes) for _, fixes in cells) == 31_630
        assert wanted_by(cells[0][0]["businessObjectDataChildren"][0]) in map(
            wanted_by, manifest["businessObjectDataParents"]
        )

        fixes = cells[0][1].select(["vehicle_id", "lon", "lat", "timestamp"])
        late = fixes.sort_by([("vehicle_id", "ascending"), ("timestamp", "ascending")])[:50]
        import_fixes(project, late.set_column(0, "vehicle_id", pa.repeat("late", 50)))
        catch_up(project)
        newer, more = get(speeds_of_the_day)
        ((matches, _),) = parents(newer, "MATCHED_TRACES")

        assert [each["businessObjectDataVersion"] for each in (manifest, newer)] == ["0", "1"]
        assert len(more) == len(project.speeds.read().to_arrow())
        assert sum(more["distance_m"].to_pylist()) > sum(speeds["distance_m"].to_pylist())
        assert sum(len(fixes) for _, fixes in parents(matches, "GPS")) == 31_680
