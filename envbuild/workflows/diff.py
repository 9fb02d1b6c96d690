"""diff: what differs between two environments."""

from envbuild.results import DiffResult
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.reading.difference import difference
from envbuild.workflows.reading.refs import look_up_with_evidence


def diff(session: Session, old_ref: str, new_ref: str) -> DiffResult:
    old = look_up_with_evidence(session, old_ref)
    new = look_up_with_evidence(session, new_ref)
    changes = as_results.changes(difference(session, old, new))
    return DiffResult(old=old.id, new=new.id, changes=changes, labels=as_results.labels(old, new))
