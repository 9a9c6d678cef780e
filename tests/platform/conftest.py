import pytest

from platform_defs.instance import open_instance
from tests.support.dagster import Daemon


@pytest.fixture
def streamed(new_project, broker, town):
    """A project with a map, whose layer `gps` reads the topic `gps` without waiting."""
    broker.new_topic("gps")
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": "gps", "flush": "0 s"}})
    project.maps.add(town)
    return project


@pytest.fixture
def daemon(streamed):
    with open_instance(streamed) as instance:
        yield Daemon(streamed, instance)
