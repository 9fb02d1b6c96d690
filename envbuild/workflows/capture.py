"""capture: records an image that was made elsewhere."""

from envbuild.checks import definitions
from envbuild.engine.client import EngineImage
from envbuild.errors import BadInput
from envbuild.model.document import now
from envbuild.model.manifest import Annotations, Manifest
from envbuild.model.names import ImageName, slug
from envbuild.results import ShowResult
from envbuild.session import Session
from envbuild.stacks import load_stack, run_options, shipped_names
from envbuild.version import __version__
from envbuild.workflows.capturing.contents import Contents, look_inside
from envbuild.workflows.reading.records import describe
from envbuild.workflows.reading.result import show_result

# An image with no name or no tag gets this in their place.
_FALLBACK_NAME = "captured"


def capture(session: Session, reference: str, stack_name: str | None, python: str | None) -> ShowResult:
    manifest = record_image(session, reference, stack_name, python)
    (record,) = describe(session, [manifest])
    return show_result(record)


def record_image(
    session: Session, reference: str, stack_name: str | None = None, python: str | None = None
) -> Manifest:
    """Makes a manifest for the image, and gives the image its permanent tag on the engine."""
    engine = session.engine
    stack_names = [stack_name] if stack_name else shipped_names()
    stacks = [load_stack(name) for name in stack_names]
    name = _image_name(reference)
    with session.using_store():
        image = _find_or_pull(session, reference, name)
        with session.progress.task(f"taking the inventory of {reference}"):
            contents = look_inside(session, reference, image.id, stacks, python)
        manifest = _manifest(reference, name, image, contents)
        engine.tag(image.id, manifest.image)
        return session.ledger.add_manifest(manifest, latest=True)


def _image_name(reference: str) -> ImageName:
    is_image_id = reference.startswith("sha256:")
    return ImageName(None, _FALLBACK_NAME) if is_image_id else ImageName.parse(reference)


def _find_or_pull(session: Session, reference: str, name: ImageName) -> EngineImage:
    """An image is pulled only if its name has a registry."""
    image = session.engine.inspect(reference)
    if not image and name.registry:
        with session.progress.task(f"pulling {name}"):
            session.engine.pull(name)
        image = session.engine.inspect(reference)
    if not image:
        raise BadInput("no-image", f"The engine has no image {reference}.", "Pull or load it first.")
    return image


def _manifest(reference: str, name: ImageName, image: EngineImage, contents: Contents) -> Manifest:
    stack = contents.stack
    annotations = Annotations(
        created=now(),
        envbuild=__version__,
        stack=stack.name,
        captured_from=reference,
        docker_id=image.id,
        size=image.size,
        errors=stack.errors,
    )
    manifest = Manifest(
        name=name.path,
        cell=slug(name.tag or _FALLBACK_NAME),
        **image.content.as_json(),
        inventory=contents.inventory,
        run=run_options.to_record(stack),
        checks=definitions.for_captured(stack, contents.inventory),
        annotations=annotations,
    )
    return manifest.in_oldest_format()
