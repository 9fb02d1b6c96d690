"""test, accept, bisect and run."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from envbuild import EnvbuildError
from envbuild.cli.app import PROVE, app, console, example, workspace
from envbuild.cli.options import (
    ADDRESSES,
    Cards,
    Devices,
    Engine,
    HostTests,
    Json,
    Junit,
    PodTemplate,
    Ref,
    Resource,
    Runtime,
    Selector,
    Timeout,
    Wait,
    in_terminal,
)
from envbuild.cli.output import Reply, reply
from envbuild.cli.text import (
    accept_text,
    bisect_text,
    test_text,
)
from envbuild.model.proxies import quote_proxy_variables


@app.command(
    rich_help_panel=PROVE,
    epilog=example(
        "envbuild test train:prod --full",
        "envbuild test 3f2a9c --engine ssh://gpu1 --engine ssh://gpu2",
        "envbuild test 3f2a9c --engine kubernetes:///ml --each-node",
        "envbuild test --live registry.example.com/ml/train --engine ssh://gpu1",
    ),
)
def test(
    refs: Annotated[
        list[str] | None,
        Argument(metavar="REF", help="An id, cell, NAME@CELL, channel, pushed tag or manifest.json."),
    ] = None,
    live: Annotated[
        str | None, Option(metavar="REPOSITORY", help="Test every live release and rollback target there.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Add compile, amp, collectives and p2p.")] = False,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="Only this check.")] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Annotated[
        list[str] | None, Option(metavar="ENGINE", help=f"{ADDRESSES}. Repeat it to test several hosts.")
    ] = None,
    each_node: Annotated[bool, Option("--each-node", help="Test every node of the cluster, in parallel.")] = False,
    nodes: Annotated[int | None, Option(metavar="N", help="Run collectives across N nodes of the cluster.")] = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    wait: Wait = None,
    node: Annotated[
        list[str] | None, Option(metavar="ENGINE", help="Repeat it to run collectives across engines.")
    ] = None,
    master_address: Annotated[str | None, Option(metavar="HOST", help="Where the other nodes reach the first.")] = None,
    timeout: Timeout = None,
    allow_host_tests: HostTests = False,
    junit: Junit = None,
    json: Json = False,
) -> Reply:
    """Run an environment's checks, and record the evidence."""
    return reply(
        partial(test_text.test, by_node=each_node),
        workspace.test,
        refs or (),
        live=live,
        full=full,
        check=check,
        runtime=runtime,
        devices=devices,
        engine=engine,
        each_node=each_node,
        nodes=nodes,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        wait=wait,
        node=node,
        master_address=master_address,
        timeout=timeout,
        allow_host_tests=allow_host_tests,
        junit=junit,
    )


@app.command(
    rich_help_panel=PROVE,
    epilog=example("envbuild accept train:prod sdk5.2-torch2.11-torch_musa2.11.0.post1 --max-slowdown 5"),
)
def accept(
    old: Annotated[str, Argument(metavar="OLD", help="The REF in use.")],
    new: Annotated[str, Argument(metavar="NEW", help="The REF to move to.")],
    max_slowdown: Annotated[float, Option(metavar="PCT", help="The largest slowdown that is accepted.")] = 10,
    loss_tolerance: Annotated[
        float, Option(metavar="RATIO", help="The largest gap between the loss curves, as a share of the largest loss.")
    ] = 0.02,
    run: Annotated[str | None, Option(metavar="CMD", help="Your own workload.")] = None,
    mount: Annotated[list[str] | None, Option(metavar="SRC:DST", help="Mount a path of the engine's host.")] = None,
    rounds: Annotated[
        int | None, Option(metavar="N", help="Runs of each group; default 20 to 40, or 6 to 12 with --run.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Timed steps; default 30, or 300 on a card.")] = None,
    batch: Annotated[int, Option(metavar="N", help="Samples in a step.")] = 64,
    workers: Annotated[int, Option(metavar="N", help="The loader's workers, in the original settings.")] = 2,
    seed: Annotated[int, Option(metavar="N", help="For data and initial weights.")] = 0,
    precision: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "float32",
    timeout: Annotated[float, Option(metavar="SECONDS", help="Each run's deadline.")] = 1800,
    report: Annotated[Path | None, Option(metavar="FILE", help="Where to write the HTML sheet.")] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Engine = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    wait: Wait = None,
    json: Json = False,
) -> Reply:
    """Compare an upgrade's speed and results with what is in use."""
    return reply(
        accept_text.accept,
        workspace.accept,
        old,
        new,
        max_slowdown=max_slowdown,
        loss_tolerance=loss_tolerance,
        run=run,
        mount=mount,
        rounds=rounds,
        steps=steps,
        batch=batch,
        workers=workers,
        seed=seed,
        precision=precision,
        timeout=timeout,
        report=report,
        runtime=runtime,
        devices=devices,
        engine=engine,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        wait=wait,
    )


