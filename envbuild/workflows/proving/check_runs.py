"""What `test`, `accept` and `render` share when they run an environment on a runner."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from envbuild.checks.runner import CheckRun
from envbuild.errors import Refused, Unavailable
from envbuild.model.document import digest_of
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest
from envbuild.releases import copies
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.stacks import run_options


@dataclass(frozen=True)
class TestOptions:
    __test__ = False

    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    full: bool = False
    names: Sequence[str] = ()
    timeout: float | None = None
    allow_host_tests: bool = False
    # Engines that run `collectives` together.
    nodes: Sequence[str] = ()
    master_address: str | None = None
    site: Site = field(default_factory=Site)
    each_node: bool = False
    # How many of a cluster's nodes run `collectives` together.
    node_count: int = 0


def open_check_run(session: Session, runner: Runner, manifest: Manifest, options: TestOptions) -> CheckRun:
    image = copies.ensure_image(session, manifest, runner)
    device_access = runner.device_access(image, run_options.of_manifest(manifest), options.device_request)
    if device_access.notice:
        session.progress.warn(device_access.notice)
    logs = session.logs / manifest.cell / f"{manifest.id[:6]}-{digest_of(runner.endpoint)[:6]}"
    return CheckRun(runner, manifest, image, device_access, logs, options.allow_host_tests)


@contextmanager
def holding_cards(session: Session, runners: Sequence[Runner], manifest: Manifest) -> Iterator[None]:
    """One card runs one check at a time, whichever command or thread of this home asks."""
    with ExitStack() as stack:
        for endpoint, runner in sorted({runner.endpoint: runner for runner in runners}.items()):
            if manifest.run.reader:
                stack.enter_context(session.lock(f"cards {endpoint}", f"the cards of {runner.name}"))
            session.once.do(("orphans", endpoint), runner.remove_orphans)
        yield


def keep_evidence(session: Session, runner: Runner, manifest: Manifest, records: Sequence[Evidence]) -> None:
    """A cluster's nodes have no home of their own, so their evidence also goes to the image's registry."""
    session.ledger.add_evidence(records)
    repository = copies.origin(session, manifest) if isinstance(runner, Cluster) else None
    if not repository:
        return
    try:
        with session.progress.task(f"sending the evidence to {repository.name}"):
            copies.push_records(session, manifest, repository.for_writing(), records)
    except (Refused, Unavailable) as error:
        remedy = f"Run `envbuild push {manifest.id[:12]} {repository.name}`."
        session.progress.warn(f"Only this machine has these results. {error.message} {remedy}")
