"""Chooses the environments that `test` was asked for, and tests one after the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.session import Session
from envbuild.workflows.proving.check_runs import TestOptions
from envbuild.workflows.proving.hosts import HostOutcome, addresses_to_test, test_on_engines
from envbuild.workflows.reading import listing
from envbuild.workflows.reading.refs import resolve

# These errors are about the command line, so every environment would have the same one.
_COMMAND_LINE_ERRORS = ("usage", "unknown-engine")


@dataclass(frozen=True)
class Environment:
    manifest: Manifest
    # Several REFs may name one environment. It is tested only once.
    refs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Chosen:
    environments: list[Environment]
    # This is set if --live could not read some of the repository's records, so environments may be missing.
    listing_error: EnvbuildError | None


@dataclass(frozen=True)
class TestedEnvironment:
    manifest: Manifest
    refs: list[str]
    hosts: list[HostOutcome]


def choose(session: Session, refs: Sequence[str], live: str | None) -> Chosen:
    """Resolves the REFs and --live. This comes before any test, so a mistyped REF stops the command at once."""
    by_ref = {ref: resolve(session, ref) for ref in dict.fromkeys(refs)}
    if live is None:
        return Chosen(_group_by_manifest(by_ref), listing_error=None)

    listed = listing.list_repository(session, live, listing.Filters(live=True))
    if not listed.records:
        raise listed.error or _nothing_is_live(live)
    live_by_ref = {ref: record.manifest for record in listed.records for ref in record.channels}
    for ref in sorted(live_by_ref):
        by_ref.setdefault(ref, live_by_ref[ref])
    return Chosen(_group_by_manifest(by_ref), listed.error)


def _group_by_manifest(by_ref: dict[str, Manifest]) -> list[Environment]:
    by_id: dict[str, Environment] = {}
    for ref, manifest in by_ref.items():
        environment = by_id.setdefault(manifest.id, Environment(manifest))
        environment.refs.append(ref)
    return list(by_id.values())


def _nothing_is_live(repository: str) -> BadInput:
    hint = f"Name the REFs to test. `envbuild list {repository}` shows them."
    return BadInput("unknown-ref", f"{repository} has no channel, so nothing there is live.", hint)


def test_each(
    session: Session, environments: Sequence[Environment], options: TestOptions, engines: Sequence[str]
) -> list[TestedEnvironment]:
    """The environments need the same cards, so they are not tested in parallel."""
    tested = []
    for number, environment in enumerate(environments, 1):
        manifest = environment.manifest
        session.progress.say(f"{number} of {len(environments)}: {manifest.label}")
        tested.append(TestedEnvironment(manifest, environment.refs, _test_one(session, manifest, options, engines)))
    return tested


def _test_one(session: Session, manifest: Manifest, options: TestOptions, engines: Sequence[str]) -> list[HostOutcome]:
    """An error becomes the outcome on every engine, so that it does not stop the next environment."""
    try:
        return test_on_engines(session, manifest, options, engines)
    except (BadInput, Refused, Unavailable) as error:
        if error.code in _COMMAND_LINE_ERRORS:
            raise
        names = [
            "the default engine" if address is None else address for address in addresses_to_test(engines, options)
        ]
        return [HostOutcome(name, evidence=None, error=error) for name in names]
