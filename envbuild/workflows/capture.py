"""capture: records an image that was made elsewhere."""

from envbuild.checks import definitions
from envbuild.errors import BadInput, Refused
from envbuild.foundation import survey
from envbuild.model.document import now
from envbuild.model.manifest import Annotations, Inventory, Manifest
from envbuild.model.names import ImageName, package_name, slug
from envbuild.model.stack import Stack
from envbuild.results import ShowResult
from envbuild.session import Session
from envbuild.stacks import load_stack, run_options, shipped_names
from envbuild.version import __version__
from envbuild.workflows.reading.records import describe
from envbuild.workflows.reading.result import show_result

_CELL = "captured"


def capture(session: Session, reference: str, stack_name: str | None, python: str | None) -> ShowResult:
    manifest = record_image(session, reference, stack_name, python)
    (record,) = describe(session, [manifest])
    return show_result(record)


def record_image(
    session: Session, reference: str, stack_name: str | None = None, python: str | None = None
) -> Manifest:
    engine = session.engine
    stacks = [load_stack(name) for name in ([stack_name] if stack_name else shipped_names())]
    name = ImageName.parse(reference) if not reference.startswith("sha256:") else ImageName(None, _CELL)
    with session.using_store():
        image = engine.inspect(reference)
        if not image and name.registry:
            with session.progress.task(f"pulling {name}"):
                engine.pull(name)
            image = engine.inspect(reference)
        if not image:
            raise BadInput("no-image", f"The engine has no image {reference}.", "Pull or load it first.")
        with session.progress.task(f"taking the inventory of {reference}"):
            seen = survey.Survey.parse(survey.survey_text(session.runner, image.id, python))
            interpreter = seen.python(python, [package for stack in stacks for package in stack.packages])
            if python and not interpreter:
                found = ", ".join(path for path, _, _ in seen.pythons) or "none"
                raise BadInput("no-python", f"{reference} has no Python 3.8 or later at {python}.", f"It has: {found}.")
            stack, inventory = _look_inside(session, image.id, seen, interpreter, stacks)
        manifest = Manifest(
            name=name.path,
            cell=slug(name.tag or _CELL),
            **image.content.as_json(),
            inventory=inventory,
            run=run_options.to_record(stack),
            checks=definitions.for_captured(stack, inventory),
            annotations=Annotations(
                created=now(),
                envbuild=__version__,
                stack=stack.name,
                captured_from=reference,
                docker_id=image.id,
                size=image.size,
                errors=stack.errors,
            ),
        ).in_oldest_format()
        engine.tag(image.id, manifest.image)
        return session.ledger.add_manifest(manifest, latest=True)


def _look_inside(
    session: Session, image: str, seen: survey.Survey, python: str | None, stacks: list[Stack]
) -> tuple[Stack, Inventory]:
    """The stack is the one whose plugin the image has, or else whose SDK; failing both, the one with no device."""
    inventory = Inventory(os=seen.os, system=seen.system)
    sdks: dict[str | None, str | None] = {}
    if python:
        toolchains = [stack.toolchain for stack in stacks]
        try:
            inventory, versions = survey.take_inventory(session.runner, image, python, toolchains, thorough=True)
            sdks = {stack.name: version for stack, version in zip(stacks, versions, strict=True)}
        except Refused as error:
            session.progress.warn(f"{error.message} The image is recorded without them.")

    def likelihood(stack: Stack) -> tuple[bool, bool, bool]:
        plugins = {package_name(module) for framework in stack.frameworks for module in framework.imports}
        return bool(plugins & inventory.packages.keys()), bool(sdks.get(stack.name)), not stack.run.reader

    stack = max(stacks, key=likelihood)
    return stack, inventory.model_copy(update={"sdk": sdks.get(stack.name)})
