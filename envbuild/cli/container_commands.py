"""test, accept and run."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Devices, HostTests, Json, Junit, Ref, Runtime, Timeout, app, console, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.errors import BadInput, Refused


@app.command(
    epilog=example("envbuild test train:prod --full", "envbuild test 3f2a9c --engine ssh://gpu1 --engine ssh://gpu2")
)
def test(
    ref: Ref,
    full: Annotated[bool, Option("--full", help="Add compile, amp, collectives and p2p.")] = False,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="Only this check.")] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    engine: Annotated[
        list[str] | None, Option(metavar="ENGINE", help="A URL or context; repeat it for a fleet.")
    ] = None,
    node: Annotated[
        list[str] | None, Option(metavar="ENGINE", help="Repeat it to run collectives across engines.")
    ] = None,
    master_address: Annotated[str | None, Option(metavar="HOST", help="Where the other nodes reach the first.")] = None,
    timeout: Timeout = None,
    allow_host_tests: HostTests = False,
    junit: Junit = None,
    json: Json = False,
) -> Reply:
    """Run an environment's checks, and append the evidence."""
    from envbuild.model.evidence import Result
    from envbuild.runners.runner import DeviceRequest
    from envbuild.workflows import refs, testing
    from envbuild.workflows.outcome import overall_error

    if engine and node:
        raise BadInput(
            "usage", "--engine and --node do not go together.", "--engine tests each host; --node joins them."
        )
    session = open_session()
    manifest = refs.resolve(session, ref)
    wish = DeviceRequest(runtime, devices)
    options = testing.TestOptions(wish, full, check or (), timeout, allow_host_tests, node or (), master_address)
    hosts = testing.test_fleet(session, manifest, options, engine or ())
    results = {
        one.engine: one.evidence.checks
        if one.evidence
        else [Result(name="engine", status="not-run", detail=str(one.error))]
        for one in hosts
    }
    if junit:
        from envbuild.cli.junit import write_junit

        write_junit(junit, [(f"{manifest.cell} on {name}", checks) for name, checks in results.items()])
    text: list[str | Table] = []
    for name, checks in results.items():
        text += [f"{manifest.label} on {name}", views.results_table(checks), *views.diagnoses(checks)]
    described: list[dict[str, Any]] = [
        (one.evidence.as_json() if one.evidence else {"checks": []})
        | {"engine": one.engine, "ok": not one.error, "error": one.error and one.error.as_json()}
        for one in hosts
    ]
    rows = [
        (
            one["engine"],
            one.get("driver"),
            ", ".join(one.get("devices", [])[:1]),
            one.get("runtime"),
            _standing(host.error),
        )
        for one, host in zip(described, hosts, strict=True)
    ]
    text.append(Table(("engine", "driver", "card", "runtime", "result"), rows))
    flat = [result.as_json() | {"engine": name} for name, checks in results.items() for result in checks]
    error = overall_error([(one.engine, one.error) for one in hosts], "hosts") if len(hosts) > 1 else hosts[0].error
    return Reply({"manifest": manifest.id, "checks": flat, "hosts": described}, text, error)


def _standing(error: Exception | None) -> str:
    return "passed" if not error else "failed" if isinstance(error, Refused) else "not-run"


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
    json: Json = False,
) -> Reply:
    """Compare an upgrade's speed and results with the environment in use."""
    from envbuild.runners.runner import DeviceRequest
    from envbuild.workflows import accept as workflow
    from envbuild.workflows.refs import resolve

    session = open_session()
    limits = (max_slowdown, loss_tolerance, rounds, steps, batch, workers, seed, precision, timeout, report)
    options = workflow.AcceptOptions(DeviceRequest(runtime, devices), run, mount or (), *limits)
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
    print_only: Annotated[bool, Option("--print", help="Show the docker command instead.")] = False,
    volume: Annotated[list[str] | None, Option("--volume", "-v", metavar="SRC:DST", help="As for docker run.")] = None,
    env: Annotated[list[str] | None, Option("--env", "-e", metavar="NAME=VALUE", help="As for docker run.")] = None,
    network: Annotated[str | None, Option(metavar="NAME", help="As for docker run.")] = None,
    no_entrypoint: Annotated[bool, Option("--no-entrypoint", help="Skip an entrypoint that ignores CMD.")] = False,
    runtime: Runtime = None,
    devices: Devices = "all",
) -> Reply:
    """Start an environment with its runtime, devices and options."""
    from envbuild.runners.runner import DeviceRequest
    from envbuild.workflows.refs import resolve
    from envbuild.workflows.run import run_command

    options = ["--interactive", *(["--tty"] if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() else [])]
    options += [*(f"--volume={one}" for one in volume or ()), *(f"--env={one}" for one in env or ())]
    options += [f"--network={network}"] * bool(network) + ["--entrypoint="] * no_entrypoint
    session = open_session()
    words = run_command(session, resolve(session, ref), DeviceRequest(runtime, devices), options, command or ())
    if not print_only:
        console.close()
        os.execvp(words[0], words)
    return Reply(text=[shlex.join(words)])
