"""What export, import, doctor, verify, gc and schema print."""

import json

from envbuild.display.text import Table, Text, counted, size
from envbuild.results import DoctorResult, ExportResult, GcResult, ImportResult, SchemaResult, VerifyResult


def export(result: ExportResult) -> Text:
    counts = (
        f"{counted(len(result.manifests), 'manifest')}, {counted(result.contents.images, 'image')}, "
        f"{counted(result.contents.evidence, 'evidence record')}, {counted(result.signatures, 'signature')}"
    )
    return [f"Wrote {result.file} ({size(result.size)}): {counts}."]


def export_sif(result: ExportResult) -> Text:
    return [f"Wrote {result.file} ({size(result.size)}): {result.labels[result.manifests[0]]}."]


def import_(result: ImportResult) -> Text:
    contents = result.contents
    lines = [f"Imported {result.labels[manifest]}." for manifest in result.asked]
    lines.append(
        f"The file held {counted(contents.images, 'image')}, {counted(contents.locked_files, 'locked file')} "
        f"and {counted(contents.evidence, 'evidence record')}."
    )
    lines += [
        f"Pushed {image.ref}, with the digest {image.pinned.partition('@')[2]}."
        for image in result.pushed
        if image.manifest in result.asked
    ]
    if result.ok:
        for channel in result.histories:
            lines.append(f"Imported the channel {channel}. `envbuild history {channel}` lists its releases.")
    return ["\n".join(lines)]


def findings(result: DoctorResult | VerifyResult) -> Text:
    rows = [(finding.name, finding.status, finding.message) for finding in result.findings]
    remedies = [f"{finding.name}: {finding.remedy}" for finding in result.findings if finding.remedy]
    return [Table(("what", "status", "detail"), rows), "\n".join(remedies)]


def gc(result: GcResult) -> Text:
    verb = "Would remove" if result.dry_run else "Removed"
    tags = counted(len(result.images), "image tag")
    closing = f"{verb} {tags} and {counted(result.files, 'stored file')} ({size(result.bytes)})."
    return ["\n".join(result.images), closing]


def schema(result: SchemaResult) -> Text:
    return [json.dumps(result.schema, indent=2)]
