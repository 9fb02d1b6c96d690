"""Writes the bash script that starts one container, on this host or on a cluster's node."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from envbuild.errors import BadInput
from envbuild.model.image import Image
from envbuild.runners.apptainer.cache import Sif
from envbuild.runners.apptainer.cards import CardAccess
from envbuild.runners.apptainer.sif import is_variable_name
from envbuild.runners.launch import RunRequest, parse_env_options
from envbuild.runners.runner import WORK, Access, Job

_FOLDER = Path(__file__).parent
# Apptainer itself gets only these of the host's variables. The container gets none of them.
_HOST_VARIABLES = (
    "PATH",
    "HOME",
    "USER",
    "XDG_RUNTIME_DIR",
    "APPTAINER_CONFIGDIR",
    "APPTAINER_TMPDIR",
    "APPTAINER_UNSQUASH",
    "APPTAINER_USERNS",
)


class Bind(NamedTuple):
    source: str
    target: str
    mode: str = "rw"


@dataclass(frozen=True)
class Start:
    """Everything that the script needs to start one container."""

    sif: Sif
    command: Sequence[str]
    access: Access
    has_network: bool
    binds: Sequence[Bind] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # The names of further variables that Apptainer gets from the host.
    host_variables: Sequence[str] = ()

    def script(self, preparation: str = "") -> str:
        """The script sets variables, and then the .sh files of this folder start the container from them.

        `preparation` is bash that runs in between, on the job's host, and may change those variables.
        """
        parts = [self._settings(), _read("functions.sh"), preparation]
        if isinstance(self.access, CardAccess):
            parts.append(_read("cards.sh"))
        parts.append(_read("start.sh"))
        return "\n".join(part for part in parts if part)

    def _settings(self) -> str:
        options = ["--pwd", self.sif.image.config.get("WorkingDir", "/")]
        if not self.has_network:
            options += ["--net", "--network=none"]
        # Bash has no nested arrays, so each bind takes three words of one array.
        bind_words: list[str] = []
        for bind in [*self.binds, *map(parse_volume, self.access.mounts)]:
            bind_words += [bind.source, bind.target, bind.mode]
        env = {**self.access.env, **self.env}
        settings: dict[str, str | Sequence[str]] = {
            "sif": str(self.sif.path),
            "command": self.command,
            "options": options,
            "binds": bind_words,
            "variables": [f"{name}={value}" for name, value in env.items()],
            "host_variables": [*_HOST_VARIABLES, *self.host_variables],
        }
        if isinstance(self.access, CardAccess):
            stack = self.access.stack.apptainer
            settings |= {
                "card_nodes": stack.card_nodes,
                "devices": stack.devices,
                "driver_files": stack.mounts,
                "nv": "yes" if stack.nv else "",
                "visible": stack.visible or "",
                "card_numbers": self.access.chosen,
                "card_positions": (),
            }
        return assignments(settings)


def assignments(settings: Mapping[str, str | Sequence[str]]) -> str:
    """Write settings as bash variables and arrays. A user's text must enter a script only through this function."""
    lines = []
    for name, value in settings.items():
        quoted = shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})"
        lines.append(f"{name}={quoted}\n")
    return "".join(lines)


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def start_of_job(sif: Sif, job: Job, work: Path) -> Start:
    """`work` is the folder on the host that holds the job's files."""
    command = list(job.command)
    if job.through_entrypoint:
        command = command_in(sif.image, command)
    binds = [Bind(str(work), WORK, "ro")]
    return Start(sif, command, job.access, has_network=job.access.network != "none", binds=binds)


def start_of_request(sif: Sif, access: Access, request: RunRequest) -> Start:
    if request.network not in (None, "host", "none"):
        message = f"Apptainer has no network '{request.network}' for an ordinary user."
        raise BadInput("usage", message, "Give --network none, or leave it out for the host's network.")
    command = list(request.command) if request.no_entrypoint else command_in(sif.image, request.command)
    if not command:
        raise BadInput("usage", "There is no command to run.", "Give one after --.")
    binds = [parse_volume(volume) for volume in request.volumes]
    return Start(sif, command, access, has_network=request.network != "none", binds=binds, env=_requested_env(request))


def command_in(image: Image, words: Sequence[str]) -> list[str]:
    """Join ENTRYPOINT with `words` or CMD, as Docker does. A SIF's own run script would shell-expand the words."""
    entrypoint = image.config.get("Entrypoint", [])
    arguments = words or image.config.get("Cmd", [])
    return [*entrypoint, *arguments]


def _requested_env(request: RunRequest) -> dict[str, str]:
    for entry in request.env:
        name = entry.partition("=")[0]
        if not is_variable_name(name):
            raise BadInput("usage", f"Apptainer cannot set a variable named '{name}'.", "Use letters, digits and '_'.")
    if request.has_terminal:
        return parse_env_options(["TERM", *request.env])
    return parse_env_options(request.env)


def parse_volume(text: str) -> Bind:
    source, _, rest = text.partition(":")
    target, _, mode = rest.partition(":")
    if not source.startswith(("/", ".")) or not target.startswith("/") or mode not in ("", "ro", "rw"):
        hint = "Write SRC:DST or SRC:DST:ro, with two paths. Apptainer has no named volumes."
        raise BadInput("bad-mount", f"'{text}' is not a path that Apptainer can bind.", hint)
    return Bind(os.path.abspath(source), target, mode or "rw")
