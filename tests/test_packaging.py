"""roadlake as people install it: outside the checkout, beside an `assets.py` of their own."""

import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support import needs
from tests.support.processes import free_port
from tests.support.programs import graphql, started

CLEAN = {"PYTHONPATH": ""}


def call(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    git, folder = needs.program("git"), tmp_path_factory.mktemp("source") / "roadlake"
    left_out = shutil.ignore_patterns(".*", "__pycache__", "roadlake-demo", "tests", "benchmarks")
    shutil.copytree(needs.REPOSITORY, folder, ignore=left_out)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        call(git, *step, cwd=folder, capture_output=True)
    return folder


def install(what, folder):
    """With only the dependencies that a user gets. uv makes that take seconds, not minutes."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    call(*uv, "venv", "--python", sys.executable, folder)
    pinned = ["--constraint", needs.REPOSITORY / "constraints.txt"]
    call(*uv, "pip", "install", "--python", folder, "--compile-bytecode", *pinned, what)
    return folder / "bin" / "roadlake"


def installed_files(environment):
    (record,) = environment.glob("lib/*/site-packages/roadlake-*.dist-info/RECORD")
    return {
        line for line in record.read_text().splitlines() if not line.startswith(("..", "roadlake-"))
    }


def test_the_demo_and_the_services_work_from_a_wheel_and_from_git(clone, tmp_path):
    call(sys.executable, "-m", "uv", "--quiet", "build", "--wheel", "-o", tmp_path, clone)
    from_wheel = install(next(tmp_path.glob("*.whl")), tmp_path / "from-wheel")
    from_git = install(f"git+{clone.as_uri()}", tmp_path / "from-git")
    # The same bytes, so each command needs trying with only one of them.
    assert installed_files(tmp_path / "from-wheel") == installed_files(tmp_path / "from-git")
    (project := tmp_path / "home" / "roadlake-demo").mkdir(parents=True)
    users_own = "raise SystemExit('this is not the package that roadlake means')"
    (project.parent / "assets.py").write_text(users_own)

    with started([from_wheel, "demo", "--once"], project.parent, tmp_path / "log", CLEAN) as demo:
        assert demo.process.wait(600) == 0, demo.output
        assert "busiest streets" in demo.output

    (project / "assets.py").write_text(users_own)
    port, http_port = free_port(), free_port()
    with (project / "roadlake.yaml").open("a") as settings:
        settings.write(f"http: {{port: {http_port}}}\n")
    with started([from_git, "up", "--port", port], project, tmp_path / "log", CLEAN) as up:
        up.wait_for_text("Dagster UI")
        assets = graphql(port, "{ assetNodes { assetKey { path } } }")["assetNodes"]
        assert {"assetKey": {"path": ["road_speeds"]}} in assets
        assert "maplibre" in httpx.get(f"http://127.0.0.1:{http_port}/", trust_env=False).text
        assert up.press_ctrl_c() == 0
