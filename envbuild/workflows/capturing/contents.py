"""Looks inside an image that was made elsewhere, to find its packages and its stack."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.errors import BadInput, Refused
from envbuild.foundation.survey import Survey, survey_text, take_inventory
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name
from envbuild.model.stack import Stack
from envbuild.session import Session


@dataclass(frozen=True)
class Contents:
    stack: Stack
    inventory: Inventory


def look_inside(
    session: Session, reference: str, image_id: str, stacks: Sequence[Stack], python: str | None
) -> Contents:
    """Takes the image's inventory, and chooses among `stacks`. `python` is the value of --python."""
    survey = Survey.parse(survey_text(session.runner, image_id, python))
    interpreter = _find_interpreter(survey, reference, stacks, python)
    inventory = Inventory(os=survey.os, system=survey.system)
    # The version of each stack's SDK that is in the image, by the stack's name.
    sdks: dict[str | None, str | None] = {}
    if interpreter:
        toolchains = [stack.toolchain for stack in stacks]
        try:
            inventory, versions = take_inventory(session.runner, image_id, interpreter, toolchains, thorough=True)
            sdks = {stack.name: version for stack, version in zip(stacks, versions, strict=True)}
        except Refused as error:
            session.progress.warn(f"{error.message} The image is recorded without its Python packages.")

    stack = max(stacks, key=lambda stack: _likelihood(stack, inventory, sdks.get(stack.name)))
    return Contents(stack, inventory.model_copy(update={"sdk": sdks.get(stack.name)}))


def _find_interpreter(survey: Survey, reference: str, stacks: Sequence[Stack], python: str | None) -> str | None:
    """An image may have several Pythons. One that has a package of a stack, such as torch, is preferred."""
    stack_packages = [package for stack in stacks for package in stack.packages]
    interpreter = survey.python(python, stack_packages)
    if python and not interpreter:
        found = ", ".join(path for path, _, _ in survey.pythons) or "none"
        raise BadInput("no-python", f"{reference} has no Python 3.8 or later at {python}.", f"It has: {found}.")
    return interpreter


def _likelihood(stack: Stack, inventory: Inventory, sdk: str | None) -> tuple[bool, bool, bool]:
    """The image's stack is the one whose plugin it has, or else whose SDK it has, or else the one with no card."""
    plugins = {package_name(module) for framework in stack.frameworks for module in framework.imports}
    has_plugin = not plugins.isdisjoint(inventory.packages)
    has_sdk = bool(sdk)
    needs_no_card = not stack.run.reader
    return has_plugin, has_sdk, needs_no_card
