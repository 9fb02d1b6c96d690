"""run: the command that starts an environment with its runtime, devices and options."""

from collections.abc import Sequence
from dataclasses import replace

from envbuild.buildkit.build import docker_programs
from envbuild.errors import Unavailable
from envbuild.model.manifest import Manifest
from envbuild.releases.copies import ensure_image
from envbuild.runners.docker_devices import Wish, reach_devices
from envbuild.session import Session


def run_command(
    session: Session, manifest: Manifest, wish: Wish, options: Sequence[str], command: Sequence[str]
) -> list[str]:
    """`options` go to `docker run` as they are."""
    with session.using_store():
        ensure_image(session, manifest)
    reach = reach_devices(session.engine, manifest.image, manifest.run, wish)
    if reach.obstacle and wish.runtime != session.engine.plain_runtime:
        hint = "Run `envbuild doctor --stack STACK`. To start it with no card, give --runtime runc."
        raise Unavailable("no-runtime", f"{manifest.label} cannot start: {reach.obstacle}.", hint)
    if reach.notice:
        session.progress.warn(reach.notice)
    docker_programs()
    access = replace(reach.access, runtime=reach.access.runtime or wish.runtime)
    return ["docker", "run", "--rm", "--pull=never", *access.cli_options(), *options, manifest.image, *command]
