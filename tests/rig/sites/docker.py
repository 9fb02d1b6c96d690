import pytest


class DockerSite:
    """On the engine that the other tests use, which has torch unpacked already."""

    env = {}

    def __init__(self, engine):
        self._engine, self.address = engine, engine.url
        self.plug_in, self.unplug, self.leftovers = engine.plug_in, engine.unplug, engine.containers

    def running(self):
        return len(self._engine.docker("ps", "-q").split())


@pytest.fixture
def docker_site(engine):
    return DockerSite(engine)
