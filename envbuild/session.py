"""What one command has at hand. Nothing is opened until it is needed."""

import getpass
import socket
import time
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path

from envbuild import files, locks, resources
from envbuild.engine.client import Engine
from envbuild.home.ledger import Ledger
from envbuild.home.store import Store
from envbuild.model.document import digest_of
from envbuild.model.names import ImageName
from envbuild.places.engine_images import EngineImages
from envbuild.places.repository import Repository
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.docker import DockerRunner
from envbuild.runners.kinds import RunnerContext, open_runner
from envbuild.runners.options import Site
from envbuild.runners.runner import EngineRunner, Runner
from envbuild.tasks import Locks, Once


class Session:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.home = resources.home()
        self.store = Store(self.home / "store")
        self.logs = self.home / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{files.unique()[:6]}"
        self.once = Once()
        self.locks = Locks()
        # By manifest id: the repository that this command was pointed to for it.
        self.named_origins: dict[str, str] = {}

    @property
    def ledger(self) -> Ledger:
        return self.once.do("ledger", lambda: Ledger(self.home / "state.db", self.store.is_in_use))

    @property
    def images(self) -> StorePlace:
        return StorePlace(self.ledger.db, self.store)

    @property
    def engine(self) -> Engine:
        return self.engine_named(None)

    def engine_named(self, name: str | None) -> Engine:
        return self.once.do(("engine", name), lambda: Engine(name, self.progress))

    @property
    def runner(self) -> EngineRunner:
        """The default engine, on which images are built and channels are kept."""
        return self._engine_runner(None)

    def _engine_runner(self, name: str | None) -> EngineRunner:
        return self.once.do(("runner", name), lambda: DockerRunner(EngineImages(self.engine_named(name), self.images)))

    def runner_named(self, address: str | None, site: Site | None = None) -> Runner:
        """For the value of --engine."""
        site = site or Site()
        engine_runner = partial(self._engine_runner, address)
        context = RunnerContext(address, site, self.home, self.images, self.progress, engine_runner)
        return self.once.do(("runner", address, repr(site)), lambda: open_runner(context))

    def repository(self, name: ImageName) -> Repository:
        return self.once.do(("repository", name.repository), lambda: Repository(name, self.progress))

    @cached_property
    def user(self) -> str:
        try:
            name = getpass.getuser()
        except (KeyError, OSError):
            name = "unknown"
        return f"{name}@{socket.gethostname()}"

    @property
    def temporary_prefix(self) -> str:
        """Several homes may share an engine, and each cleans up only its own."""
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
        return locks.held(path, waiting_for, self.progress, shared=shared, seconds=seconds)

    def using_store(self) -> AbstractContextManager[None]:
        """Keeps `gc` away from files and images that are not on record yet."""
        # The records come before the first file, so that files with no records are a sign of loss.
        self.ledger  # noqa: B018
        return self.lock("store", "gc to finish", shared=True)
