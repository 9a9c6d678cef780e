"""The manual's links, commands, settings and examples are true."""

import re
import shutil

import pandas as pd
import pytest
import typer
import yaml

import roadlake as api
from roadlake.settings.project import load_settings
from roadlake_cli.main import app
from tests.support import needs
from tests.support.docs import ON_PATH, PAGES, Block, blocks, command_for, run
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import import_file, refresh, roadlake


def anchors(path):
    text = re.sub(r"(?ms)^```.*?^```", "", path.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    path = needs.REPOSITORY / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page_and_the_commands_page_every_command():
    readme = (needs.REPOSITORY / "README.md").read_text()
    listed = (needs.REPOSITORY / "docs/commands.md").read_text()

    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in listed] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_option_that_a_page_names_exists(page):
    text = (needs.REPOSITORY / page).read_text()
    for line in re.findall(
        r"(?m)(?:^|^\$ |`)roadlake ([a-z][^`\n#&]*)",
        "\n".join(
            [
                *re.findall(r"`roadlake [^`\n]*`", text),
                *(b.text for b in blocks(page, "sh", "console", "")),
            ]
        ),
    ):
        command, words = typer.main.get_command(app), line.replace("\\", "").split()
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0).split("|")[0]]
        options = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))) <= options, line


@pytest.mark.parametrize("page", PAGES)
def test_every_example_of_settings_is_valid(page, tmp_path, monkeypatch):
    for block in blocks(page, "yaml"):
        for name in re.findall(r"\$\{(\w+)\}", block.text):
            monkeypatch.setenv(name, "https://example.com" if "WEBHOOK" in name else "secret")
        settings = yaml.safe_load(block.text)
        if {"codec", "index"} & set(settings):
            settings = {"layers": {"gps": settings}}
        elif "security.protocol" in settings:
            settings = {"kafka": {"bootstrap.servers": "broker"} | settings}
        (tmp_path / "roadlake.yaml").write_text(yaml.safe_dump({"layers": {"gps": {}}} | settings))

        assert load_settings(tmp_path).layers


@pytest.fixture(scope="module")
def after_readme(tmp_path_factory, town):
    folder = tmp_path_factory.mktemp("reader")
    shutil.copy(town, folder / "city.osm.pbf")
    (first_steps,) = (block for block in blocks("README.md", "sh") if not block.needs)
    run(first_steps, folder)
    return folder / "fleet"


@pytest.fixture
def fleet(after_readme, tmp_path):
    return shutil.copytree(after_readme, tmp_path / "fleet", symlinks=True)


def test_the_readme_leads_to_speeds_and_its_python_materializes(fleet):
    assert len(pd.read_csv(fleet / "speeds.csv")) > 1000
    roadlake(fleet, "simulate", "--start", "2025-06-03T12:00Z", "--vehicles", 2, "-o", "noon.csv")
    roadlake(fleet, "import", "gps", "noon.csv")

    _, example = blocks("README.md", "python")

    assert "speed_kmh" in run(example, fleet)
    assert "2025-06-03T12:30" in roadlake(fleet, "speeds").stdout


@pytest.mark.parametrize(
    "page", ["storage", "erasure", "queries", "import", "simulator", "traffic", "tables", "trips"]
)
def test_a_pages_examples_run_in_the_readmes_project(page, fleet):
    examples = [block for block in blocks(f"docs/{page}.md", "sh", "python") if not block.needs]

    assert examples
    for block in examples:
        run(block, fleet)


def test_the_walk_leads_from_an_empty_folder_to_a_live_topic(tmp_path, broker):
    broker.new_topic("gps")
    first, *once, up, drive = blocks("docs/start.md", "sh", "yaml")
    run(first, tmp_path)
    folder = tmp_path / "fleet"
    for block in once:
        if block.language == "sh":
            run(block, folder)
        else:
            with (folder / "roadlake.yaml").open("a") as settings:
                settings.write(block.text.replace("localhost:9092", broker.address))
                settings.write(f"http: {{port: {free_port()}}}\n")  # Other tests serve too.

    assert len(pd.read_csv(folder / "speeds.csv")) > 100
    with (
        started(command_for(up), folder, tmp_path / "up.log", ON_PATH) as running,
        started(command_for(drive), folder, tmp_path / "drive.log", ON_PATH),
    ):
        running.wait_for_text("Dagster UI")
        running.wait_for(lambda: archived(folder) > 10 * 30 * 12, "live records")


def archived(folder):
    with api.open(folder) as project:
        return len(project.query("gps").to_arrow())


def test_the_documented_backup_restores_the_same_records_and_speeds(fleet):
    for block in blocks("docs/storage.md", "sh"):
        run(block, fleet)

    for command in (["query", "gps"], ["speeds"]):
        original, restored = (roadlake(f, *command).stdout for f in (fleet, fleet / "trial"))
        assert sorted(restored.splitlines()) == sorted(original.splitlines())


def test_the_documented_asset_runs_after_ours(fleet):
    (settings,), (reading, asset) = (blocks("docs/python.md", kind) for kind in ("yaml", "python"))
    run(reading, fleet)
    (fleet / "assets.py").write_text(asset.text)
    with (fleet / "roadlake.yaml").open("a") as file:
        file.write(settings.text)
    roadlake(fleet, "simulate", "--start", "2025-06-04T07:00Z", "--vehicles", 20, "-o", "next.csv")
    roadlake(fleet, "import", "gps", "next.csv")

    roadlake(fleet, "run")

    assert 0 <= pd.read_csv(fleet / "slow-2025-06-04.csv")["speed_kmh"].max() < 10


def test_the_guide_to_a_map_change_shows_real_output(new_project):
    old, new = (needs.shared(f"data/osm/liechtenstein-{year}.osm.pbf") for year in (2014, 2021))
    project = new_project()
    shutil.copy(new, project.folder)
    project.maps.add(old)
    drive = ["--start", "2025-06-03T06:00Z", "--duration", "3 h", "-o", "fixes.csv"]
    roadlake(project.folder, "simulate", "--map", new, *drive)
    import_file(project, project.folder / "fixes.csv")
    refresh(project)

    (walk,) = blocks("docs/map-change.md", "console")
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n|\n)*)", walk.text):
        printed = run(Block("sh", command, ""), project.folder)
        assert printed == shown or not shown
