"""Makes the manifest of a cell that was built."""

from envbuild.checks import definitions
from envbuild.checks.pins import pins_of
from envbuild.images.built import Built
from envbuild.model.cell import Spec
from envbuild.model.document import now
from envbuild.model.lock import LockedCell
from envbuild.model.manifest import Annotations, Inventory, Manifest, WheelOrigin
from envbuild.stacks import run_options
from envbuild.version import __version__


def manifest_for(
    name: str, spec: Spec, locked: LockedCell, built: Built, wheels: dict[str, str], foundation: Inventory
) -> Manifest:
    pins = pins_of(locked, spec.removed, wheels, built.inventory, foundation)
    manifest = Manifest(
        name=name,
        cell=spec.cell.name,
        **built.image.as_json(),
        inventory=built.inventory,
        run=run_options.to_record(spec.stack),
        checks=definitions.for_cell(spec, pins, built.inventory),
        built_from=_origins(locked),
        annotations=Annotations(
            created=now(),
            envbuild=__version__,
            stack=spec.stack.name,
            axes=spec.cell.axes,
            verdict=spec.cell.verdict,
            base=locked.foundation.base,
            docker_id=built.docker_id,
            size=built.size,
            inputs={file.file: file.sha256 for file in locked.files},
            paired_driver=spec.settings.paired_driver,
            minimum_driver=spec.settings.minimum_driver,
            errors=spec.stack.errors,
        ),
    )
    return manifest.in_oldest_format()


def _origins(locked: LockedCell) -> dict[str, WheelOrigin]:
    """Lists the wheels that were built from a git commit, or with access to the network."""
    origins = {}
    for wheel in locked.wheels:
        build = wheel.built_from
        if build and (build.git or build.network):
            origins[wheel.name] = WheelOrigin(commit=build.git.commit if build.git else None, network=build.network)
    return origins
