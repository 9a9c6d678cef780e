"""Who may use the HTTP service, and what it answers."""

import stat
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roadlake.errors import ServiceError, SettingsError
from roadlake.web.access import project_token
from roadlake.web.address import service_url
from roadlake.web.server import serving
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import ROADLAKE, gps_message
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

TOKEN = "a-long-random-text"
UPLOAD = "/ngsi-ld/v1/entities"


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ROADLAKE_TOKEN", raising=False)


def test_serve_listens_on_loopback_only_and_stops_at_ctrl_c(new_project, tmp_path):
    project, port = new_project(), free_port()
    with started([ROADLAKE, "serve", "--port", port], project.folder, tmp_path / "log") as serve:
        serve.wait_for_text(url := f"http://127.0.0.1:{port}")
        assert httpx.get(f"{url}/health", trust_env=False).json() == {"status": "ok"}
        sockets = serve.family()[0].net_connections()
        assert {s.laddr for s in sockets if s.status == "LISTEN"} == {("127.0.0.1", port)}
        assert service_url(project) == url
        with pytest.raises(ServiceError, match="in use"), serving(project, port):
            pass
        assert serve.press_ctrl_c() == 0
    assert "Traceback" not in serve.output


@pytest.mark.parametrize("token", ["", "  "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_another_address_needs_a_token(new_project, monkeypatch, host, token):
    monkeypatch.setenv("ROADLAKE_TOKEN", token)

    with pytest.raises(SettingsError, match="ROADLAKE_TOKEN"), serving(new_project(), 0, host):
        pass


def test_with_a_token_every_route_but_health_needs_it(new_project, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with served(new_project()) as client:
        paths = client.get("/openapi.json", headers=bearer).json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path]]
        routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/static/map.js")]
        open_routes = [r for r in routes if client.request(*r).status_code != 401]
        assert open_routes == [("get", "/health")]

        for given in (
            "Bearer",
            "Bearer wrong",
            TOKEN,
            "Basic ?",
            "Basic Og==",
            "Bearer é".encode(),
        ):
            assert client.get("/metrics", headers={"Authorization": given}).status_code == 401
        assert client.get("/metrics", headers=bearer | {"Host": "maps.example"}).is_success
        assert client.get("/metrics", auth=("anyone", TOKEN)).is_success
        assert client.post(UPLOAD, auth=("anyone", TOKEN), json={}).status_code == 401


def test_without_one_a_private_token_is_made_once(new_project):
    project = new_project()

    token = project_token(project)

    assert token == project_token(new_project(project.folder)) != project_token(new_project())
    assert len(token) > 30
    assert stat.S_IMODE((project.state_folder / "token").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/metrics", {"Authorization": "Bearer"}, 200),
        ("/metrics", {"Host": "localhost:1"}, 200),
        ("/metrics", {"Host": "[::1]:1"}, 200),
        ("/metrics", {"Host": "rebound.example"}, 403),
        ("/metrics", {"Host": "127.0.0.1.example"}, 403),
        ("/metrics", {"Host": "["}, 403),
        ("/metrics", {"Origin": "http://127.0.0.1:1"}, 403),
        ("/metrics", {"Origin": "null"}, 403),
        ("/metrics", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/metrics", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("/", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_other_sites_may_link_to_the_map_and_do_nothing_else(new_project, path, headers, status):
    with served(new_project()) as client:
        reply = client.get(path, headers=headers)

    assert reply.status_code == status
    assert "default-src 'self'" in reply.headers["Content-Security-Policy"]
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_a_large_body_is_refused_whether_or_not_its_length_is_declared(new_project):
    headers = {"Authorization": f"Bearer {project_token(project := new_project())}"}
    headers["Content-Type"] = "application/json"
    with served(project) as client:
        for body in (b" " * (2 << 20), iter([b" " * (1 << 20)] * 2)):
            assert client.post(UPLOAD, content=body, headers=headers).status_code == 413


def test_traffic_is_served_in_each_format_and_bad_requests_are_explained(new_project):
    project = new_project()
    time = (MONDAY + timedelta(minutes=5)).isoformat()
    with served(project) as client:
        refusal = client.get("/traffic")
        assert (refusal.status_code, "map add" in refusal.text) == (409, True)

        streets = Streets(project).drive(0, MONDAY, 20, vans=2).measure()
        reply = client.get("/traffic", params={"time": time})
        (road,) = (feature["properties"] for feature in reply.json()["features"])
        assert (road["source"], road["recent_traversals"]) == ("observed", 2)
        assert road["speed_kmh"] == pytest.approx(20, abs=0.1)
        assert reply.json()["map"] == reply.headers["Roadlake-Map"] == streets.map.id
        osrm = client.get("/traffic", params={"time": time, "format": "osrm"})
        assert osrm.text.startswith("1,2,20\n")
        assert len(client.get("/traffic?min_vehicles=0&format=csv").text.splitlines()) == 7

        for path in (
            *("/traffic?bbox=1,2,3", "/traffic?time=2025-06-01T08:00", "/traffic?format=xls"),
            *("/traffic?time=9999-12-31T23:59Z", "/map/speeds/99/0/0?time=0"),
            *(
                "/map/day?since=0&until=0",
                "/map/calendar?month=2025-13",
                "/map/nearest?lon=nan&lat=0&zoom=1",
            ),
            *("/map/coverage?layer=nope", "/map/changes/a/b/0/0/0", "/static/%2e%2e/app.py"),
        ):
            assert client.get(path).is_client_error, path
        assert client.get("/map/road?lon=0&lat=0&time=0&since=0&until=1").is_success


def test_metrics_show_the_archive_and_its_lag(new_project, broker):
    topic = broker.new_topic("gps")
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": topic}})
    Streets(project).drive(0, MONDAY, 36).measure()
    broker.produce(topic, [gps_message()] * 3)

    with served(project) as client:
        families = text_string_to_metric_families(client.get("/metrics").text)

    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert "roadlake_rejected_features" not in values
    assert (values["roadlake_archived_records"], values["roadlake_lag_records"]) == (11, 3)
    assert values["roadlake_newest_window_timestamp_seconds"] == MONDAY.timestamp() + 300


def test_health_fails_while_the_settings_are_broken_and_names_no_path(new_project):
    project = new_project()
    settings = project.folder / "roadlake.yaml"
    with served(project) as client:
        good = settings.read_text()
        settings.write_text("layers: [")
        broken = client.get("/health")
        settings.write_text(good)

        assert (broken.status_code, str(project.folder) in broken.text) == (503, False)
        assert client.get("/health").is_success
