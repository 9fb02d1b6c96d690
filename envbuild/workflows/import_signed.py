"""import --key: what was asked for must be signed, and of a history's other environments only the signed are taken."""

from collections.abc import Callable
from dataclasses import replace

from envbuild.errors import Refused
from envbuild.model.evidence import Evidence
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.releases.export_file import ChannelHistory
from envbuild.releases.signing.verifier import Find, Verifier, among
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.import_contents import Contents

_RUNS_AT_ONCE = 4


def signed_part(
    session: Session, contents: Contents, verifier: Verifier, name_here: Callable[[ChannelHistory], ImageName]
) -> Contents:
    find = among(contents.all_signatures)
    approved = {one for history in contents.histories for one in _approved(verifier, find, history, name_here(history))}

    with_images = []
    for manifest in contents.with_images:
        is_asked = manifest in contents.asked
        # A signed release names its manifest by hash, and that its image, so a long history takes one signature.
        if (manifest.id in approved and not is_asked) or _has_signed_image(verifier, find, contents, manifest):
            with_images.append(manifest)
        elif is_asked:
            raise _refusal("unsigned-image", f"The image of {manifest.label} is not signed by a trusted key")
        else:
            session.progress.warn(f"The image of {manifest.label} is left out: no trusted key has signed it.")

    def evidence_of(manifest: Manifest) -> list[Evidence]:
        return _signed_evidence(session, verifier, find, contents, manifest)

    batches = in_parallel(evidence_of, contents.manifests, _RUNS_AT_ONCE)
    return replace(contents, with_images=with_images, evidence=[record for batch in batches for record in batch])


def _refusal(code: str, what: str) -> Refused:
    hint = "Check the key. Where the file was made, `envbuild verify REF --key PUB` says what has to be signed."
    return Refused(code, f"{what}. Nothing was imported.", hint)


def _approved(verifier: Verifier, find: Find, history: ChannelHistory, channel: ImageName) -> set[str]:
    releases = history.releases
    signed = verifier.history(find, channel, History(str(channel), releases[-1], lambda n, _: releases[n - 1]))
    if not signed.has(releases[-1]):
        what = f"Release {len(releases)} of {history.name} is not signed for {channel} by a trusted key"
        raise _refusal("unsigned-release", what)
    return {release.manifest for release in releases if signed.has(release)}


def _has_signed_image(verifier: Verifier, find: Find, contents: Contents, manifest: Manifest) -> bool:
    digest = f"sha256:{contents.file.bundle.published.get(manifest.id)}"
    return verifier.first_valid(one for one in find("image", manifest.id) if one.is_about(digest)) is not None


def _signed_evidence(
    session: Session, verifier: Verifier, find: Find, contents: Contents, manifest: Manifest
) -> list[Evidence]:
    """A record with a failure is taken too: that counts though it is unsigned."""
    records = [record for record in contents.evidence if record.manifest == manifest.id]
    signed = verifier.evidence(find("evidence", manifest.id))
    taken = [record for record in records if record.id in signed or record.failures]
    if unsigned := len(records) - len(taken):
        what = f"{unsigned} of the evidence records of {manifest.label} are not signed by a trusted key"
        if manifest in contents.asked:
            raise _refusal("unsigned-evidence", what)
        session.progress.warn(f"{what}, and are left out.")
    return taken
