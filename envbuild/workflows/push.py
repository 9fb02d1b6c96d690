"""push: sends an image and its records to a registry."""

from envbuild.model.trust import Keys
from envbuild.results import PushResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import resolve
from envbuild.workflows.releasing.pushing import open_repository, push_manifest
from envbuild.workflows.signing.requirements import require_signed_ref
from envbuild.workflows.signing.signer import Signer


def push(session: Session, ref: str, repository_name: str, keys: Keys) -> PushResult:
    repository = open_repository(session, repository_name)
    signer = Signer(session, keys) if keys.sign else None
    with session.using_store():
        manifest = resolve(session, ref)
        if signer:
            require_signed_ref(session, keys, signer.verifier, ref, manifest)
        pushed = push_manifest(session, manifest, repository, signer)
    return PushResult(manifest=manifest.id, ref=str(pushed.ref), pinned=str(pushed.pinned), signed=signer is not None)
