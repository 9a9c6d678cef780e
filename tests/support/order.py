"""Which tests `--quick` runs, and how all are shared among xdist's workers."""

import os

import pytest

from tests.support import needs

_SERVERS = {"apache", "broker", "postgres_server", "s3_endpoint"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip what needs a server or a program")


def pytest_configure(config):
    needs.is_quick = config.getoption("quick")
    if needs.is_quick:
        from dagster import DagsterInstance  # Slow to import.

        DagsterInstance.from_config = lambda *_, **__: needs.full_run("a Dagster instance")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Tests with servers often wait, so one worker more than cores keeps those busy."""
    return len(os.sched_getaffinity(0)) + (not config.getoption("quick"))


def uses_apache(item):
    chosen = item.callspec.params.get("each_broker") if hasattr(item, "callspec") else None
    return "apache" in item.fixturenames or chosen == "apache"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker does all that needs Apache Kafka, and files that need no server fill the end."""
    with_servers = {item.path for item in items if _SERVERS & {*item.fixturenames}}
    with_servers.add(needs.REPOSITORY / "tests/test_packaging.py")  # Too long to be the last.
    items.sort(key=lambda item: (not uses_apache(item), item.path not in with_servers))
    for item in items:
        group = "apache" if uses_apache(item) else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
