"""Prepares an environment to run on a runner, and records its evidence afterwards."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from envbuild.checks.runner import CheckRun
from envbuild.errors import Refused, Unavailable
from envbuild.model.document import digest_of
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest
from envbuild.releases import copies
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, Cluster, Runner
from envbuild.session import Session
from envbuild.stacks import run_options


@dataclass(frozen=True)
class TestOptions:
    # The name begins with Test, so pytest has to be told that this is not a test.
    __test__ = False

    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    full: bool = False
    # The checks that were named with --check.
    names: Sequence[str] = ()
    timeout: float | None = None
    allow_host_tests: bool = False
    # The engines that were named with --node. They run `collectives` together.
    nodes: Sequence[str] = ()
    master_address: str | None = None
    site: Site = field(default_factory=Site)
    each_node: bool = False
    # How many of a cluster's nodes run `collectives` together.
    node_count: int = 0


def require_python(manifest: Manifest) -> None:
    if not manifest.inventory.interpreter:
        raise Refused("no-python", f"{manifest.label} has no Python to run checks.", "Capture it again with --python.")


def open_check_run(session: Session, runner: Runner, manifest: Manifest, options: TestOptions) -> CheckRun:
    """Makes the image available on the runner, and works out how its containers get their cards."""
    image = copies.ensure_image(session, manifest, runner)
    device_access = runner.device_access(image, run_options.of_manifest(manifest), options.device_request)
    if device_access.notice:
        session.progress.warn(device_access.notice)
    logs = session.logs / manifest.cell / f"{manifest.id[:6]}-{digest_of(runner.endpoint)[:6]}"
    return CheckRun(runner, manifest, image, device_access, logs, options.allow_host_tests)


def with_access(check_run: CheckRun, access: Access) -> CheckRun:
    return replace(check_run, device_access=replace(check_run.device_access, access=access))


def with_mounts(check_run: CheckRun, mounts: Sequence[str]) -> CheckRun:
    access = check_run.device_access.access
    return with_access(check_run, replace(access, mounts=[*access.mounts, *mounts]))


@contextmanager
def lock_cards(session: Session, runners: Sequence[Runner], manifest: Manifest) -> Iterator[None]:
    """Keeps the other commands and threads of this home off these runners' cards, until the block ends."""
    by_endpoint = {runner.endpoint: runner for runner in runners}
    with ExitStack() as stack:
        # Every command takes the locks in the same order, so that two commands cannot deadlock.
        for endpoint in sorted(by_endpoint):
            runner = by_endpoint[endpoint]
            if manifest.run.reader:
                stack.enter_context(session.lock(f"cards {endpoint}", f"the cards of {runner.name}"))
            # A container of a killed command may still be using a card.
            session.once.do(("orphans", endpoint), runner.remove_orphans)
        yield


def record_evidence(session: Session, runner: Runner, manifest: Manifest, records: Sequence[Evidence]) -> None:
    """Adds the evidence to the home. A cluster has no home of its own, so its evidence also goes to the registry."""
    session.ledger.add_evidence(records)
    if not isinstance(runner, Cluster):
        return
    repository = copies.origin(session, manifest)
    if not repository:
        return
    try:
        with session.progress.task(f"sending the evidence to {repository.name}"):
            copies.push_records(session, manifest, repository.for_writing(), records)
    except (Refused, Unavailable) as error:
        remedy = f"Run `envbuild push {manifest.id[:12]} {repository.name}`."
        session.progress.warn(f"Only this machine has these results. {error.message} {remedy}")
