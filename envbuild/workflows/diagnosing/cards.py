"""Findings about the driver and the cards.

The vendor's tool is run on the host and also in a container, because a runtime can be registered and still not work.
"""

from dataclasses import dataclass

from envbuild.engine.client import Engine
from envbuild.errors import BadInput
from envbuild.model.evidence import Host
from envbuild.model.stack import Stack
from envbuild.results import Finding
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.workflows.proving.driver import ask_container
from envbuild.workflows.proving.vendor_tool import ToolAnswer, ask_host, tool_name


@dataclass(frozen=True)
class CardReport:
    host: Host
    findings: list[Finding]


def check_cards(session: Session, engine: Engine | None, stack: Stack, device_request: DeviceRequest) -> CardReport:
    """`engine` is None if the engine does not answer."""
    if not stack.run.reader:
        return CardReport(Host(), [])
    tool = tool_name(stack.run.reader)
    answers = _ask_everywhere(session, engine, stack, device_request)
    if not answers:
        remedy = (
            "Install the vendor's driver. With a remote engine, render an image first: the tool runs in that image."
        )
        return CardReport(Host(), [Finding("cards", "failed", f"{tool} is not installed here", remedy)])

    hosts = [answer.host for answer in answers.values()]
    host = max(hosts, key=lambda host: len(host.devices))
    findings = [_driver_finding(tool, host)]
    findings += [_cards_finding(tool, where, answer) for where, answer in answers.items()]
    return CardReport(host, findings)


def _ask_everywhere(
    session: Session, engine: Engine | None, stack: Stack, device_request: DeviceRequest
) -> dict[str, ToolAnswer]:
    """The tool's answers, by where it ran."""
    answers = {}
    # This machine's cards say nothing about the host of a remote engine.
    if not engine or engine.is_local:
        on_host = ask_host(stack)
        if on_host:
            answers["on the host"] = on_host
    if engine:
        in_container = _ask_newest_image(session, stack, device_request)
        if in_container:
            answers["in a container"] = in_container
    return answers


def _ask_newest_image(session: Session, stack: Stack, device_request: DeviceRequest) -> ToolAnswer | None:
    try:
        newest_first = reversed(session.ledger.manifests())
        of_stack = [manifest for manifest in newest_first if manifest.annotations.stack == stack.name]
        return ask_container(session, of_stack, device_request)
    except BadInput:
        # Damaged records have a finding of their own.
        return None


def _driver_finding(tool: str, host: Host) -> Finding:
    if host.driver:
        return Finding("driver", "ok", host.driver)
    return Finding("driver", "warning", f"{tool} reports no driver version", "Check that the driver is loaded.")


def _cards_finding(tool: str, where: str, answer: ToolAnswer) -> Finding:
    host, obstacle = answer
    if host.devices:
        return Finding("cards", "ok", f"{len(host.devices)} x {host.devices[0]} ({host.model}) {where}")
    if not obstacle:
        return Finding("cards", "failed", f"{tool} {where} lists no card", f"Run {tool} yourself, and read its output.")
    remedy = "Check the card, its driver and the container toolkit."
    if obstacle.known:
        remedy = f"{obstacle.known.cause} {obstacle.known.remedy}"
    return Finding("cards", "failed", f"{where}: {obstacle.detail}", remedy)
