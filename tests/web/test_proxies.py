"""A proxy before the service does not make the world a local user."""

import os
import re

import pytest

from roadlake.errors import SettingsError
from roadlake.web.access import project_token
from tests.support import needs
from tests.support.herd import downloader, fetch, register, wanted
from tests.support.nginx import behind_nginx
from tests.support.projects import drive, import_fixes, write_settings
from tests.support.service import served

TOKEN = "a-long-random-text"
# The default since nginx 1.29.7. Its requests look like those of a local user.
KEEP_ALIVE = 'proxy_http_version 1.1; proxy_set_header Connection "";'
PUBLIC = {"url": "https://maps.example.com"}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ROADLAKE_TOKEN", raising=False)


@pytest.fixture
def project(new_project, town_graph):
    import_fixes(project := new_project(), drive(town_graph, minutes=2, vehicles=1).fixes)
    register(project)
    return project


def routes_of(service):
    paths = service.get("/openapi.json").json()["paths"]
    return [(method, re.sub("{.*?}", "1", path)) for path in paths for method in paths[path]]


@pytest.mark.parametrize(
    "directives",
    [
        "",
        f"{KEEP_ALIVE} proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;",
        f"{KEEP_ALIVE} proxy_set_header X-Real-IP $remote_addr;",
        f'{KEEP_ALIVE} proxy_set_header Forwarded "for=$remote_addr";',
        f'{KEEP_ALIVE} proxy_set_header Via "1.1 proxy";',
    ],
    ids=["defaults", "x-forwarded-for", "x-real-ip", "forwarded", "via"],
)
def test_without_a_token_a_proxy_gets_only_the_health(new_project, directives):
    with served(new_project()) as service, behind_nginx(service.base_url, directives) as proxy:
        routes = [*routes_of(service), ("get", "/"), ("get", "/static/map.js")]
        answered = [route for route in routes if proxy.request(*route).status_code != 403]

        assert answered == [("get", "/health")]
        assert "ROADLAKE_TOKEN" in proxy.get("/traffic").text


def test_a_proxy_that_shows_no_sign_of_itself_gets_no_stored_data(project, tmp_path):
    if os.geteuid() != 0:
        needs.missing("root, to run nginx as another user")
    with served(project) as service, behind_nginx(service.base_url, KEEP_ALIVE) as proxy:
        answered = {p for m, p in routes_of(service) if proxy.request(m, p).status_code != 401}
        # A new route belongs here only if it gives nothing of a single vehicle.
        assert {path.split("/")[1] for path in answered} == {
            "health",
            "scorpio",
            "metrics",
            "traffic",
            "route",
            "map",
        }

        at = "-H", "127.0.0.1", "-P", proxy.base_url.port
        assert "project's token" in downloader(tmp_path, wanted(), *at, exits=1).stderr
        assert not list(tmp_path.glob("out/**/*.parquet"))
        downloader(tmp_path, wanted(), *at, "-w", project_token(project))
        assert list(tmp_path.glob("out/**/*.parquet"))
        assert fetch(service.base_url.port, wanted(), tmp_path / "own")[0]["manifestFiles"]


def test_with_a_token_the_proxy_serves_those_who_have_it(new_project, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", TOKEN)
    path = "/herd-app/rest/storages/S3_MANAGED"
    with served(new_project(http=PUBLIC)) as service, behind_nginx(service.base_url) as proxy:
        assert proxy.get(path).status_code == 401
        assert proxy.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).is_success


def test_a_public_address_needs_a_token_also_when_it_is_set_later(new_project):
    with pytest.raises(SettingsError, match=r"http\.url.*token"), served(new_project(http=PUBLIC)):
        pass

    project = new_project(http={"url": "http://localhost:8470"})
    with served(project) as service:
        assert service.get("/herd-app/rest/storages/S3_MANAGED").is_success
        write_settings(project.folder, http=PUBLIC)
        assert "needs a token" in service.get("/herd-app/rest/storages/S3_MANAGED").text
