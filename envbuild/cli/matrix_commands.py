"""init, check, lock and render."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import (
    DEFAULT_MATRIX,
    Devices,
    HostTests,
    Json,
    Junit,
    MatrixFile,
    Runtime,
    Timeout,
    app,
    console,
    example,
    open_session,
    pairs,
)
from envbuild.cli.output import Reply, Table
from envbuild.cli.runner_options import ADDRESSES, Cards, PodTemplate, Resource, Selector, Wait, site_of
from envbuild.cli.signing_options import Log, Sign, keys_of
from envbuild.errors import BadInput

if TYPE_CHECKING:
    from envbuild.workflows.rendering.outcome import CellOutcome

Only = Annotated[list[str] | None, Option(metavar="GLOB", help="Only the cells whose names match.")]
Sources = Annotated[list[str] | None, Option("--source", metavar="NAME=LOCATION", help="Another place for a source.")]
Mirrors = Annotated[list[str] | None, Option("--mirror", metavar="REGISTRY=REGISTRY", help="Pull bases from a mirror.")]
Locked = Annotated[bool, Option("--locked", help="Refuse a stale lock.")]
Offline = Annotated[bool, Option("--offline", help="Use no network: only the store and local folders.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="How many cells to work on at once.")]


@app.command(epilog=example("envbuild init musa", "envbuild init --example vllm-ascend"))
def init(
    stack: Annotated[str | None, Argument(metavar="STACK", help="musa, ascend, cuda, cpu, or a stack file.")] = None,
    example_name: Annotated[
        str | None, Option("--example", metavar="NAME", help="Start from a real image's matrix instead.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it.")] = DEFAULT_MATRIX,
    json: Json = False,
) -> Reply:
    """Write a commented starter matrix."""
    from envbuild.workflows import check as workflow

    if stack is not None and example_name is None:
        matrix, schema = workflow.init(stack, output)
    elif example_name is not None and stack is None:
        matrix, schema = workflow.init_from_example(example_name, output)
    else:
        examples = ", ".join(workflow.example_names())
        hint = f"Give a stack, as in `envbuild init musa`, or one of these examples: {examples}."
        raise BadInput("usage", "init needs either STACK or --example.", hint)
    text = f"Wrote {matrix}, and {schema} for your editor.\nNext: envbuild check, then envbuild render."
    return Reply({"matrix": str(matrix), "schema": str(schema)}, [text])


@app.command(epilog=example("envbuild check matrices/musa.yaml"))
def check(
    matrix: MatrixFile = DEFAULT_MATRIX,
    strict: Annotated[bool, Option("--strict", help="Fail on an unverified cell.")] = False,
    only: Only = None,
    sources: Sources = None,
    json: Json = False,
) -> Reply:
    """Validate a matrix, and say which cells can work."""
    from envbuild.workflows import check as workflow

    outcomes, error = workflow.check(matrix, only or (), strict=strict, sources=_sources(sources))
    cells = [outcome.cell for outcome in outcomes]
    if json:
        buildable = [cell.name for cell in cells if cell.verdict != "rejected"]
        return Reply({"cells": [cell.as_json() for cell in cells], "buildable": buildable}, error=error)
    return Reply(text=[*views.verdicts_text(cells), _counts([cell.verdict for cell in cells])], error=error)


@app.command(epilog=example("envbuild lock --upgrade-package transformers"))
def lock(
    matrix: MatrixFile = DEFAULT_MATRIX,
    upgrade: Annotated[bool, Option("--upgrade", help="Choose every pin anew, the base included.")] = False,
    upgrade_package: Annotated[list[str] | None, Option(metavar="NAME", help="Choose this package anew.")] = None,
    only: Only = None,
    sources: Sources = None,
    mirrors: Mirrors = None,
    locked: Locked = False,
    offline: Offline = False,
    jobs: Jobs = None,
    json: Json = False,
) -> Reply:
    """Resolve, download, and write the lock."""
    from envbuild.workflows.rendering import locker as locking

    options = locking.LockOptions(
        only or (), _sources(sources), _mirrors(mirrors), upgrade, upgrade_package or (), locked, offline, jobs
    )
    loaded, outcomes = locking.lock(open_session(), matrix, options)
    rows = []
    for one in outcomes:
        sizes = [file.size for file in one.locked.files] if one.locked else []
        rows.append((one.cell.name, one.cell.verdict, one.status, len(sizes), views.size(sum(sizes))))
    table = Table(("cell", "verdict", "status", "files", "size"), rows)
    return _reply(outcomes, table, {"lock": str(loaded.lock_path)}, f"The lock is {loaded.lock_path}.")


@app.command(epilog=example("envbuild render matrices/musa.yaml --runtime=mt --only 'sdk5.2-*'"))
def render(
    matrix: MatrixFile = DEFAULT_MATRIX,
    out: Annotated[Path, Option(metavar="DIR", help="Where Dockerfiles and manifests go.")] = Path("build"),
    only: Only = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Annotated[
        str | None, Option("--engine", metavar="ENGINE", help=f"Where the checks run: {ADDRESSES}.")
    ] = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    wait: Wait = None,
    no_test: Annotated[bool, Option("--no-test", help="Stop after building and recording.")] = False,
    no_build: Annotated[bool, Option("--no-build", help="Stop after writing the Dockerfiles.")] = False,
    push: Annotated[str | None, Option(metavar="REPOSITORY", help="Send each cell to this registry.")] = None,
    sign: Sign = None,
    log: Log = None,
    draft: Annotated[bool, Option("--draft", help="Write drafts for review: no engine, network or lock.")] = False,
    locked: Locked = False,
    offline: Offline = False,
    sources: Sources = None,
    mirrors: Mirrors = None,
    jobs: Jobs = None,
    timeout: Timeout = None,
    allow_host_tests: HostTests = False,
    builder: Annotated[str | None, Option(metavar="NAME", help="Build on this buildx builder.")] = None,
    cache_from: Annotated[list[str] | None, Option(metavar="CACHE", help="As for docker buildx build.")] = None,
    cache_to: Annotated[list[str] | None, Option(metavar="CACHE", help="The same; {cell} is the cell's name.")] = None,
    junit: Junit = None,
    json: Json = False,
) -> Reply:
    """Lock if needed, write Dockerfiles, build the images, check them and record manifests."""
    if push is not None and (draft or no_build):
        raise BadInput("usage", "--push needs images, which --draft and --no-build do not make.", "Leave one out.")
    if sign is not None and push is None:
        raise BadInput("usage", "--sign signs what is pushed, so it needs --push.", "Add --push REPOSITORY.")
    keys = keys_of(sign, log=log)
    if draft:
        from envbuild.workflows.check import draft as write_drafts

        loaded, outcomes = write_drafts(matrix, only or (), _sources(sources), out, console)
    else:
        from envbuild.buildkit.build import BuildOptions
        from envbuild.runners.options import DeviceRequest
        from envbuild.workflows import render as workflow
        from envbuild.workflows.proving import check_runs
        from envbuild.workflows.rendering import locker as locking

        locks = locking.LockOptions(
            only or (), _sources(sources), _mirrors(mirrors), locked=locked, offline=offline, jobs=jobs
        )
        builds = BuildOptions(builder, tuple(cache_from or ()), tuple(cache_to or ()))
        online = builds.needing_network + (["--push"] if push is not None else [])
        if offline and online:
            hint = "Leave one out. Offline, a cache can be a folder (type=local), and `envbuild push` can follow later."
            raise BadInput("usage", f"{online[0]} needs the network, which --offline forbids.", hint)
        device_request, site = DeviceRequest(runtime, devices), site_of(resource, cards, selector, pod_template, wait)
        tests = check_runs.TestOptions(device_request, timeout=timeout, allow_host_tests=allow_host_tests, site=site)
        options = workflow.RenderOptions(
            locks, out, None if no_build else builds, None if no_test else tests, push, engine, keys
        )
        loaded, outcomes = workflow.render(open_session(), matrix, options)
    if junit:
        from envbuild.workflows.formats.junit import write_junit

        write_junit(junit, [(one.cell.name, [one.as_result(), *one.checks]) for one in outcomes])
    rows = [
        (
            one.cell.name,
            one.cell.verdict,
            one.status,
            _counts([check.status for check in one.checks]),
            one.manifest and one.manifest.id[:12],
        )
        for one in outcomes
    ]
    table = Table(("cell", "verdict", "status", "checks", "manifest"), rows)
    pushed = "".join(f"Pushed {one.ref}\n" for one in outcomes if one.ref)
    return _reply(outcomes, table, {}, f"{pushed}Dockerfiles are in {out / loaded.folder_in(out).name}.")


def _sources(values: list[str] | None) -> dict[str, str]:
    """A path on the command line is from the current folder, not the matrix's."""
    named = pairs("--source", values)
    return {
        name: place if "://" in place else str(Path(place).expanduser().absolute()) for name, place in named.items()
    }


