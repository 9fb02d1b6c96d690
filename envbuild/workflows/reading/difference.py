"""Compares two environments, with the drivers on which each has passed or failed."""

from envbuild.errors import BadInput, Unavailable
from envbuild.model import gate
from envbuild.model.difference import Change, Drivers, compare
from envbuild.model.manifest import Manifest
from envbuild.model.trust import trusted_evidence
from envbuild.session import Session
from envbuild.workflows.signing.guard import Guard


def difference(session: Session, old: Manifest, new: Manifest) -> list[Change]:
    no_keys = Guard()
    return compare(old, new, tested_drivers(session, old, no_keys), tested_drivers(session, new, no_keys))


def tested_drivers(session: Session, manifest: Manifest, guard: Guard) -> Drivers:
    """Evidence that cannot be read is only a warning, because it must not stop a rollback."""
    try:
        evidence = trusted_evidence(session.ledger.evidence(manifest.id), guard.signed_evidence(manifest))
    except (BadInput, Unavailable) as error:
        session.progress.warn(error.message)
        return Drivers([], [])
    return Drivers(gate.proven_drivers(manifest, evidence), gate.failed_drivers(manifest, evidence))
