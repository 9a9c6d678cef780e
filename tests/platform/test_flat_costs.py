"""What repeats reads no history. The measure is SQLite's count of its own steps, not time."""

from contextlib import contextmanager
from itertools import count

import sqlalchemy as sa

from platform_defs.instance import open_instance
from roadlake.archive.schema import cells
from roadlake.base.clock import DAY_MS, to_ms
from roadlake.lake.catalog.schema import files
from roadlake.operations.status import status
from roadlake.project import Project
from roadlake.roads.schema import results, windows
from tests.support.dagster import Daemon, catch_up
from tests.support.projects import LAST_WEEK, drive, import_fixes

ROWS = 5000


@contextmanager
def counting_steps():
    steps = count()

    def watch(connection, _):
        (_, _, path), *_ = connection.execute("PRAGMA database_list")
        if path.endswith("catalog.sqlite"):
            connection.set_progress_handler(lambda: next(steps) < 0, 1)

    sa.event.listen(sa.Engine, "connect", watch)
    try:
        yield steps
    finally:
        sa.event.remove(sa.Engine, "connect", watch)


def steps_by_question(daemon):
    def report():
        with Project(daemon.project.folder) as project:
            status(project)

    found = {}
    for name in ["status", *(sensor.name for sensor in daemon.repository.sensor_defs)]:
        with counting_steps() as steps:
            report() if name == "status" else daemon.tick(name)
        found[name] = next(steps)
    return found


def add_finished_history(project):
    """Copies of a real window's rows, and of those of its cell and files."""
    with project.lake.catalog.write() as tx:
        first = to_ms(LAST_WEEK) - DAY_MS
        variations = [
            (windows, sa.true(), lambda n: {"start": first - n * 300_000}),
            (results, sa.true(), lambda n: {"start": first - n * 300_000}),
            (cells, sa.true(), lambda n: {"tile": f"8-{n}-0"}),
            (files, files.c.kind == "records", lambda n: {"id": f"records {n}"}),
            (files, files.c.kind == "speeds", lambda n: {"id": f"speeds {n}"}),
        ]
        for table, which, varied in variations:
            row = tx.execute(table.select().where(which)).first()._asdict()
            tx.execute(table.insert(), [row | varied(n) for n in range(ROWS)])


def test_status_and_the_sensors_read_no_finished_window_cell_or_file(
    new_project, town, town_graph, monkeypatch
):
    monkeypatch.setattr("roadlake.tables.publisher.PAUSE_MS", 0)
    project = new_project()
    project.maps.add(town)
    import_fixes(project, drive(town_graph, minutes=2).fixes)
    catch_up(project)
    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        before = steps_by_question(daemon)
        add_finished_history(project)
        after = steps_by_question(daemon)

    assert min(before.values()) > 0
    assert {name: more for name in before if (more := after[name] - before[name]) >= ROWS} == {}
