"""test, for several environments: those that are named, and all that a repository has approved."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.session import Session
from envbuild.workflows.proving import hosts as testing
from envbuild.workflows.proving.check_runs import TestOptions
from envbuild.workflows.proving.hosts import HostOutcome
from envbuild.workflows.reading import listing
from envbuild.workflows.reading.refs import resolve

# These are about the command line, and would be the same for each environment.
_WRONG_FOR_ALL = ("usage", "unknown-engine")
_DEFAULT = "the default engine"


@dataclass(frozen=True)
class Subject:
    manifest: Manifest
    # Each REF that names it. It is tested once.
    refs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Tested:
    subject: Subject
    hosts: list[HostOutcome]


def choose(session: Session, refs: Sequence[str], live: str | None) -> tuple[list[Subject], EnvbuildError | None]:
    """A mistyped REF stops the command before any test. The error says that some of what is live is not known."""
    named = [(ref, resolve(session, ref)) for ref in dict.fromkeys(refs)]
    error = None
    if live is not None:
        approved = listing.list_repository(session, live, listing.Filters(live=True))
        if not approved.records:
            raise approved.error or _nothing_live(live)
        by_ref = {ref: record.manifest for record in approved.records for ref in record.channels}
        named += [(ref, by_ref[ref]) for ref in sorted(by_ref) if ref not in refs]
        error = approved.error

    subjects: dict[str, Subject] = {}
    for ref, manifest in named:
        subjects.setdefault(manifest.id, Subject(manifest)).refs.append(ref)
    return list(subjects.values()), error


def _nothing_live(repository: str) -> BadInput:
    hint = f"Name the REFs to test. `envbuild list {repository}` shows them."
    return BadInput("unknown-ref", f"{repository} has no channel, so nothing there is live.", hint)


def test_each(
    session: Session, subjects: Sequence[Subject], options: TestOptions, engines: Sequence[str]
) -> list[Tested]:
    """One after the other, since they need the same cards. What stops one environment does not stop the next."""
    tested = []
    for number, subject in enumerate(subjects, 1):
        session.progress.say(f"{number} of {len(subjects)}: {subject.manifest.label}")
        try:
            hosts = testing.test_fleet(session, subject.manifest, options, engines)
        except (BadInput, Refused, Unavailable) as error:
            if error.code in _WRONG_FOR_ALL:
                raise
            hosts = [HostOutcome(address, None, error) for address in engines or options.nodes[:1] or [_DEFAULT]]
        tested.append(Tested(subject, hosts))
    return tested
