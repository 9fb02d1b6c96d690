"""capture, show and diff."""

import json as json_module
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Json, Ref, Runtime, app, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.cli.runner_options import Cards, PodTemplate, Resource, Selector, site_of
from envbuild.display.difference import difference_text
from envbuild.errors import BadInput

if TYPE_CHECKING:
    from envbuild.workflows.reading.records import Record

_FORMATS = ("cyclonedx", "requirements", "kubernetes", "sbatch")


def record_reply(record: "Record") -> Reply:
    manifest, inventory, base = record.manifest, record.manifest.inventory, record.manifest.annotations.base
    data = record.as_json()
    facts = {
        "id": manifest.id,
        "image": manifest.image,
        "created": views.moment(manifest.annotations.created),
        "base": base and base.image,
        "system": f"{inventory.os or 'unknown'}, {manifest.platform}, {len(inventory.system)} packages",
        "python": inventory.python,
        "sdk": inventory.sdk,
        "deps ignored": ", ".join(data["deps_ignored"]),
        "removed": ", ".join(manifest.pins.removed),
        "editable": ", ".join(f"{name} in {folder}" for name, folder in manifest.pins.editable.items()),
        "built": "; ".join(f"{name} ({origin})" for name, origin in manifest.built_from.items()),
        "channels": ", ".join(record.channels),
        "standing": record.standing,
        "drivers": record.by_driver,
    }
    evidence = [
        (
            views.moment(one.time),
            one.host.name,
            one.host.driver,
            one.host.model,
            " ".join(f"{r.name}:{r.status}" for r in one.checks),
        )
        for one in record.evidence
    ]
    releases = [
        (channel, one.number, views.moment(one.time), one.action, one.user, one.approver, one.reason)
        for channel, one in record.releases.items()
    ]
    text: list[str | Table] = [
        "\n".join(f"{name + ':':<14}{value}" for name, value in facts.items() if value),
        Table(("channel", "release", "time (UTC)", "action", "who", "approver", "reason"), releases),
        Table(("package", "version"), sorted(inventory.packages.items())),
        Table(("tested (UTC)", "host", "driver", "card", "results"), evidence),
        "\n".join(map(str, record.verdict.blocking)),
    ]
    return Reply(data, text)


@app.command(epilog=example("envbuild capture train:handmade --stack musa"))
def capture(
    image: Annotated[str, Argument(metavar="IMAGE", help="An image on the engine, or in a registry.")],
    stack: Annotated[str | None, Option(metavar="NAME", help="Default: guessed from the image's packages.")] = None,
    python: Annotated[str | None, Option(metavar="PATH", help="Default: the one that has the framework.")] = None,
    json: Json = False,
) -> Reply:
    """Record an image made elsewhere as a manifest."""
    from envbuild.workflows import capture as workflow
    from envbuild.workflows.reading.records import describe

    session = open_session()
    return record_reply(describe(session, [workflow.capture(session, image, stack, python)])[0])


@app.command(epilog=example("envbuild show train:prod", "envbuild show train:prod~1 --format cyclonedx"))
def show(
    ref: Ref,
    form: Annotated[str | None, Option("--format", metavar="NAME", help=f"{', '.join(_FORMATS)}.")] = None,
    runtime: Runtime = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    json: Json = False,
) -> Reply:
    """Show a manifest and its evidence, or write it in another format."""
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows.formats import sbom
    from envbuild.workflows.reading import records

    if form and form not in _FORMATS:
        raise BadInput("usage", f"There is no format '{form}'.", f"Use one of: {', '.join(_FORMATS)}.")
    device_request, site = DeviceRequest(runtime), site_of(resource, cards, selector, pod_template, None)
    if (runtime or site.flags) and form not in ("kubernetes", "sbatch"):
        flag = site.flags[0] if site.flags else "--runtime"
        raise BadInput("usage", f"{flag} does not apply here.", "It goes with --format kubernetes or sbatch.")
    session = open_session()
    record = records.show(session, ref)
    match form:
        case "cyclonedx":
            text = sbom.as_cyclonedx(record.manifest)
        case "requirements":
            text = sbom.as_requirements(record.manifest)
        case "kubernetes":
            from envbuild.workflows.formats.pod_spec import pod_spec

            text = pod_spec(session, record.manifest, device_request, site)
        case "sbatch":
            from envbuild.workflows.formats.sbatch_script import job_script

            text = job_script(session, record.manifest, device_request, site)
        case _:
            return record_reply(record)
    return Reply(record.as_json() | {form: json_module.loads(text) if form == "cyclonedx" else text}, [text.rstrip()])


@app.command(epilog=example("envbuild diff train:prod~1 train:prod"))
def diff(
    old: Annotated[str, Argument(metavar="REF", help="The earlier environment.")],
    new: Annotated[str, Argument(metavar="REF", help="The later one.")],
    json: Json = False,
) -> Reply:
    """Show what differs between two environments."""
    from envbuild.workflows.reading.refs import with_evidence
    from envbuild.workflows.releasing.moves import difference

    session = open_session()
    before, after = with_evidence(session, old), with_evidence(session, new)
    changes = difference(session, before, after)
    data = {"old": before.id, "new": after.id, "changes": [change.as_json() for change in changes]}
    if not changes:
        return Reply(data, ["No difference."])
    return Reply(data, [f"From {before.label} to {after.label}", *difference_text(changes)])
