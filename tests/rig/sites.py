"""One place to run for each kind of runner, for the suite that all of them pass.

A site has an `address` for --engine, the variables (`env`) that reaching it takes, `plug_in` and `unplug` for the
stand-in card, `leftovers()` to list its jobs and containers, and `running()` to count those that have started.
"""


class DockerSite:
    """On the engine that the other tests use, which has torch unpacked already."""

    env = {}

    def __init__(self, engine):
        self._engine, self.address = engine, engine.url
        self.plug_in, self.unplug, self.leftovers = engine.plug_in, engine.unplug, engine.containers

    def running(self):
        return len(self._engine.docker("ps", "-q").split())
