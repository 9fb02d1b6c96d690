"""run: the command that starts an environment with its runtime, devices and options."""

from collections.abc import Sequence

from envbuild.checks.access import Wish, reach_devices
from envbuild.engine.build import docker_programs
from envbuild.errors import Unavailable
from envbuild.model.manifest import Manifest
from envbuild.workflows.custody import ensure_image
from envbuild.workflows.session import Session


def run_command(
    session: Session, manifest: Manifest, wish: Wish, options: Sequence[str], command: Sequence[str]
) -> list[str]:
    """`options` go to `docker run` as they are."""
    with session.using_store():
        ensure_image(session, manifest)
    reach = reach_devices(session.engine, manifest.image, manifest.run, wish)
    if reach.obstacle:
        hint = "Run `envbuild doctor --stack STACK`. To start it with no card, give --runtime runc."
        raise Unavailable("no-runtime", f"{manifest.label} cannot start: {reach.obstacle}.", hint)
    if reach.notice:
        session.progress.warn(reach.notice)
    docker_programs()
    return ["docker", "run", "--rm", "--pull=never", *reach.access.cli_options(), *options, manifest.image, *command]
