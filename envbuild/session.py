"""The home, engines, runners and registries of one command. Nothing is opened until it is needed."""

import os
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

import platformdirs

from envbuild import files, locks
from envbuild.buildkit.build import Builder
from envbuild.engine.client import Engine
from envbuild.engine.default import has_docker
from envbuild.home.ledger import Ledger
from envbuild.home.store import Store
from envbuild.model.document import digest_of
from envbuild.model.names import ImageName
from envbuild.person import acting_person
from envbuild.places.repository import Repository
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.engines import default_address, open_engine, stands_in_for_docker
from envbuild.runners.kinds import RunnerContext, open_runner
from envbuild.runners.open_engine import OpenEngine
from envbuild.runners.options import Site
from envbuild.runners.runner import EngineRunner, Runner
from envbuild.tasks import Locks, Once


class _Closable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=_Closable)


def _default_home() -> Path:
    if chosen := os.environ.get("ENVBUILD_HOME"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_data_path("envbuild")


class Session:
    def __init__(self, progress: Progress, home: Path | None = None, engine: str | None = None) -> None:
        """`home` and `engine` take the place of ENVBUILD_HOME and ENVBUILD_ENGINE."""
        self.progress = progress
        self.home = home or _default_home()
        self._chosen_engine = engine
        self._to_close = ExitStack()
        self.store = Store(self.home / "store")
        self.logs = self.home / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{files.unique()[:6]}"
        self.once = Once()
        self.locks = Locks()
        # By manifest id, the repository that a REF of this command has named.
        self.named_origins: dict[str, str] = {}

    def close(self) -> None:
        """Close the database and every connection. The process may go on to other commands."""
        self._to_close.close()

    def open_once(self, key: Hashable, open_resource: Callable[[], Resource]) -> Resource:
        """Opens a resource when its key is first asked for. The session closes it."""
        return self.once.do(key, lambda: self._to_close.enter_context(closing(open_resource())))

    @property
    def ledger(self) -> Ledger:
        return self.open_once("ledger", lambda: Ledger(self.home / "state.db", self.store.is_in_use))

    @property
    def images(self) -> StorePlace:
        return StorePlace(self.ledger.db, self.store)

    @cached_property
    def _default_address(self) -> str | None:
        return self._chosen_engine or default_address(os.environ)

    def build_where_checks_run(self, address: str | None) -> None:
        """If the checks run on Podman and there is no Docker, build on Podman too."""
        if not self._chosen_engine and stands_in_for_docker(address, os.environ):
            self._default_address = address

    def _engine_at(self, address: str | None = None) -> OpenEngine:
        address = address or self._default_address
        return self.open_once(("engine", address), lambda: open_engine(address, lambda: self.images, self.progress))

    @property
    def engine(self) -> Engine:
        """The default engine, which builds images and holds local channels."""
        return self._engine_at().engine

    @property
    def has_engine(self) -> bool:
        """A cluster's login host may have no engine. An engine that is only stopped still counts."""
        return bool(self._default_address) or has_docker(os.environ)

    def engine_named(self, name: str | None) -> Engine:
        return self._engine_at(name).engine

    @property
    def runner(self) -> EngineRunner:
        return self._engine_at().runner()

    @property
    def builder(self) -> Builder:
        return self._engine_at().builder

    def runner_named(self, address: str | None, site: Site | None = None) -> Runner:
        """The runner at an address as --engine takes it. With no address, the default engine's runner."""
        address = address or self._default_address
        site = site or Site()
        context = RunnerContext(
            address, site, self.home, self.images, self.progress, lambda: self._engine_at(address).runner()
        )
        return self.once.do(("runner", address, repr(site)), lambda: self._open_runner(context))

    def _open_runner(self, context: RunnerContext) -> Runner:
        runner = open_runner(context)
        # Only a runner with a connection of its own has anything to close.
        if close := getattr(runner, "close", None):
            self._to_close.callback(close)
        return runner

    def repository(self, name: ImageName) -> Repository:
        return self.open_once(("repository", name.repository), lambda: Repository(name, self.progress))

    @cached_property
    def user(self) -> str:
        return acting_person()

    @property
    def temporary_prefix(self) -> str:
        """The start of this home's temporary tags. Several homes may share an engine, and each removes only its own."""
        return f"envbuild-tmp:{digest_of(str(self.home))[:8]}-"

    @property
    def foundation_prefix(self) -> str:
        return self.temporary_prefix.replace("envbuild-tmp", "envbuild-foundation")

    def temporary_tag(self) -> str:
        return self.temporary_prefix + files.unique()

    def lock(
        self, name: str, waiting_for: str, *, shared: bool = False, seconds: float = locks.HOURS_OF_WORK
    ) -> AbstractContextManager[None]:
        path: Path = self.home / "locks" / digest_of(name)[:24]
        return locks.hold(path, waiting_for, self.progress, shared=shared, seconds=seconds)

    def using_store(self) -> AbstractContextManager[None]:
        """Keeps `gc` away from files and images that are not on record yet."""
        # The database is created before the first file. A store with no database then means that records were lost.
        self.ledger  # noqa: B018
        return self.lock("store", "gc to finish", shared=True)
