"""export and import."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Json, app, example, open_session
from envbuild.cli.output import Reply
from envbuild.cli.record_commands import record_reply
from envbuild.cli.signing_options import Key, keys_of
from envbuild.errors import BadInput


@app.command(
    epilog=example(
        "envbuild export train:prod -o train.envbuild",
        "envbuild export train:prod --without train:prod~2 -o update.envbuild",
        "envbuild export --inputs envbuild.yaml -o inputs.envbuild",
    )
)
def export(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    refs: Annotated[
        list[str] | None, Argument(metavar="[REF]...", help="For a channel, its history and its earlier images too.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="REF", help="Leave out what the site got with this. Repeatable.")
    ] = None,
    keep: Annotated[
        int | None, Option(min=0, metavar="N", help="Only a channel's last N rollback targets; default: all images.")
    ] = None,
    evidence_only: Annotated[bool, Option("--evidence-only", help="Results, and no image.")] = False,
    inputs: Annotated[Path | None, Option(metavar="MATRIX", help="Add what an offline rebuild needs.")] = None,
    form: Annotated[str, Option("--format", metavar="NAME", help="oci, or sif for Apptainer.")] = "oci",
    json: Json = False,
) -> Reply:
    """Write one checksummed OCI archive for a site with no network, or a SIF."""
    from envbuild.workflows import export as workflow

    refs, without = refs or [], without or []
    if form not in ("oci", "sif"):
        raise BadInput("usage", f"There is no format '{form}'.", "Use one of: oci, sif.")
    if form == "sif":
        if len(refs) != 1 or inputs or evidence_only or without or keep is not None:
            hint = "Give one REF, and none of --inputs, --evidence-only, --without and --keep."
            raise BadInput("usage", "A SIF holds one image and nothing else.", hint)
        return _export_sif(refs[0], output)
    if not refs and not inputs:
        raise BadInput("usage", "There is nothing to export.", "Give a REF, --inputs MATRIX, or both.")
    bundle = workflow.export(
        open_session(), refs, output, evidence_only=evidence_only, inputs=inputs, without=without, keep=keep
    )
    ids, size = [manifest["id"] for manifest in bundle.manifests], output.stat().st_size
    signatures = sum(map(len, bundle.signatures.values()))
    data = {
        "file": str(output),
        "size": size,
        "manifests": ids,
        "images": [{"manifest": one, "digest": f"sha256:{sha256}"} for one, sha256 in bundle.published.items()],
        "channels": [history.name for history in bundle.channels],
        "signatures": signatures,
        "without": bundle.without,
    }
    contents = f"{len(ids)} manifests, {len(bundle.copies)} images, {len(bundle.evidence)} evidence records"
    return Reply(data, [f"Wrote {output} ({views.size(size)}): {contents}, {signatures} signatures."])


def _export_sif(ref: str, output: Path) -> Reply:
    from envbuild.workflows.exporting.sif import export_sif

    manifest, size = export_sif(open_session(), ref, output), output.stat().st_size
    data = {"file": str(output), "size": size, "manifests": [manifest.id]}
    return Reply(data, [f"Wrote {output} ({views.size(size)}): {manifest.label}."])


@app.command(
    "import",
    epilog=example("envbuild import train.envbuild", "envbuild import train.envbuild --to site.example.com/ml/train"),
)
def import_file(
    file: Annotated[Path, Argument(metavar="FILE", help="An export.")],
    to: Annotated[str | None, Option(metavar="REPOSITORY", help="Into this registry, with no engine.")] = None,
    no_history: Annotated[bool, Option("--no-history", help="Leave the channels here as they are.")] = False,
    key: Key = None,
    json: Json = False,
) -> Reply:
    """Merge an export into this host's records and engine, or into a registry."""
    from envbuild.releases.channels import open_channel
    from envbuild.workflows import import_
    from envbuild.workflows.reading import records

    session = open_session()
    imported = import_.import_bundle(session, file, to, keys_of(verify=key), with_history=not no_history)
    bundle, channels = imported.bundle, list(map(str, imported.channels))
    remote = [open_channel(session, name) for name in channels] if to else []
    first = [record_reply(record) for record in records.describe(session, imported.manifests[:1], remote)]
    lines = [f"Imported {manifest.label}." for manifest in imported.asked]
    held = f"{len(bundle.copies)} images, {len(bundle.inputs)} locked files and {len(bundle.evidence)} evidence records"
    lines.append(f"It held {held}.")
    lines += [f"{one.ref} is {one.pinned.digest}." for one in imported.pushed if one.manifest in imported.asked]
    if not imported.error:
        lines += [f"{channel} has its history here." for channel in channels]
    data = dict(first[0].data if first else {}) | {
        "manifests": [one.id for one in imported.manifests],
        "channel": next(iter(channels), None),
        "histories": channels,
        "pushed": [
            {"manifest": one.manifest.id, "ref": str(one.ref), "pinned": str(one.pinned)} for one in imported.pushed
        ],
    }
    return Reply(data, ["\n".join(lines)], imported.error)
