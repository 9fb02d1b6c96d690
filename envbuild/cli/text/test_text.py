"""What test prints."""

from collections.abc import Sequence

from envbuild.cli.text.parts import diagnoses, short_id
from envbuild.display.text import Table, Text
from envbuild.results import EnvironmentResult, HostResult, TestResult

_MAX_HOSTS_NAMED = 3


def test(result: TestResult, *, by_node: bool) -> Text:
    if result.manifest is None:
        return _several_environments(result, by_node)
    if by_node:
        return _by_node(result.hosts)
    return _by_engine(result.labels[result.manifest], result.hosts)


def _by_engine(label: str, hosts: Sequence[HostResult]) -> Text:
    text: Text = []
    for host in hosts:
        text += [f"{label} on {_place(host)}", _checks_table(host), *diagnoses(host.checks)]
    rows = [(_place(host), host.driver, _card(host), host.runtime, host.result) for host in hosts]
    return [*text, Table(("engine", "driver", "card", "runtime", "result"), rows)]


def _checks_table(host: HostResult) -> Table:
    rows = [(check.name, check.status, check.detail) for check in host.checks]
    return Table(("check", "status", "detail"), rows or [("engine", "not-run", str(host.error))])


def _by_node(hosts: Sequence[HostResult]) -> Text:
    """One line for each node, since there may be hundreds."""
    text: Text = []
    for host in hosts:
        text += diagnoses(host.checks, f"{host.node}: ")
    rows = [(host.node or host.engine, host.driver, _card(host), host.result, host.error) for host in hosts]
    return [*text, Table(("node", "driver", "card", "result", "why"), rows)]


def _several_environments(result: TestResult, by_node: bool) -> Text:
    text: Text = []
    rows: list[Sequence[object]] = []
    for environment in result.environments:
        label = result.labels[environment.manifest]
        for hosts in _grouped(environment.hosts):
            text += diagnoses(hosts[0].checks, f"{label} on {_names(hosts)}: ")
            rows.append(_row(environment, hosts))
    heading = ("ref", "manifest", "cell", "node" if by_node else "engine", "driver", "card", "result", "why")
    passed = sum(environment.result == "passed" for environment in result.environments)
    return [*text, Table(heading, rows), f"{passed} of {len(result.environments)} environments passed."]


def _grouped(hosts: Sequence[HostResult]) -> list[list[HostResult]]:
    """Hosts with the same driver, card and outcome share a line, since a cluster may have hundreds."""
    groups: dict[object, list[HostResult]] = {}
    for host in hosts:
        groups.setdefault((host.driver, _card(host), host.result, _why(host)), []).append(host)
    return list(groups.values())


def _row(environment: EnvironmentResult, hosts: Sequence[HostResult]) -> Sequence[object]:
    refs = ", ".join(map(_without_repository, environment.refs))
    first = hosts[0]
    return (
        refs,
        short_id(environment.manifest),
        environment.cell,
        _names(hosts),
        first.driver,
        _card(first),
        first.result,
        _why(first),
    )


def _without_repository(ref: str) -> str:
    """A repository's name would fill the line, once for each channel."""
    return ref if ref.endswith(".json") else ref.rpartition("/")[2]


def _why(host: HostResult) -> str | None:
    """The first line of the error. The diagnosis has the rest."""
    return host.error.message.partition("\n")[0] if host.error else None


def _names(hosts: Sequence[HostResult]) -> str:
    names = ", ".join(host.node or host.engine for host in hosts[:_MAX_HOSTS_NAMED])
    more = len(hosts) - _MAX_HOSTS_NAMED
    return f"{names} and {more} more" if more > 0 else names


def _place(host: HostResult) -> str:
    return f"{host.node} of {host.engine}" if host.node else host.engine


def _card(host: HostResult) -> str | None:
    return host.devices[0] if host.devices else None
