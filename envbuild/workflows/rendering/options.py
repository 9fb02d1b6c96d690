"""The options of `render`."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.buildkit.build import BuildOptions
from envbuild.model.trust import Keys
from envbuild.workflows.proving.check_runs import TestOptions
from envbuild.workflows.rendering.locker import LockOptions


@dataclass(frozen=True)
class RenderOptions:
    lock: LockOptions
    build: BuildOptions
    test: TestOptions
    out: Path
    no_build: bool
    no_test: bool
    push: str | None
    # The runner for the checks. If it is None, they run on the engine that builds.
    engine: str | None
    keys: Keys
    junit: Path | None
