"""Docker or Podman, with its builder and its runner."""

from collections.abc import Callable
from dataclasses import dataclass, field

from envbuild.buildkit.build import Builder
from envbuild.engine.client import Engine
from envbuild.runners.runner import EngineRunner
from envbuild.tasks import Once


@dataclass(frozen=True)
class OpenEngine:
    engine: Engine
    builder: Builder
    make_runner: Callable[[], EngineRunner]
    _once: Once = field(default_factory=Once)

    def runner(self) -> EngineRunner:
        """It is made on first use. It needs the home, and `doctor` must check an engine even if the home is damaged."""
        return self._once.do("runner", self.make_runner)

    def close(self) -> None:
        self.engine.close()
