"""Lists the checks of an environment: those that envbuild has built in, and those that the matrix adds."""

from collections.abc import Collection, Mapping

from envbuild.documents.text import read_text
from envbuild.model.cell import Spec
from envbuild.model.manifest import CheckDefinition, Inventory, Pins
from envbuild.model.names import package_name
from envbuild.model.proving import Framework
from envbuild.model.stack import Stack

_DEFAULT_TIMEOUT = 180.0
_FRAMEWORK_CHECKS = ("import", "matmul", "train-step")
# These run only when they are asked for, as by `test --full`.
_OPTIONAL_CHECKS = {"torch": ("amp", "collectives", "p2p"), "mindspore": ()}


def for_cell(spec: Spec, pins: Pins, inventory: Inventory) -> list[CheckDefinition]:
    stack = spec.stack
    timeouts = {check.name: check.timeout for check in spec.settings.checks if check.timeout}
    sdk = spec.cell.axes.get(stack.toolchain.axis) if stack.toolchain else None
    checks = _built_in_checks(stack, _framework_of_cell(spec, inventory), pins, sdk=sdk, timeouts=timeouts)
    if spec.is_sdk_only:
        # With no framework, only `compile` shows that the image can use a card.
        checks = [check.model_copy(update={"optional": False}) for check in checks]
    checks += _matrix_checks(spec)

    model = _card_model(spec)
    return [check.model_copy(update={"model": model}) if check.device else check for check in checks]


def for_captured(stack: Stack, inventory: Inventory) -> list[CheckDefinition]:
    framework = _installed_framework(stack, inventory.packages)
    return _built_in_checks(stack, framework, Pins(), sdk=inventory.sdk, timeouts={})


def _card_model(spec: Spec) -> str | None:
    """Returns the model of card that the cell is for, if one of its axes names a model."""
    for name, axis in spec.stack.axes.items():
        if axis.device and name in spec.cell.axes:
            return spec.cell.axes[name]
    return None


def _matrix_checks(spec: Spec) -> list[CheckDefinition]:
    checks = []
    for check in spec.settings.checks:
        # An entry with neither key only sets the timeout of a built-in check.
        if not (check.run or check.testinfra):
            continue
        checks.append(
            CheckDefinition(
                name=check.name,
                timeout=check.timeout or _DEFAULT_TIMEOUT,
                device=check.device,
                run=check.run,
                expect=check.expect,
                testinfra=read_text(spec.path(check.testinfra)) if check.testinfra else check.testinfra,
            )
        )
    return checks


def _framework_of_cell(spec: Spec, inventory: Inventory) -> Framework | None:
    if spec.is_sdk_only:
        return None
    for framework in spec.stack.frameworks:
        if spec.cell.axes.keys() & framework.axes:
            return framework
    # On a stack with cards, a framework that came with the base must be checked as well.
    packages = inventory.packages if spec.stack.run.reader else ()
    return _installed_framework(spec.stack, packages)


def _installed_framework(stack: Stack, packages: Collection[str]) -> Framework | None:
    for framework in stack.frameworks:
        modules = (framework.probe, *framework.imports)
        if framework.always or all(package_name(module) in packages for module in modules):
            return framework
    return None


def _built_in_checks(
    stack: Stack, framework: Framework | None, pins: Pins, *, sdk: str | None, timeouts: Mapping[str, float]
) -> list[CheckDefinition]:
    def define(name: str, **details: object) -> CheckDefinition:
        timeout = timeouts.get(name, _DEFAULT_TIMEOUT)
        return CheckDefinition.model_validate({"name": name, "timeout": timeout, **details})

    checks = [define("pins", device=False, pins=pins)]
    if stack.toolchain:
        checks.append(define("toolchain", device=False, toolchain=stack.toolchain, expect=sdk))
    if framework:
        checks += [define(name, framework=framework) for name in _FRAMEWORK_CHECKS]
    if stack.kernel:
        checks.append(define("compile", optional=True, kernel=stack.kernel))
    if framework:
        for name in _OPTIONAL_CHECKS[framework.probe]:
            if name == "collectives" and not framework.backend:
                continue
            checks.append(define(name, optional=True, framework=framework))
    return checks
