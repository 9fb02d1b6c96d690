"""What `test` prints for one environment, and its JUnit file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envbuild.cli import views
from envbuild.cli.output import Reply, Table
from envbuild.errors import Refused
from envbuild.model.evidence import Host, Result
from envbuild.model.manifest import Manifest
from envbuild.workflows.formats.junit import write_junit
from envbuild.workflows.proving.hosts import HostOutcome
from envbuild.workflows.rendering.outcome import overall_error


def write(path: Path, manifest: Manifest, hosts: Sequence[HostOutcome]) -> None:
    write_junit(path, [(f"{manifest.cell} on {host.label}", results_of(host)) for host in hosts])


def reply(manifest: Manifest, hosts: Sequence[HostOutcome], *, by_node: bool) -> Reply:
    checks = [result.as_json() | _whereabouts(host) for host in hosts for result in results_of(host)]
    data = {"manifest": manifest.id, "checks": checks, "hosts": list(map(_as_json, hosts))}
    error = hosts[0].error
    if len(hosts) > 1:
        error = overall_error([(host.label, host.error) for host in hosts], "nodes" if by_node else "hosts")
    return Reply(data, _text_by_node(hosts) if by_node else _text_by_engine(manifest, hosts), error)


def _text_by_engine(manifest: Manifest, hosts: Sequence[HostOutcome]) -> list[str | Table]:
    text: list[str | Table] = []
    for host in hosts:
        results = results_of(host)
        text += [f"{manifest.label} on {host.label}", views.results_table(results), *views.diagnoses(results)]
    rows = [(host.label, *driver_and_card(host), _seen(host).runtime, _standing(host)) for host in hosts]
    return [*text, Table(("engine", "driver", "card", "runtime", "result"), rows)]


def _text_by_node(hosts: Sequence[HostOutcome]) -> list[str | Table]:
    """One line a node, since there may be hundreds."""
    diagnoses = [line for host in hosts for line in views.diagnoses(results_of(host), f"{host.node}: ")]
    rows = [(host.node or host.engine, *driver_and_card(host), _standing(host), host.error) for host in hosts]
    return [*diagnoses, Table(("node", "driver", "card", "result", "why"), rows)]


def results_of(host: HostOutcome) -> list[Result]:
    if host.evidence:
        return host.evidence.checks
    return [Result(name="engine", status="not-run", detail=str(host.error))]


def _seen(host: HostOutcome) -> Host:
    return host.evidence.host if host.evidence else Host()


def driver_and_card(host: HostOutcome) -> tuple[str | None, str | None]:
    return _seen(host).driver, next(iter(_seen(host).devices), None)


def _standing(host: HostOutcome) -> str:
    if not host.error:
        return "passed"
    return "failed" if isinstance(host.error, Refused) else "not-run"


def _whereabouts(host: HostOutcome) -> dict[str, str | None]:
    return {"engine": host.engine, "node": host.node}


def _as_json(host: HostOutcome) -> dict[str, Any]:
    evidence = host.evidence.as_json() if host.evidence else {"checks": []}
    outcome = {"result": _standing(host), "ok": not host.error, "error": host.error and host.error.as_json()}
    return evidence | _whereabouts(host) | outcome
