"""Applies `import --key` to an export.

What the exporting user asked for must be signed, or nothing is imported. Of the other environments in a history, an
unsigned image or unsigned evidence is only left out.
"""

from collections.abc import Callable
from dataclasses import replace

from envbuild.errors import Refused
from envbuild.model import trust
from envbuild.model.evidence import Evidence
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.releases.export_file import ChannelHistory
from envbuild.releases.signing.verifier import Verifier, among
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.importing.contents import Contents

_COSIGN_RUNS_AT_ONCE = 4


def keep_only_signed(
    session: Session, contents: Contents, verifier: Verifier, name_here: Callable[[ChannelHistory], ImageName]
) -> Contents:
    """`name_here` gives the name that an exported channel will have after the import."""
    signed = _SignedContents(session, contents, verifier)
    released_ids = set()
    for history in contents.histories:
        released_ids |= signed.released_manifest_ids(history, name_here(history))
    with_images = signed.manifests_with_signed_images(released_ids)

    evidence = []
    for records in in_parallel(signed.evidence_to_import, contents.manifests, _COSIGN_RUNS_AT_ONCE):
        evidence += records
    return replace(contents, with_images=with_images, evidence=evidence)


class _SignedContents:
    """Checks an export against the signatures that it contains."""

    def __init__(self, session: Session, contents: Contents, verifier: Verifier) -> None:
        self._session = session
        self._contents = contents
        self._verifier = verifier
        self._find = among(contents.all_signatures)

    def released_manifest_ids(self, exported: ChannelHistory, channel: ImageName) -> set[str]:
        """The environments that a signed release has made live. It is an error if the live release is not signed."""
        releases = exported.releases
        live = releases[-1]
        history = History(str(channel), live, load=lambda number, _id: releases[number - 1])
        signed_history = self._verifier.history(self._find, channel, history)
        if not signed_history.has(live):
            problem = f"Release {live.number} of {exported.name} is not signed for {channel} by a trusted key"
            raise _refusal("unsigned-release", problem)
        return {release.manifest for release in releases if signed_history.has(release)}

    def manifests_with_signed_images(self, released_ids: set[str]) -> list[Manifest]:
        accepted = []
        for manifest in self._contents.with_images:
            is_asked = manifest in self._contents.asked
            # A signed release names its manifest by hash, and the manifest names its image by hash. So one signature
            # is enough for the older images of a long history.
            is_covered_by_release = manifest.id in released_ids and not is_asked
            if is_covered_by_release or self._has_signed_image(manifest):
                accepted.append(manifest)
            elif is_asked:
                raise _refusal("unsigned-image", f"The image of {manifest.label} is not signed by a trusted key")
            else:
                self._session.progress.warn(f"The image of {manifest.label} is left out: no trusted key has signed it.")
        return accepted

    def _has_signed_image(self, manifest: Manifest) -> bool:
        digest = f"sha256:{self._contents.file.bundle.published.get(manifest.id)}"
        candidates = [signature for signature in self._find("image", manifest.id) if signature.is_about(digest)]
        return self._verifier.first_valid(candidates) is not None

    def evidence_to_import(self, manifest: Manifest) -> list[Evidence]:
        records = self._contents.evidence_of(manifest)
        signed_ids = self._verifier.evidence(self._find("evidence", manifest.id))
        rejected = [record for record in records if record.id not in signed_ids and _needs_signature(record)]
        if not rejected:
            return records

        hosts = ", ".join(sorted({record.host.name for record in rejected}))
        problem = f"Evidence of {manifest.label} from {hosts} is not signed by a trusted key"
        if manifest in self._contents.asked:
            hint = "Run `envbuild push REF REPOSITORY --sign KEY` in the home that ran those tests, and export again."
            raise Refused("unsigned-evidence", f"{problem}. Nothing was imported.", hint)
        self._session.progress.warn(f"{problem}, and is left out.")
        return [record for record in records if record not in rejected]


def _needs_signature(record: Evidence) -> bool:
    """A record with only failures needs none, because an unsigned failure counts too.

    A record that has a pass, or that clears a failure, needs one: a later command with no key would believe it.
    """
    return bool(record.supersedes) or trust.has_passes(record)


def _refusal(code: str, problem: str) -> Refused:
    hint = "Check the key. Where the file was made, `envbuild verify REF --key PUB` says what has to be signed."
    return Refused(code, f"{problem}. Nothing was imported.", hint)
