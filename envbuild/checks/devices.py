"""Asks the vendor's tool, inside the container, for the driver and the cards."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.checks.steps import PlanResult, Step, StepResult
from envbuild.model.evidence import Host, Status
from envbuild.model.proving import DeviceReader, KnownError
from envbuild.stacks.readers import diagnose, read_devices

_TIMEOUT = 60
_NOT_FOUND = 127


@dataclass(frozen=True)
class Obstacle:
    """Why the checks that need a card cannot pass."""

    status: Status
    detail: str
    known: KnownError | None = None
    output: str = ""
    remedy: str = "Run `envbuild doctor --stack STACK`, or `envbuild test` on a host with a card."
    # The tool said nothing, as it does when a card is stuck.
    is_silence: bool = False


def device_steps(reader: DeviceReader | None) -> list[Step]:
    commands = reader.run if reader else []
    return [{"name": f"/devices/{index}", "run": run, "timeout": _TIMEOUT} for index, run in enumerate(commands)]


def device_results(plan: PlanResult) -> list[StepResult]:
    return [step for name, step in plan.steps.items() if name.startswith("/devices/")]


def judge_devices(
    reader: DeviceReader, results: Sequence[StepResult], errors: Sequence[KnownError]
) -> tuple[Host, Obstacle | None]:
    """Output that no pattern knows is no obstacle: the tool may have a new layout, and the framework will tell."""
    host = read_devices(reader, [result.stdout for result in results])
    if host.devices or not results:
        return host, None
    tool = reader.run[0].split()[0]
    output = "\n".join(result.output for result in results).strip()
    first = results[0]
    if first.timed_out:
        return host, Obstacle("failed", f"{tool} did not answer in {_TIMEOUT} s", is_silence=True)
    if first.exit_code == 0 and not first.output.strip():
        detail = f"{tool} printed nothing"
        return host, Obstacle("failed", detail, diagnose(errors, detail, ""), is_silence=True)
    if known := diagnose(errors, "", output):
        line = next((line for line in output.splitlines() if re.search(known.pattern, line)), output[:200])
        return host, Obstacle(known.status, line.strip(), known, output)
    if first.exit_code == _NOT_FOUND:
        return host, Obstacle("not-run", f"no card: {tool} is not in the container", output=output)
    if reader.no_devices and re.search(reader.no_devices, output):
        return host, Obstacle("not-run", f"no card: {tool} lists none", output=output)
    return host, None
