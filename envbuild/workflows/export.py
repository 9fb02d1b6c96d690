"""export: one file for a site with no network, or a SIF for Apptainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import BadInput
from envbuild.results import Contents, ExportedImage, ExportResult
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.exporting.archive import export_archive
from envbuild.workflows.exporting.selection import select
from envbuild.workflows.exporting.sif import export_sif


@dataclass(frozen=True)
class ExportOptions:
    format: str
    without: Sequence[str]
    keep: int | None
    evidence_only: bool
    inputs: Path | None


def export(session: Session, refs: Sequence[str], path: Path, options: ExportOptions) -> ExportResult:
    if options.format == "oci":
        return _as_archive(session, refs, path, options)
    if options.format == "sif":
        return _as_sif(session, refs, path, options)
    raise BadInput("usage", f"There is no format '{options.format}'.", "Use one of: oci, sif.")


def _as_archive(session: Session, refs: Sequence[str], path: Path, options: ExportOptions) -> ExportResult:
    if not refs and not options.inputs:
        raise BadInput("usage", "There is nothing to export.", "Give a REF, --inputs MATRIX, or both.")
    with session.using_store():
        selection = select(session, refs, options.without, evidence_only=options.evidence_only, keep=options.keep)
        bundle = export_archive(session, selection, options.inputs, path)
    return ExportResult(
        file=str(path),
        size=path.stat().st_size,
        manifests=[manifest["id"] for manifest in bundle.manifests],
        images=[ExportedImage(manifest_id, f"sha256:{sha256}") for manifest_id, sha256 in bundle.published.items()],
        channels=[history.name for history in bundle.channels],
        signatures=sum(len(hashes) for hashes in bundle.signatures.values()),
        without=bundle.without,
        contents=Contents(images=len(bundle.copies), locked_files=len(bundle.inputs), evidence=len(bundle.evidence)),
    )


def _as_sif(session: Session, refs: Sequence[str], path: Path, options: ExportOptions) -> ExportResult:
    asks_for_more = options.inputs or options.evidence_only or options.without or options.keep is not None
    if len(refs) != 1 or asks_for_more:
        hint = "Give one REF, and none of --inputs, --evidence-only, --without and --keep."
        raise BadInput("usage", "A SIF holds one image and nothing else.", hint)
    manifest = export_sif(session, refs[0], path)
    return ExportResult(
        file=str(path),
        size=path.stat().st_size,
        manifests=[manifest.id],
        images=[],
        channels=[],
        signatures=0,
        without=[],
        contents=Contents(images=1, locked_files=0, evidence=0),
        labels=as_results.labels(manifest),
    )
