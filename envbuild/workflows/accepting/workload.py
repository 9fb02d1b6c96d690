"""The protocol of a workload: what it needs, how it is started with its settings, and how its output is read."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envbuild import files
from envbuild.checks.resident import Resident
from envbuild.checks.runner import CheckRun
from envbuild.checks.steps import Step, StepResult
from envbuild.errors import BadInput, Unavailable
from envbuild.model.acceptance import Group, Round
from envbuild.model.manifest import Manifest
from envbuild.model.proving import Framework
from envbuild.stacks.readers import diagnose
from envbuild.workflows.accepting.options import AcceptOptions, validate_mounts, validate_precision
from envbuild.workflows.proving.check_runs import with_access

_MAX_OUTPUT_BYTES = 4 << 20


def validate_workload(old: Manifest, new: Manifest, options: AcceptOptions) -> None:
    validate_mounts(options.mounts)
    if not options.run:
        _require_torch(old)
        _require_torch(new)
    validate_precision(options.precision)


def _require_torch(manifest: Manifest) -> None:
    framework = _framework(manifest)
    if not framework or framework.probe != "torch":
        message = f"The default workload needs PyTorch, which {manifest.label} is not known to have."
        raise BadInput("no-workload", message, "Give a workload of your own with --run.")


def _framework(manifest: Manifest) -> Framework | None:
    for check in manifest.checks:
        if check.framework:
            return check.framework
    return None


def with_shared_memory(check_run: CheckRun) -> CheckRun:
    """A data loader's workers pass batches through shared memory. Docker's default of 64 MB is too little."""
    access = check_run.device_access.access
    return with_access(check_run, replace(access, shm_size=access.shm_size or "2g"))


def no_device_error(reason: str, remedy: str = "Run `envbuild doctor --stack STACK`.") -> Unavailable:
    return Unavailable("no-device", f"The workload cannot run here: {reason}", remedy)


def run_workload(container: Resident, manifest: Manifest, group: Group, options: AcceptOptions, log: Path) -> None:
    """Runs the workload once. This adds a round to the group, or sets the group's error."""
    framework = _framework(manifest)
    result = container.ask(_step(group, framework, options))
    output = result.stdout
    if result.data:
        # The default workload is a probe, which returns its figures. They are read like any other line of output.
        output += f"\n{json.dumps(result.data)}\n"
    files.write_text(log, output + result.stderr)

    if result.timed_out or result.exit_code or result.error:
        group.error = f"{_explain_failure(result, manifest, options.timeout)} (log: {log})"
        return
    try:
        measured = parse_round(output)
    except ValidationError as error:
        first = error.errors()[0]
        group.error = f"its JSON lines are not as the protocol asks: {first['loc'][0]}: {first['msg']} (log: {log})"
        return
    if framework and _ran_on_another_device(measured, framework):
        group.error = f"it ran on {measured.device}, not on {framework.device}"
    group.rounds.append(measured)


def _step(group: Group, framework: Framework | None, options: AcceptOptions) -> Step:
    settings = group.settings | {"device": framework.device if framework else None}
    step: Step = {"name": "workload", "timeout": options.timeout}
    if options.run:
        script = f"export ENVBUILD_SETTINGS={shlex.quote(json.dumps(settings))}\n{options.run}"
        return step | {"run": script, "most_output": _MAX_OUTPUT_BYTES}
    # `validate_workload` has checked that the default workload has its framework.
    assert framework
    return step | {"probe": "workload:train", "given": settings | {"framework": framework.as_json()}}


def _explain_failure(result: StepResult, manifest: Manifest, timeout: float) -> str:
    """Says why the workload failed. If the host is at fault, it raises an error, so that no verdict is given."""
    known = diagnose(manifest.annotations.errors, result.error or "", result.output)
    is_host_at_fault = known is not None and known.status == "not-run"
    if is_host_at_fault or result.kind == "NoDevice":
        raise no_device_error(known.cause if known else result.error or "")
    if result.timed_out:
        return f"no answer within {timeout:g} s"
    if known:
        return known.cause
    if result.error:
        return result.error
    last_line = result.stderr.strip().rpartition("\n")[2]
    return last_line[:300] or f"exit status {result.exit_code}"


def _ran_on_another_device(measured: Round, framework: Framework) -> bool:
    if not measured.device:
        return False
    # A workload may report a card's number too, after a colon.
    device_type = measured.device.partition(":")[0]
    return device_type.lower() != framework.device.lower()


def parse_round(output: str) -> Round:
    """Merges the lines that are JSON objects, and ignores other lines. Each `loss` adds a point to the loss curve."""
    merged: dict[str, Any] = {"losses": []}
    for line in output.splitlines():
        record = _json_object(line)
        merged |= record
        # A line may have set `losses` to something that is not a list. The validation below reports that.
        if "loss" in record and isinstance(merged["losses"], list):
            # JSON has no NaN, so a workload may write null for it.
            loss = float("nan") if record["loss"] is None else record["loss"]
            merged["losses"].append(loss)
    return Round.model_validate(merged)


def _json_object(line: str) -> dict[str, Any]:
    if not line.startswith("{"):
        return {}
    try:
        record: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record
