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
from envbuild.workflows.importing.contents import Contents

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
    records = [record for record in contents.evidence if record.manifest == manifest.id]
    signed = verifier.evidence(find("evidence", manifest.id))
    unsigned = [record for record in records if record.id not in signed and _vouches_for_anything(record)]
    if unsigned:
        hosts = ", ".join(sorted({record.host.name for record in unsigned}))
        what = f"Evidence of {manifest.label} from {hosts} is not signed by a trusted key"
        if manifest in contents.asked:
            hint = "Run `envbuild push REF REPOSITORY --sign KEY` in the home that ran those tests, and export again."
            raise Refused("unsigned-evidence", f"{what}. Nothing was imported.", hint)
        session.progress.warn(f"{what}, and is left out.")
    return [record for record in records if record not in unsigned]


def _vouches_for_anything(record: Evidence) -> bool:
    """A failure counts though it is unsigned. But a later command with no key would count a pass beside it too."""
    return bool(record.supersedes) or any(result.status == "passed" for result in record.checks)
