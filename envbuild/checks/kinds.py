"""Turns each kind of check into steps for a container, and judges the results of those steps."""

import random
import re
import shlex
from dataclasses import dataclass
from typing import Any

from envbuild.checks.expectation import is_printed
from envbuild.checks.pins import judge_imports, judge_pins, pins_steps
from envbuild.checks.steps import PlanResult, Step, StepResult
from envbuild.foundation import survey
from envbuild.model import versions
from envbuild.model.evidence import Status
from envbuild.model.manifest import CheckDefinition, Inventory
from envbuild.model.proving import Framework, Kernel, Toolchain

# The size is random, so that a kernel cannot pass by printing a constant.
# The shared generator is not used, because a program that imports envbuild may have seeded it.
_KERNEL_SIZE = random.SystemRandom().randrange(500, 1000)


@dataclass(frozen=True)
class Judged:
    """The verdict on one check."""

    status: Status
    detail: str
    # The step whose output goes into the check's log.
    step: StepResult | None = None
    data: dict[str, Any] | None = None
    remedy: str | None = None


def steps_for(check: CheckDefinition, given: dict[str, Any] | None = None) -> list[Step]:
    """`given` has more arguments for a framework's probe, such as the address of the first node."""
    if check.pins:
        return pins_steps(check.pins, check.timeout)
    if check.toolchain:
        return _toolchain_steps(check, check.toolchain)
    if check.framework:
        arguments = check.framework.as_json() | (given or {})
        # With `after`, the step is skipped if the import hangs, since it would hang too.
        return [_step(check, probe=_probe_name(check.name, check.framework), given=arguments, after="import")]
    if check.kernel:
        return [_step(check, run=_kernel_script(check.kernel), needs_card=True)]
    if check.run:
        return [_step(check, run=check.run, needs_card=check.device)]
    # A testinfra check runs on the host.
    return []


def _step(check: CheckDefinition, **fields: object) -> Step:
    return {"name": check.name, "timeout": check.timeout, **fields}


def _toolchain_steps(check: CheckDefinition, toolchain: Toolchain) -> list[Step]:
    steps = []
    if toolchain.run:
        steps.append(_step(check, run=toolchain.run))
    for index, command in enumerate(survey.sdk_commands(toolchain)):
        steps.append(_step(check, name=f"/sdk/{index}", run=command))
    return steps


def _probe_name(check_name: str, framework: Framework) -> str:
    """Returns MODULE:FUNCTION in the folder `probes`, such as torch_checks:check_train_step."""
    suffix = "collectives" if check_name == "collectives" else "checks"
    return f"{framework.probe}_{suffix}:check_{check_name.replace('-', '_')}"


def _kernel_script(kernel: Kernel) -> str:
    write_source = f"printf %s {shlex.quote(kernel.source)} > {kernel.file}"
    return f'cd "$(mktemp -d)" && {write_source} && ({kernel.build}) && ./kernel {_KERNEL_SIZE}'


def judge(check: CheckDefinition, recorded: Inventory, plan: PlanResult) -> Judged:
    """`recorded` is the inventory in the image's manifest."""
    if check.pins:
        return _judge_pins(check, recorded, plan)
    step = plan.steps.get(check.name)
    if step and step.timed_out:
        return Judged("failed", f"timed out: no answer within {check.timeout:g} s", step)
    if check.toolchain and plan.steps:
        return _judge_toolchain(check, plan, step)
    if not step:
        return _judge_missing_step(check, plan)
    if check.framework:
        return _judge_probe(check.framework.device, step)
    if check.kernel:
        return _judge_command(step, f"sum={_KERNEL_SIZE**2}")
    return _judge_command(step, check.expect)


def _judge_missing_step(check: CheckDefinition, plan: PlanResult) -> Judged:
    import_step = plan.steps.get("import")
    if check.framework and import_step and import_step.timed_out:
        return Judged("not-run", "the import check timed out")
    return Judged("failed", plan.trouble)


def _judge_pins(check: CheckDefinition, recorded: Inventory, plan: PlanResult) -> Judged:
    assert check.pins
    step = plan.steps.get("/packages")
    if not step or step.data is None:
        reason = _why_no_data(step) if step else plan.trouble
        if "unable to find user" in reason:
            remedy = "Create that user with `useradd` in `post_install`, or give `user` a number such as 1000."
            return Judged("failed", f"The image's `user` does not exist. {reason}", step, remedy=remedy)
        return Judged("failed", f"The image's Python cannot list its packages: {reason}", step)
    observed = survey.inventory_of(recorded.interpreter or "", step.data, plan.steps["/system"].stdout)
    result = judge_pins(check.pins, observed, recorded)
    if result.status == "passed" and (check.pins.packages or check.pins.removed):
        step = plan.steps.get("/imports", StepResult("/imports", stderr=plan.trouble))
        if failure := judge_imports(check.pins, step):
            result = failure
    return Judged(result.status, result.detail, step, remedy=result.remedy)


