"""verify: is the image what the manifest says, and can it be restored?"""

from envbuild.errors import Refused
from envbuild.model.trust import Keys
from envbuild.results import Finding, VerifyResult
from envbuild.session import Session
from envbuild.workflows.reading.findings import channel_findings, image_findings
from envbuild.workflows.reading.refs import channel_of, counts_back, in_registry, look_up
from envbuild.workflows.signing.findings import signature_findings


def verify(session: Session, ref: str, keys: Keys) -> VerifyResult:
    """Reports what is wrong, and repairs nothing."""
    with session.using_store():
        manifest = look_up(session, ref)
        # The channel itself is checked only if the REF is its live release.
        channel = None if counts_back(ref) else channel_of(session, ref)
        findings = list(image_findings(session, manifest, in_registry(ref, manifest)))
        if keys:
            findings += signature_findings(session, ref, manifest, keys)
        if channel:
            findings = [*channel_findings(channel, manifest), *findings]
    return VerifyResult(manifest=manifest.id, findings=findings, error=_error(findings))


def _error(findings: list[Finding]) -> Refused | None:
    failed = [finding for finding in findings if finding.status == "failed"]
    if not failed:
        return None
    message = "; ".join(finding.message for finding in failed)
    return Refused("verify-failed", f"{message}.", failed[0].remedy)
