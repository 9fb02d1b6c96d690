"""init, check, lock, render and capture."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from envbuild.cli.app import BUILD, app, example, workspace
from envbuild.cli.options import (
    ADDRESSES,
    DEFAULT_MATRIX,
    Cards,
    Devices,
    HostTests,
    Json,
    Junit,
    MatrixFile,
    PodTemplate,
    Resource,
    Runtime,
    Selector,
    Sign,
    Timeout,
    TransparencyLog,
    Wait,
    ask_password,
    in_terminal,
)
from envbuild.cli.output import Reply, reply
from envbuild.cli.text import build_text, show_text

Only = Annotated[list[str] | None, Option(metavar="GLOB", help="Only the cells whose names match.")]
Sources = Annotated[list[str] | None, Option("--source", metavar="NAME=LOCATION", help="Another place for a source.")]
Mirrors = Annotated[list[str] | None, Option("--mirror", metavar="REGISTRY=REGISTRY", help="Pull bases from a mirror.")]
Locked = Annotated[bool, Option("--locked", help="Refuse a stale lock.")]
Offline = Annotated[bool, Option("--offline", help="Use no network: only the store and local folders.")]
Jobs = Annotated[int | None, Option(metavar="N", help="How many cells to work on at once.")]


@app.command(rich_help_panel=BUILD, epilog=example("envbuild init musa", "envbuild init --example vllm-ascend"))
def init(
    stack: Annotated[str | None, Argument(metavar="STACK", help="musa, ascend, cuda, cpu, or a stack file.")] = None,
    example_name: Annotated[
        str | None, Option("--example", metavar="NAME", help="Start from a real image's matrix instead.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it.")] = DEFAULT_MATRIX,
    detect: Annotated[
        bool | None, Option("--detect/--no-detect", help="Look at this host's cards; default: in a terminal.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Write a starter matrix.

    In a terminal, it has the cells that fit this host's driver and cards, and STACK may be left out.
    """
    if detect is None:
        detect = in_terminal()
    return reply(build_text.init, workspace.init, stack, output=output, detect=detect, example=example_name)


@app.command(rich_help_panel=BUILD, epilog=example("envbuild check train.yaml --strict"))
def check(
    matrix: MatrixFile = DEFAULT_MATRIX,
    strict: Annotated[bool, Option("--strict", help="Fail on an unverified cell.")] = False,
    only: Only = None,
    source: Sources = None,
    json: Json = False,
) -> Reply:
    """Validate a matrix, and say which cells can work."""
    return reply(build_text.check, workspace.check, matrix, strict=strict, only=only, source=source)


@app.command(rich_help_panel=BUILD, epilog=example("envbuild lock --upgrade-package transformers"))
def lock(
    matrix: MatrixFile = DEFAULT_MATRIX,
    upgrade: Annotated[bool, Option("--upgrade", help="Choose every version again, the base included.")] = False,
    upgrade_package: Annotated[
        list[str] | None, Option(metavar="NAME", help="Choose this package's version again.")
    ] = None,
    only: Only = None,
    source: Sources = None,
    mirror: Mirrors = None,
    locked: Locked = False,
    offline: Offline = False,
    jobs: Jobs = None,
    json: Json = False,
) -> Reply:
    """Resolve, download, and write the lock."""
    return reply(
        build_text.lock,
        workspace.lock,
        matrix,
        upgrade=upgrade,
        upgrade_package=upgrade_package,
        only=only,
        source=source,
        mirror=mirror,
        locked=locked,
        offline=offline,
        jobs=jobs,
    )


@app.command(rich_help_panel=BUILD, epilog=example("envbuild render --runtime=mt --only '*sdk5.2-*'"))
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
    transparency_log: TransparencyLog = None,
    draft: Annotated[bool, Option("--draft", help="Write drafts for review: no engine, network or lock.")] = False,
    locked: Locked = False,
    offline: Offline = False,
    source: Sources = None,
    mirror: Mirrors = None,
    jobs: Jobs = None,
    timeout: Timeout = None,
    allow_host_tests: HostTests = False,
    builder: Annotated[str | None, Option(metavar="NAME", help="Build on this buildx builder.")] = None,
    cache_from: Annotated[list[str] | None, Option(metavar="CACHE", help="As for docker buildx build.")] = None,
    cache_to: Annotated[
        list[str] | None, Option(metavar="CACHE", help="As for docker buildx build; {cell} is the cell's name.")
    ] = None,
    junit: Junit = None,
    json: Json = False,
) -> Reply:
    """Write Dockerfiles, build the images, check them and record them.

    It locks first, if the lock is missing or stale.
    """
    return reply(
        build_text.render,
        workspace.render,
        matrix,
        out=out,
        only=only,
        runtime=runtime,
        devices=devices,
        engine=engine,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        wait=wait,
        no_test=no_test,
        no_build=no_build,
        push=push,
        sign=sign,
        transparency_log=transparency_log,
        draft=draft,
        locked=locked,
        offline=offline,
        source=source,
        mirror=mirror,
        jobs=jobs,
        timeout=timeout,
        allow_host_tests=allow_host_tests,
        builder=builder,
        cache_from=cache_from,
        cache_to=cache_to,
        junit=junit,
        password=ask_password(sign),
    )


@app.command(rich_help_panel=BUILD, epilog=example("envbuild capture train:handmade --stack musa"))
def capture(
    image: Annotated[str, Argument(metavar="IMAGE", help="An image on the engine, or in a registry.")],
    stack: Annotated[
        str | None, Option(metavar="NAME", help="The image's stack; default: guessed from its packages.")
    ] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="The image's Python; default: the one that has the framework.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Record an image made elsewhere as a manifest."""
    return reply(show_text.show, workspace.capture, image, stack=stack, python=python)
