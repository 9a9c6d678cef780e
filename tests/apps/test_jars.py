import hashlib
import json

import pytest

from roadlake.apps.jars import Jars
from roadlake.archive.verify import verify
from roadlake.errors import InputError, ServiceError
from tests.support.ngsi import served_with_token, small_jar, web_site
from tests.support.projects import roadlake

TOO_LARGE = small_jar("x" * 2**20)


def test_jars_are_uploaded_listed_and_fetched_over_http_and_by_command(new_project):
    project, newer = new_project(), small_jar("x" * 2**21)
    (project.folder / "rate.jar").write_bytes(small_jar())
    assert roadlake(project.folder, "jar", "add", "rate.jar").stdout == "catalog:rate.jar\n"

    with served_with_token(project) as client:
        assert client.get("/jars/rate.jar").content == (project.folder / "rate.jar").read_bytes()
        uploaded = client.put("/jars/rate.jar", content=newer).json()
        assert client.get("/jars").json() == [uploaded]
        assert client.get("/jars/other.jar").status_code == 404

    assert uploaded["sha256"] == hashlib.sha256(newer).hexdigest()
    assert json.loads(roadlake(project.folder, "jar", "list", "--json").stdout) == [uploaded]
    roadlake(project.folder, "jar", "get", "rate.jar", "-o", "copy.jar")
    assert (project.folder / "copy.jar").read_bytes() == newer
    verdict = verify(project.lake)
    assert (verdict.files, verdict.problems) == (1, [])


def test_what_is_no_jar_too_large_or_badly_named_is_not_stored(new_project):
    with served_with_token(new_project(apps={"max_jar_mb": 1})) as client:
        for name, content, status in [
            ("a.jar", b"<html>", 400),
            ("a.jar", small_jar()[:-9], 400),
            ("..jar", small_jar(), 400),
            ("a.jar", TOO_LARGE, 413),
            ("a.jar", iter([TOO_LARGE]), 413),
        ]:
            assert client.put(f"/jars/{name}", content=content).status_code == status
        assert client.get("/jars").json() == []


def test_downloads_keep_to_the_allowed_hosts_and_the_size_limit_across_redirects(new_project):
    with web_site() as allowed, web_site() as other:
        project, jar = (
            new_project(apps={"allowed_hosts": [allowed.place], "max_jar_mb": 1}),
            small_jar(),
        )
        allowed.replies = {
            "/a.jar": (200, {}, jar),
            "/near": (302, {"Location": "/a.jar"}, b""),
            "/away": (302, {"Location": other.url}, b""),
            "/file": (302, {"Location": "file:///a.jar"}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
            "/large": (200, {}, TOO_LARGE),
        }

        def fetch(uri):
            return Jars(project.lake, project.settings.apps).fetch(uri, "http://ours.invalid")

        assert fetch(f"{allowed.url}/near") == jar
        for uri, message in [
            (other.url, "apps.allowed_hosts"),
            (f"{allowed.url}/away", "apps.allowed_hosts"),
            (f"{allowed.url}/file", "http://"),
            (f"{allowed.url}/loop", "redirects more than"),
            (f"{allowed.url}/large", "apps.max_jar_mb"),
            (f"{allowed.url}/page", "not a whole JAR"),
            ("catalog:../a.jar", "name"),
        ]:
            with pytest.raises((InputError, ServiceError), match=message):
                fetch(uri)
        assert other.requests == []