@app.command(
    rich_help_panel=PROVE,
    epilog=example(
        "envbuild bisect train:prod 3f2a9c --check train-step",
        "envbuild bisect train:prod~1 train:prod -- python -c 'import transformers'",
        "envbuild bisect train:prod 3f2a9c --accept --max-slowdown 5 --engine kubernetes:///ml",
    ),
)
def bisect(
    good: Annotated[str, Argument(metavar="GOOD", help="The REF that passes.")],
    bad: Annotated[str, Argument(metavar="BAD", help="The REF that fails.")],
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND", help="Exit 0 passes, 125 skips, and any other fails.")
    ] = None,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="The check that BAD fails.")] = None,
    accept: Annotated[bool, Option("--accept", help="Look for what `accept` rejects, such as a slowdown.")] = False,
    repeat: Annotated[int, Option(metavar="N", help="A step must pass N times in a row.")] = 1,
    restart: Annotated[bool, Option("--restart", help="Forget the steps of an unfinished search.")] = False,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Each run's deadline.")] = None,
    mount: Annotated[list[str] | None, Option(metavar="SRC:DST", help="Mount a path of the engine's host.")] = None,
    no_card: Annotated[bool, Option("--no-card", help="Run COMMAND with no card.")] = False,
    max_slowdown: Annotated[float | None, Option(metavar="PCT", help="As for accept.")] = None,
    loss_tolerance: Annotated[float | None, Option(metavar="RATIO", help="As for accept.")] = None,
    run: Annotated[str | None, Option(metavar="CMD", help="As for accept.")] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="As for accept.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="As for accept.")] = None,
    batch: Annotated[int | None, Option(metavar="N", help="As for accept.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="As for accept.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="As for accept.")] = None,
    precision: Annotated[str | None, Option(metavar="TYPE", help="As for accept.")] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Engine = None,
    trial_repository: Annotated[
        str | None, Option(metavar="REPOSITORY", help="Where Kubernetes pulls trial images; default: BAD's.")
    ] = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    wait: Wait = None,
    allow_host_tests: HostTests = False,
    json: Json = False,
) -> Reply:
    """Find which of the changes from GOOD to BAD broke it."""
    return reply(
        bisect_text.bisect,
        workspace.bisect,
        good,
        bad,
        command or (),
        check=check,
        accept=accept,
        repeat=repeat,
        restart=restart,
        timeout=timeout,
        mount=mount,
        no_card=no_card,
        max_slowdown=max_slowdown,
        loss_tolerance=loss_tolerance,
        run=run,
        rounds=rounds,
        steps=steps,
        batch=batch,
        workers=workers,
        seed=seed,
        precision=precision,
        runtime=runtime,
        devices=devices,
        engine=engine,
        trial_repository=trial_repository,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        wait=wait,
        allow_host_tests=allow_host_tests,
    )


@app.command(rich_help_panel=PROVE, epilog=example("envbuild run train:prod -v /data:/data -- python train.py"))
def run(
    ref: Ref,
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND", help="What to run; default: the image's CMD.")
    ] = None,
    print_only: Annotated[bool, Option("--print", help="Only show how to start the container.")] = False,
    volume: Annotated[list[str] | None, Option("--volume", "-v", metavar="SRC:DST", help="As for docker run.")] = None,
    env: Annotated[list[str] | None, Option("--env", "-e", metavar="NAME=VALUE", help="As for docker run.")] = None,
    network: Annotated[str | None, Option(metavar="NAME", help="As for docker run.")] = None,
    no_entrypoint: Annotated[bool, Option("--no-entrypoint", help="Skip an entrypoint that ignores CMD.")] = False,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Engine = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    wait: Wait = None,
) -> Reply:
    """Start an environment with its runtime, devices and options."""
    run_it = partial(
        workspace.run,
        ref,
        command or (),
        volume=volume,
        env=env,
        network=network,
        no_entrypoint=no_entrypoint,
        runtime=runtime,
        devices=devices,
        engine=engine,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        wait=wait,
    )
    prepared = run_it(print=True, terminal=in_terminal())
    if print_only:
        return Reply(prepared, lambda: [prepared.script])
    console.close()
    if prepared.argv:
        # The container's client takes this process's place, with its terminal, its signals and its exit code.
        os.execvpe(prepared.argv[0], prepared.argv, quote_proxy_variables(os.environ))
    try:
        run_it(on_output=_write_to_stdout)
    except EnvbuildError as error:
        if error.code != "command-failed":
            raise
        sys.exit(error.exit_code)
    sys.exit(0)


def _write_to_stdout(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
