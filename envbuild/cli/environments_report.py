"""What `test` prints for several environments, and its JUnit file."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from envbuild.cli import hosts_report, views
from envbuild.cli.output import Reply, Table
from envbuild.errors import EnvbuildError
from envbuild.model.evidence import Result
from envbuild.workflows.formats.junit import write_junit
from envbuild.workflows.proving.environments import Tested
from envbuild.workflows.proving.hosts import HostOutcome
from envbuild.workflows.rendering.outcome import overall_error

_WORST_FIRST = ("failed", "not-run", "passed")
_MOST_HOSTS_NAMED = 3


def write(path: Path, tested: Sequence[Tested], incompleteness: EnvbuildError | None) -> None:
    """A suite has the manifest's id in its name, since a release and its rollback target may be of one cell."""
    suites = []
    for one in tested:
        for host in one.hosts:
            suites.append((f"{one.subject.manifest.label} on {host.label}", hosts_report.results_of(host)))
    if incompleteness:
        suites.append(("--live", [Result(name="records", status="failed", detail=incompleteness.message)]))
    write_junit(path, suites)


def reply(tested: Sequence[Tested], incompleteness: EnvbuildError | None, *, by_node: bool) -> Reply:
    alone = [hosts_report.reply(one.subject.manifest, one.hosts, by_node=by_node) for one in tested]
    errors = [(one.subject.manifest.label, own.error) for one, own in zip(tested, alone, strict=True)]
    error = overall_error(errors, "environments")

    passed = sum(_result(one.hosts) == "passed" for one in tested)
    heading = ("ref", "manifest", "cell", "node" if by_node else "engine", "driver", "card", "result", "why")
    text: list[str | Table] = [
        *(paragraph for one in tested for paragraph in _diagnoses(one)),
        Table(heading, [row for one in tested for row in _rows(one)]),
        f"{passed} of {len(tested)} environments passed.",
    ]
    return Reply({"environments": list(map(_as_json, tested, alone))}, text, incompleteness or error)


def _result(hosts: Iterable[HostOutcome]) -> str:
    """Only a check can fail. An image that could not be had says nothing about the driver."""
    results = []
    for host in hosts:
        if host.evidence and host.evidence.failures:
            results.append("failed")
        else:
            results.append("not-run" if host.error else "passed")
    return min(results, key=_WORST_FIRST.index)


def _as_json(tested: Tested, alone: Reply) -> dict[str, Any]:
    """What `test` gives for this environment alone, and which one it is."""
    manifest = tested.subject.manifest
    hosts = [own | {"result": _result([host])} for own, host in zip(alone.data["hosts"], tested.hosts, strict=True)]
    return {
        **alone.data,
        "hosts": hosts,
        "name": manifest.name,
        "cell": manifest.cell,
        "refs": tested.subject.refs,
        "result": _result(tested.hosts),
        "error": alone.error and alone.error.as_json(),
    }


def _alike(hosts: Sequence[HostOutcome]) -> list[list[HostOutcome]]:
    """Hosts that fared the same are told of together, since a cluster may have hundreds."""
    groups: dict[object, list[HostOutcome]] = {}
    for host in hosts:
        groups.setdefault((hosts_report.driver_and_card(host), _result([host]), _why(host)), []).append(host)
    return list(groups.values())


def _why(host: HostOutcome) -> str | None:
    """The diagnosis has the rest."""
    return host.error.message.partition("\n")[0] if host.error else None


def _named(hosts: Sequence[HostOutcome]) -> str:
    names = ", ".join(host.node or host.engine for host in hosts[:_MOST_HOSTS_NAMED])
    more = len(hosts) - _MOST_HOSTS_NAMED
    return f"{names} and {more} more" if more > 0 else names


def _diagnoses(tested: Tested) -> Iterator[str]:
    for hosts in _alike(tested.hosts):
        prefix = f"{tested.subject.manifest.label} on {_named(hosts)}: "
        yield from views.diagnoses(hosts_report.results_of(hosts[0]), prefix)


def _rows(tested: Tested) -> Iterator[Sequence[object]]:
    manifest = tested.subject.manifest
    # A repository's name would fill the line, once for each channel.
    refs = ", ".join(ref if ref.endswith(".json") else ref.rpartition("/")[2] for ref in tested.subject.refs)
    for hosts in _alike(tested.hosts):
        driver, card = hosts_report.driver_and_card(hosts[0])
        yield refs, manifest.id[:12], manifest.cell, _named(hosts), driver, card, _result(hosts), _why(hosts[0])
