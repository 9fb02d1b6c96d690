"""Asks the vendor's tool, inside the container, for the driver and the cards."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.checks.steps import PlanResult, Step, StepResult
from envbuild.model.evidence import Host, Status
from envbuild.model.proving import DeviceReader, KnownError
from envbuild.stacks.readers import diagnose, read_devices

_TIMEOUT = 60
# The shell's exit code for a command that does not exist.
_COMMAND_NOT_FOUND = 127


@dataclass(frozen=True)
class Obstacle:
    """The reason why the checks that need a card cannot pass."""

    status: Status
    detail: str
    # The stack's entry for this error, if it has one.
    known: KnownError | None = None
    output: str = ""
    remedy: str = "Run `envbuild doctor --stack STACK`, or `envbuild test` on a host with a card."
    # The vendor's tool printed nothing or hung, as it does when a card is stuck.
    is_silence: bool = False


def device_steps(reader: DeviceReader | None) -> list[Step]:
    commands = reader.run if reader else []
    return [{"name": f"/devices/{index}", "run": run, "timeout": _TIMEOUT} for index, run in enumerate(commands)]


def device_results(plan: PlanResult) -> list[StepResult]:
    return [step for name, step in plan.steps.items() if name.startswith("/devices/")]


def judge_devices(
    reader: DeviceReader, results: Sequence[StepResult], errors: Sequence[KnownError]
) -> tuple[Host, Obstacle | None]:
    """Reads the driver and the cards from the tool's output. If there is no card, it also says why."""
    host = read_devices(reader, [result.stdout for result in results])
    if host.devices or not results:
        return host, None
    return host, _why_no_card(reader, results, errors)


def _why_no_card(reader: DeviceReader, results: Sequence[StepResult], errors: Sequence[KnownError]) -> Obstacle | None:
    tool = reader.run[0].split()[0]
    output = "\n".join(result.output for result in results).strip()
    first = results[0]
    if first.timed_out:
        return Obstacle("failed", f"{tool} did not answer in {_TIMEOUT} s", is_silence=True)
    if first.exit_code == 0 and not first.output.strip():
        detail = f"{tool} printed nothing"
        return Obstacle("failed", detail, known=diagnose(errors, detail, ""), is_silence=True)
    if known := diagnose(errors, "", output):
        return Obstacle(known.status, _line_with_error(known, output), known=known, output=output)
    if first.exit_code == _COMMAND_NOT_FOUND:
        return Obstacle("not-run", f"no card: {tool} is not in the container", output=output)
    if reader.no_devices and re.search(reader.no_devices, output):
        return Obstacle("not-run", f"no card: {tool} lists none", output=output)
    # The tool may have a new layout that no pattern matches. The framework's checks will show if there is a card.
    return None


def _line_with_error(known: KnownError, output: str) -> str:
    for line in output.splitlines():
        if re.search(known.pattern, line):
            return line.strip()
    return output[:200].strip()
