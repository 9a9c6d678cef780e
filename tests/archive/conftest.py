import pytest


@pytest.fixture
def streaming(new_project, tmp_path):
    """Opens the test's one project, whose layer `gps` reads this topic. Call it again to edit."""

    def make(broker, topic, layer=None, **settings):
        layers = {"gps": {"topic": topic} | (layer or {})}
        settings = {"kafka": broker.settings, "layers": layers} | settings
        return new_project(tmp_path / "project", **settings)

    return make


@pytest.fixture
def topic(broker):
    return broker.new_topic()
