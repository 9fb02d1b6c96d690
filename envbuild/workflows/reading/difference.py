"""Compares two environments, with the drivers on which each has passed or failed."""

from envbuild.errors import BadInput, Unavailable
from envbuild.model import gate
from envbuild.model.difference import Change, Drivers, compare
from envbuild.model.manifest import Manifest
from envbuild.model.trust import counted
from envbuild.session import Session
from envbuild.workflows.signing.guard import Guard


def difference(session: Session, old: Manifest, new: Manifest) -> list[Change]:
    return compare(old, new, tested_drivers(session, old, Guard()), tested_drivers(session, new, Guard()))


def tested_drivers(session: Session, manifest: Manifest, guard: Guard) -> Drivers:
    try:
        evidence = counted(session.ledger.evidence(manifest.id), guard.signed_evidence(manifest))
    except (BadInput, Unavailable) as error:
        session.progress.warn(error.message)
        return Drivers([], [])
    return Drivers(gate.proven_drivers(manifest, evidence), gate.failed_drivers(manifest, evidence))
