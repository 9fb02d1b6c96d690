"""run: the command that starts an environment with its runtime, devices and options."""

from collections.abc import Sequence
from dataclasses import replace

from envbuild.errors import Unavailable
from envbuild.model.manifest import Manifest
from envbuild.releases.copies import ensure_image
from envbuild.runners.runner import DeviceRequest
from envbuild.session import Session


def run_command(
    session: Session, manifest: Manifest, wish: DeviceRequest, options: Sequence[str], command: Sequence[str]
) -> list[str]:
    """`options` go to `docker run` as they are."""
    with session.using_store():
        ensure_image(session, manifest)
    reach = session.runner.device_access(manifest.image, manifest.run, wish)
    if reach.obstacle and wish.runtime != session.runner.plain_runtime:
        hint = "Run `envbuild doctor --stack STACK`. To start it with no card, give --runtime runc."
        raise Unavailable("no-runtime", f"{manifest.label} cannot start: {reach.obstacle}.", hint)
    if reach.notice:
        session.progress.warn(reach.notice)
    access = replace(reach.access, runtime=reach.access.runtime or wish.runtime)
    return session.runner.command_line(manifest.image, access, options, command)
