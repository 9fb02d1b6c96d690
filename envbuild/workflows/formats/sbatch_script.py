"""show --format sbatch: a job script that runs an environment under Apptainer, and needs no envbuild."""

import shlex
from pathlib import Path

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.model.names import slug
from envbuild.runners.apptainer.cache import Sif
from envbuild.runners.apptainer.script import Start, assignments, command_in
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access
from envbuild.runners.slurm.request import Selector, ask_for_cards, card_options
from envbuild.runners.slurm.scripts import start_script
from envbuild.session import Session
from envbuild.stacks import run_options

# Arguments of the script replace the image's default command, as those of `docker run` do.
_COMMAND_FROM_ARGUMENTS = """\
[ $# = 0 ] || command=("${entrypoint[@]}" "$@")
[ ${#command[@]} != 0 ] || refuse "no command: give one after the name of this script"
"""


def job_script(session: Session, manifest: Manifest, device_request: DeviceRequest, site: Site) -> str:
    for flag in ("--pod-template", "--wait"):
        if flag in site.flags:
            raise BadInput("usage", f"{flag} does not apply to a job script.", "Leave it out.")
    access = _access_to_cards(session, manifest, device_request, site)
    name = slug(manifest.name.rpartition("/")[2])
    # The id in the file's name pins the script to this environment.
    sif = Sif(Path(f"{name}-{manifest.id[:12]}.sif"), manifest.content)
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {option}" for option in _sbatch_options(name, access, site)),
        f"# {manifest.label}. In the folder from which you submit:",
        f"#   envbuild export {manifest.id[:12]} --format sif -o {shlex.quote(str(sif.path))}",
        "#   APPTAINER_BIND=/data sbatch THIS-FILE python /data/train.py",
        _script_body(manifest, sif, access),
    ]
    return "\n".join(lines)


def _access_to_cards(session: Session, manifest: Manifest, device_request: DeviceRequest, site: Site) -> Access:
    device_access = ask_for_cards(run_options.of_manifest(manifest), device_request, site)
    if device_access.obstacle:
        hint = "Add that key to the stack file, and render again."
        raise BadInput("no-runtime", f"There is no job script for {manifest.label}: {device_access.obstacle}.", hint)
    if device_access.notice:
        session.progress.warn(device_access.notice)
    return device_access.access


def _sbatch_options(job_name: str, access: Access, site: Site) -> list[str]:
    selector = Selector.of(site)
    options = [f"--job-name={job_name}", *card_options(access), *selector.feature_options]
    if selector.names:
        options.append(f"--nodelist={selector.names}")
    return options


def _script_body(manifest: Manifest, sif: Sif, access: Access) -> str:
    image = manifest.content
    start = Start(sif, command_in(image, []), access, has_network=True, host_variables=["APPTAINER_BIND"])
    entrypoint = assignments({"entrypoint": image.config.get("Entrypoint", [])})
    return start_script(start, entrypoint + _COMMAND_FROM_ARGUMENTS)
