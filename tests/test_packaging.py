"""roadlake as people install it: outside the checkout, beside an `assets.py` of their own."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from datetime import UTC, datetime
from zipfile import ZipFile

import httpx
import pytest

from tests.support import needs
from tests.support.processes import free_port
from tests.support.programs import graphql, started
from tests.support.projects import drive, import_fixes

CLEAN = {"PYTHONPATH": ""}
UV = [sys.executable, "-m", "uv", "--quiet"]


def call(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    git, folder = needs.program("git"), tmp_path_factory.mktemp("source") / "roadlake"
    left_out = shutil.ignore_patterns(".*", "__pycache__", "roadlake-demo", "tests", "benchmarks")
    shutil.copytree(needs.REPOSITORY, folder, symlinks=True, ignore=left_out)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        call(git, *step, cwd=folder, capture_output=True)
    return folder


def install(what, folder):
    """With only the dependencies that a user gets. uv makes that take seconds, not minutes."""
    call(*UV, "venv", "--python", sys.executable, folder)
    pinned = ["--constraint", needs.REPOSITORY / "constraints.txt"]
    call(*UV, "pip", "install", "--python", folder, "--compile-bytecode", *pinned, what)
    return folder / "bin" / "roadlake"


def lend_compiled_code(folder):
    """Compiling the matcher takes over a minute. The demo's test does that from a wheel."""
    for path in (needs.REPOSITORY / "roadlake").rglob("*.nb[ci]"):
        (copy := folder / path.relative_to(needs.REPOSITORY)).parent.mkdir(exist_ok=True)
        shutil.copy(path, copy)


def installed_files(environment):
    (record,) = environment.glob("lib/*/site-packages/roadlake-*.dist-info/RECORD")
    return {
        line for line in record.read_text().splitlines() if not line.startswith(("..", "roadlake-"))
    }


def docker_context(clone, folder):
    """What `COPY . /src` gets. Docker keeps links as they are."""
    folder.mkdir()
    lines = (needs.REPOSITORY / ".dockerignore").read_text().splitlines()
    kept = [clone / line[1:] for line in lines if line.startswith("!")]
    call("cp", "-RP", *(path for path in kept if path.exists()), folder)
    return folder


def test_an_sdist_and_the_docker_context_give_the_same_wheel_as_a_checkout(clone, tmp_path):
    def wheel(name, *source):
        call(*UV, "build", "-o", tmp_path / name, *source)
        with ZipFile(next((tmp_path / name).glob("*.whl"))) as built:
            return {file.filename: file.CRC for file in built.infolist()}

    files = wheel("direct", "--wheel", clone)

    assert {"platform_defs/assets/roads.py", "platform_defs/dagster.yaml"} <= set(files)
    packages = {name.split("/")[0] for name in files if ".dist-info" not in name}
    assert packages == {"roadlake", "roadlake_cli", "platform_defs"}
    assert wheel("through-sdist", clone) == files
    assert wheel("image", "--wheel", docker_context(clone, tmp_path / "src")) == files


@pytest.mark.parametrize(("how", "own"), [([], "assets/__init__.py"), (["-e"], "assets.py")])
def test_the_readmes_example_works_beside_the_manuals_own_assets(
    clone, new_project, town, town_graph, tmp_path, how, own
):
    call(*UV, "venv", "--python", sys.executable, venv := tmp_path / "venv")
    call(*UV, "pip", "install", "--python", venv, "--no-deps", *how, clone)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    lend_compiled_code(clone if how else packages)
    project = new_project(dagster={"assets": "assets:my_assets"})
    project.maps.add(town)
    start = datetime(2025, 6, 3, 7, tzinfo=UTC)
    import_fixes(project, drive(town_graph, minutes=5, start=start).fixes)
    (project.folder / own).parent.mkdir(exist_ok=True)
    (project.folder / own).write_text(python_of("docs/python.md", "def my_assets"))
    program = python_of("README.md", "dg.materialize") + textwrap.dedent("""
        import assets, importlib.util
        assert assets.my_assets and dg.AssetKey("slow_roads") in defs.resolve_all_asset_keys()
        assert not any(map(importlib.util.find_spec, ["sensors", "resources", "benchmarks"]))
    """)

    options = {"cwd": project.folder, "env": os.environ | CLEAN, "stdout": subprocess.PIPE}
    assert "speed_kmh" in call(venv / "bin" / "python", "-c", program, **options).stdout


def python_of(page, word):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (needs.REPOSITORY / page).read_text())
    return next(block for block in blocks if word in block)


def test_the_demo_and_the_services_work_from_a_wheel_and_from_git(clone, tmp_path):
    call(*UV, "build", "--wheel", "-o", tmp_path, clone)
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