def _why_no_data(step: StepResult) -> str:
    return step.error or step.output[-500:] or "it did not answer in time"


def _judge_toolchain(check: CheckDefinition, plan: PlanResult, step: StepResult | None) -> Judged:
    toolchain = check.toolchain
    assert toolchain
    compiler_version = ""
    if toolchain.run and step:
        if toolchain.expect is not None and not toolchain.expect.strip():
            return _blank_expect(step)
        found = re.search(toolchain.expect or r"\S.*", step.stdout, re.MULTILINE)
        if step.exit_code or not found:
            return Judged("failed", f"`{toolchain.run}` failed: {_last_line(step) or 'it printed nothing'}", step)
        compiler_version = f"; {found[0].strip()}"

    sdk = _sdk_version(toolchain, plan)
    if not sdk:
        commands = "; ".join(reader.run for reader in toolchain.version)
        remedy = "Use a base that holds the whole SDK, or let the stack install it."
        return Judged("failed", f"the SDK's version was not found (tried: {commands})", step, remedy=remedy)
    if check.expect and not versions.is_within(sdk, check.expect):
        detail = f"{toolchain.axis}: the cell says {check.expect}, the image has {sdk}"
        remedy = f"Use a base that holds {toolchain.axis} {check.expect}, or correct the axis."
        return Judged("failed", detail, step, remedy=remedy)
    return Judged("passed", f"{toolchain.axis} {sdk}{compiler_version}", step, data={"sdk": sdk})


def _sdk_version(toolchain: Toolchain, plan: PlanResult) -> str | None:
    outputs = []
    for index in range(len(toolchain.version)):
        step = plan.steps.get(f"/sdk/{index}")
        outputs.append(step.stdout if step else "")
    return survey.read_sdk(toolchain, outputs)


def _judge_probe(device: str, step: StepResult) -> Judged:
    if step.data is not None:
        ran_on = step.data.get("device", "")
        if ran_on.partition(":")[0] != device:
            return Judged("failed", f"it ran on '{ran_on}', not on {device}", step)
        return Judged("passed", f"{step.data['summary']} on {ran_on}", step, data=step.data)
    if step.error and step.kind in ("NoDevice", "TooFewDevices"):
        return Judged("not-run", step.error, step)
    if step.error:
        return Judged("failed", step.error, step)
    exit_code = step.exit_code or 0
    if exit_code < 0:
        return Judged("failed", f"Python was killed by signal {-exit_code} before it answered", step)
    return Judged("failed", f"Python ended with status {exit_code} before it answered", step)


def _judge_command(step: StepResult, expect: str | None) -> Judged:
    if step.exit_code:
        return Judged("failed", f"exit status {step.exit_code}: {_last_line(step)}".rstrip(": "), step)
    if expect is None:
        if step.output.strip():
            return Judged("passed", _last_line(step), step)
        remedy = "End the command with `&& echo ok`, and set `expect: ok`."
        return Judged("failed", "it printed nothing, and an exit status alone proves nothing", step, remedy=remedy)
    expect = expect.strip()
    if not expect:
        return _blank_expect(step)
    if is_printed(expect, step.stdout):
        return Judged("passed", f"printed {expect}", step)
    return Judged("failed", f"expected {expect!r}, and it printed {step.stdout.strip()[-200:]!r}", step)


def _blank_expect(step: StepResult) -> Judged:
    """A matrix or a stack with a blank `expect` is refused, but an older manifest may still have one."""
    remedy = "Set `expect` to what the command prints, and render again."
    return Judged("failed", "its `expect` is blank, which proves nothing", step, remedy=remedy)


def _last_line(step: StepResult) -> str:
    """Prefers stderr if the command failed, and stdout if it succeeded."""
    stdout, stderr = step.stdout.strip(), step.stderr.strip()
    is_stderr_better = bool(step.exit_code and stderr) or not stdout
    text = stderr if is_stderr_better else stdout
    return text.rpartition("\n")[2][:300]
