"""test, accept and run."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from envbuild.cli.app import Devices, HostTests, Json, Junit, Ref, Runtime, Timeout, app, console, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.cli.runner_options import ADDRESSES, Cards, Engine, PodTemplate, Resource, Selector, Wait, site_of
from envbuild.errors import BadInput, Refused


@app.command(
    epilog=example(
        "envbuild test train:prod --full",
        "envbuild test 3f2a9c --engine ssh://gpu1 --engine ssh://gpu2",
        "envbuild test 3f2a9c --engine kubernetes:///ml --each-node",
        "envbuild test --live registry.example.com/ml/train --engine ssh://gpu1",
    )
)
def test(
    refs: Annotated[
        list[str] | None,
        Argument(metavar="[REF...]", help="Each an id, cell, NAME@CELL, channel, pushed tag or manifest.json."),
    ] = None,
    live: Annotated[
        str | None, Option(metavar="REPOSITORY", help="All that is live there, and each rollback target.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Add compile, amp, collectives and p2p.")] = False,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="Only this check.")] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Annotated[list[str] | None, Option(metavar="ENGINE", help=f"{ADDRESSES}. Repeat it for a fleet.")] = None,
    each_node: Annotated[bool, Option("--each-node", help="Test every node of the cluster, in parallel.")] = False,
    nodes: Annotated[int | None, Option(min=1, metavar="N", help="Run collectives across N of its nodes.")] = None,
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
    """Run the checks of one environment or several, and append the evidence."""
    from envbuild.cli import environments_report, hosts_report
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows.proving import check_runs
    from envbuild.workflows.proving import environments as testing_several
    from envbuild.workflows.proving import hosts as testing

    if not refs and live is None:
        raise BadInput("usage", "There is nothing to test.", "Give a REF, several, or --live REPOSITORY.")
    if engine and node:
        raise BadInput(
            "usage", "--engine and --node do not go together.", "--engine tests each host; --node joins them."
        )
    if each_node and nodes:
        raise BadInput("usage", "--each-node and --nodes do not go together.", "Run one after the other.")
    options = check_runs.TestOptions(
        DeviceRequest(runtime, devices),
        full=full,
        names=check or (),
        timeout=timeout,
        allow_host_tests=allow_host_tests,
        nodes=node or (),
        master_address=master_address,
        site=site_of(resource, cards, selector, pod_template, wait),
        each_node=each_node,
        node_count=nodes or 0,
    )
    session = open_session()
    subjects, incompleteness = testing_several.choose(session, refs or (), live)
    # The reply's shape goes by what was asked, so that a script need not know what the REFs come to.
    if live is not None or len(refs or ()) > 1:
        tested = testing_several.test_each(session, subjects, options, engine or ())
        if junit:
            environments_report.write(junit, tested, incompleteness)
        return environments_report.reply(tested, incompleteness, by_node=each_node)
    manifest = subjects[0].manifest
    hosts = testing.test_fleet(session, manifest, options, engine or ())
    if junit:
        hosts_report.write(junit, manifest, hosts)
    return hosts_report.reply(manifest, hosts, by_node=each_node)


@app.command(epilog=example("envbuild accept train:prod sdk5.2-torch2.11-torch_musa2.11.0.post1 --max-slowdown 5"))
def accept(
    old: Annotated[str, Argument(metavar="OLD", help="The REF in use.")],
    new: Annotated[str, Argument(metavar="NEW", help="The REF to move to.")],
    max_slowdown: Annotated[float, Option(min=0, max=100, metavar="PCT", help="Throughput that may be lost.")] = 10,
    loss_tolerance: Annotated[
        float, Option(min=0, metavar="RATIO", help="Gap between loss curves, over the largest loss.")
    ] = 0.02,
    run: Annotated[str | None, Option(metavar="CMD", help="Your own workload.")] = None,
    mount: Annotated[list[str] | None, Option(metavar="SRC:DST", help="A path of the engine's host for it.")] = None,
    rounds: Annotated[
        int | None, Option(min=3, metavar="N", help="Runs of each group; default 20 to 40, or 6 to 12 with --run.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="Timed steps; default 30, or 300 on a card.")] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="Samples in a step.")] = 64,
    workers: Annotated[int, Option(min=1, metavar="N", help="The loader's workers, in the original settings.")] = 2,
    seed: Annotated[int, Option(min=0, metavar="N", help="For data and initial weights.")] = 0,
    precision: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "float32",
    timeout: Annotated[float, Option(min=1, max=86400, metavar="SECONDS", help="Each run's deadline.")] = 1800,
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
    """Compare an upgrade's speed and results with the environment in use."""
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows import accept as workflow
    from envbuild.workflows.reading.refs import resolve

    session = open_session()
    limits = (max_slowdown, loss_tolerance, rounds, steps, batch, workers, seed, precision, timeout, report)
    site = site_of(resource, cards, selector, pod_template, wait)
    options = workflow.AcceptOptions(DeviceRequest(runtime, devices), run, mount or (), *limits, engine, site)
    result = workflow.accept(session, resolve(session, old), resolve(session, new), options)
    judgement = result.judgement
    heading = ("group", "samples/s", "slowdown (90% interval)", "device s", "data wait s", "nans", "output difference")
    closing = "\n".join(
        [f"Verdict: {judgement.verdict}", *judgement.reasons, f"Sheet: {result.report}", f"Logs: {result.logs}"]
    )
    data = vars(judgement) | {"groups": result.groups, "report": str(result.report), "logs": str(result.logs)}
    error = Refused(judgement.verdict, f"The upgrade is {judgement.verdict}.", f"Read {result.report}")
    return Reply(
        data,
        [Table(heading, map(_group_row, result.groups)), closing],
        None if judgement.verdict == "accepted" else error,
    )


def _group_row(group: dict[str, Any]) -> list[object]:
    def shown(key: str, form: str) -> str | None:
        return None if group[key] is None else form.format(group[key])

    return [
        f"{group['number']} {group['name']}",
        shown("throughput", "{0[middle]:.0f} ± {0[stdev]:.0f}"),
        shown("slowdown_percent", "{0[middle]:.1f}% ({0[low]:.1f} to {0[high]:.1f})") if group["number"] > 1 else None,
        shown("device_seconds", "{:.2f}"),
        shown("data_seconds", "{:.2f}"),
        group["nans"],
        shown("output_difference", "{:.1e}"),
    ]


@app.command(epilog=example("envbuild run train:prod -v /data:/data -- python train.py"))
def run(
    ref: Ref,
    command: Annotated[list[str] | None, Argument(metavar="[-- CMD...]", help="Default: the image's own.")] = None,
    print_only: Annotated[bool, Option("--print", help="Show how to start it, instead.")] = False,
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
    from envbuild.runners.launch import RunRequest
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows.reading.refs import resolve
    from envbuild.workflows.run import prepare

    has_terminal = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    request = RunRequest(command or (), volume or (), env or (), network, no_entrypoint, has_terminal)
    session = open_session()
    manifest = resolve(session, ref)
    runner = session.runner_named(engine, site_of(resource, cards, selector, pod_template, wait))
    launch = prepare(session, runner, manifest, DeviceRequest(runtime, devices), request)
    if print_only:
        return Reply(text=[launch.text])
    console.close()
    if launch.words:
        os.execvp(launch.words[0], list(launch.words))
    sys.exit(launch.run(_write_to_stdout))


def _write_to_stdout(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
