"""bisect."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from envbuild.cli.app import Devices, HostTests, Json, Runtime, app, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.cli.runner_options import Cards, Engine, PodTemplate, Resource, Selector, Wait, site_of
from envbuild.errors import BadInput

if TYPE_CHECKING:
    from envbuild.model.difference import Change
    from envbuild.workflows.bisect import Bisection

_MOST_NAMED = 3
_MOST_CARRIED = 20


@app.command(
    epilog=example(
        "envbuild bisect train:prod 3f2a9c --check train-step",
        "envbuild bisect train:prod~1 train:prod -- python -c 'import transformers'",
        "envbuild bisect train:prod 3f2a9c --accept --max-slowdown 5 --engine kubernetes:///ml",
    )
)
def bisect(
    good: Annotated[str, Argument(metavar="GOOD", help="The REF that passes.")],
    bad: Annotated[str, Argument(metavar="BAD", help="The REF that fails.")],
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="Exit 0 passes, 125 skips, and any other fails.")
    ] = None,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="The check that BAD fails.")] = None,
    accept: Annotated[bool, Option("--accept", help="Look for what `accept` rejects, such as a slowdown.")] = False,
    repeat: Annotated[int, Option(min=1, max=1000, metavar="N", help="A step must pass N times in a row.")] = 1,
    restart: Annotated[bool, Option("--restart", help="Forget the steps of an unfinished search.")] = False,
    timeout: Annotated[float | None, Option(min=0.1, max=86400, metavar="SECONDS", help="Each run's deadline.")] = None,
    mount: Annotated[list[str] | None, Option(metavar="SRC:DST", help="A path of the engine's host.")] = None,
    no_card: Annotated[bool, Option("--no-card", help="Run COMMAND with no card.")] = False,
    max_slowdown: Annotated[float | None, Option(min=0, max=100, metavar="PCT", help="As for accept.")] = None,
    loss_tolerance: Annotated[float | None, Option(min=0, metavar="RATIO", help="As for accept.")] = None,
    run: Annotated[str | None, Option(metavar="CMD", help="As for accept.")] = None,
    rounds: Annotated[int | None, Option(min=3, metavar="N", help="As for accept.")] = None,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="As for accept.")] = None,
    batch: Annotated[int | None, Option(min=1, metavar="N", help="As for accept.")] = None,
    workers: Annotated[int | None, Option(min=1, metavar="N", help="As for accept.")] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="As for accept.")] = None,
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
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows import bisect as workflow
    from envbuild.workflows.accept import AcceptOptions
    from envbuild.workflows.bisecting import questions
    from envbuild.workflows.reading.refs import resolve

    limits: dict[str, Any] = {"max_slowdown": max_slowdown, "loss_tolerance": loss_tolerance, "rounds": rounds}
    limits |= {"run": run, "steps": steps, "batch": batch, "workers": workers, "seed": seed, "precision": precision}
    limits = {name: value for name, value in limits.items() if value is not None}
    if [bool(check), bool(command), accept].count(True) != 1:
        raise BadInput("usage", "bisect needs one way to tell a failure.", "Give --check NAME, --accept or -- COMMAND.")
    if limits and not accept:
        raise BadInput("usage", f"--{next(iter(limits)).replace('_', '-')} needs --accept.", "Add that, or drop it.")
    if no_card and not command:
        raise BadInput("usage", "--no-card needs a COMMAND.", "A check says itself whether it needs a card.")

    question: questions.Question
    if check:
        question = questions.Checks(check, timeout)
    elif command:
        question = questions.Command(command, timeout)
    else:
        question = questions.Acceptance(AcceptOptions(**limits, timeout=timeout or AcceptOptions.timeout))
    options = workflow.BisectOptions(
        question,
        DeviceRequest(runtime, devices),
        engine,
        site_of(resource, cards, selector, pod_template, wait),
        mounts=mount or (),
        allow_host_tests=allow_host_tests,
        no_card=no_card,
        repeat=repeat,
        restart=restart,
        trial_repository=trial_repository,
    )
    session = open_session()
    result = workflow.bisect(session, resolve(session, good), resolve(session, bad), options)
    return Reply(_as_json(result), list(_as_text(result)), result.error)


def _listed(changes: Sequence["Change"]) -> list[dict[str, str | None]]:
    return [change.as_json() for change in changes]


def _as_json(result: "Bisection") -> dict[str, Any]:
    return {
        "good": result.good.id,
        "bad": result.bad.id,
        "verdict": result.verdict,
        "culprits": _listed(result.culprits),
        "other_causes": list(map(_listed, result.other_causes)),
        "suspects": _listed(result.suspects),
        "held_back": _listed(result.held_back),
        "pins": result.pins.requirements if result.pins else [],
        "pins_yaml": result.pins and result.pins.text,
        "pins_tested": result.pins_tested,
        "changes": _listed(list(result.changes.values())),
        "with_foundation": _listed(result.carried),
        "steps": [
            {"number": number} | step.as_json() | {"changes": _listed([result.changes[key] for key in step.changes])}
            for number, step in enumerate(result.steps, 1)
        ],
        "logs": str(result.logs),
    }


def _as_text(result: "Bisection") -> Iterator[str | Table]:
    rows = [
        (number, step.purpose, _applied(step.changes, result), step.result, step.detail)
        for number, step in enumerate(result.steps, 1)
    ]
    yield Table(("step", "for", "environment", "result", "detail"), rows)
    yield f"Logs: {result.logs}"
    if result.suspects:
        yield from ("The search stopped at these changes:", _table(result.suspects))
    if not result.pins:
        return
    yield "This change breaks GOOD:" if len(result.culprits) == 1 else "Together, these changes break GOOD:"
    yield _table(result.culprits)
    for cause in result.other_causes:
        yield from ("GOOD also breaks with:", _table(cause))
    if result.carried and any(change.kind == "foundation" for change in result.held_back + result.culprits):
        shown = result.carried[:_MOST_CARRIED]
        yield f"With the foundation come these ({len(shown)} of {len(result.carried)}):"
        yield _table(shown)
    kept = len(result.changes) - len(result.held_back)
    proof = "They passed" if result.pins_tested else "They are NOT tested"
    yield f"These lines for BAD's matrix keep {kept} of its {len(result.changes)} changes. {proof}:"
    yield result.pins.text


def _table(changes: Sequence["Change"]) -> Table:
    return Table(("kind", "name", "old", "new"), [(one.kind, one.name, one.old, one.new) for one in changes])


def _applied(keys: Sequence[str], result: "Bisection") -> str:
    def named(some: Sequence[str]) -> str:
        return ", ".join(key.removeprefix("package ") for key in some)

    others = [key for key in result.changes if key not in keys]
    if not keys:
        return "GOOD"
    if not others:
        return "BAD"
    if len(keys) <= min(_MOST_NAMED, len(others)):
        return f"GOOD with {named(keys)}"
    if len(others) <= _MOST_NAMED:
        return f"BAD without {named(others)}"
    return f"GOOD with {len(keys)} changes"
