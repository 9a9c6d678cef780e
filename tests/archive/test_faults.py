import subprocess
import sys

from tests.support.archive import assert_holds, numbered, numbers_in

# Lands in batches of argv[2], and dies by SIGKILL around the first commit that brings files.
WRITER = """
import contextlib, os, sys
from roadlake.archive import committing
from roadlake.project import Project
from tests.support.archive import archive

folder, rows, moment = sys.argv[1:]
project, apply, applied = Project(folder), committing.apply, []
write = project.lake.catalog.write

def applying(tx, lake, batch, fixes):
    applied.extend(batch.adds)
    if applied and moment == "after upload":
        os.kill(os.getpid(), 9)
    apply(tx, lake, batch, fixes)

@contextlib.contextmanager
def writing():
    with write() as tx:
        yield tx
    if applied and moment == "after commit":
        os.kill(os.getpid(), 9)

committing.apply, project.lake.catalog.write = applying, writing
archive(project, batch_rows=int(rows))
"""


def test_kills_and_two_writers_neither_lose_nor_repeat(streaming, broker, topic, each_catalog):
    broker.produce(topic, numbered(range(600)))
    project = streaming(broker, topic, **each_catalog)

    def writer(rows, moment):
        return subprocess.Popen([sys.executable, "-c", WRITER, project.folder, str(rows), moment])

    assert writer(100, "after upload").wait() == -9
    assert list(project.storage.list("archive"))
    assert numbers_in(project) == []
    assert writer(70, "after commit").wait() == -9
    assert len(numbers_in(project)) == 70
    assert [each.wait() for each in [writer(33, "never"), writer(50, "never")]] == [0, 0]

    assert_holds(project, range(600))