def _mirrors(values: list[str] | None) -> dict[str, str]:
    from envbuild.model.names import ImageName

    named = pairs("--mirror", values)
    for registry, mirror in named.items():
        # The message does not repeat the value, which may hold a password.
        if not ImageName.is_valid(f"{mirror}/image"):
            hint = "Write it like docker.io=mirror.example.com, with no https://. For a password, use `docker login`."
            raise BadInput("usage", f"The --mirror of {registry} is not a registry.", hint)
    return named


def _counts(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())


def _reply(outcomes: "list[CellOutcome]", table: Table, data: dict[str, str], closing: str) -> Reply:
    from envbuild.workflows.rendering.outcome import overall_error

    text: list[str | Table] = []
    for one in outcomes:
        if one.changes:
            text += [f"The lock of {one.cell.name} has changed:", views.changes_table(one.changes)]
    errors = [one for one in outcomes if one.error]
    for one in errors:
        failures = views.diagnoses(one.checks, f"{one.cell.name}: ")
        if one.error and not failures and len(errors) > 1:
            failures = [f"{one.cell.name}: {one.error.message}\n  hint: {one.error.hint}"]
        text += failures
    error = overall_error([(one.cell.name, one.error) for one in outcomes if one.error or one.status != "rejected"])
    if any(one.status == "rejected" for one in outcomes):
        closing += " `envbuild check` says why cells are rejected."
    text += [table, closing if any(one.is_going for one in outcomes) else ""]
    return Reply({"cells": [one.as_json() for one in outcomes], **data}, text, error)
