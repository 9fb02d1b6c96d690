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
from envbuild.runners.launch import RunRequest
from envbuild.runners.runner import WORK, Access, Job

_FOLDER = Path(__file__).parent
# Of the host's variables, only these reach Apptainer itself. None of them reaches the container.
_HOST_VARIABLES = (
    *("PATH", "HOME", "USER", "XDG_RUNTIME_DIR"),
    *("APPTAINER_CONFIGDIR", "APPTAINER_TMPDIR", "APPTAINER_UNSQUASH", "APPTAINER_USERNS"),
)


class Bind(NamedTuple):
    source: str
    target: str
    mode: str = "rw"


@dataclass(frozen=True)
class Start:
    sif: Sif
    command: Sequence[str]
    access: Access
    has_network: bool
    binds: Sequence[Bind] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables that Apptainer gets from the host, beside the usual ones.
    host_variables: Sequence[str] = ()

    def script(self, preparation: str = "") -> str:
        """`preparation` is bash that may change the settings, once the script is on its host."""
        parts = [self._settings(), _read("functions.sh"), preparation]
        if isinstance(self.access, CardAccess):
            parts.append(_read("cards.sh"))
        parts.append(_read("start.sh"))
        return "\n".join(part for part in parts if part)

    def _settings(self) -> str:
        options = ["--pwd", self.sif.image.config.get("WorkingDir", "/")]
        if not self.has_network:
            options += ["--net", "--network=none"]
        binds = [*self.binds, *map(parse_volume, self.access.mounts)]
        env = {**self.access.env, **self.env}
        settings: dict[str, str | Sequence[str]] = {
            "sif": str(self.sif.path),
            "command": self.command,
            "options": options,
            "binds": [word for bind in binds for word in bind],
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
    """As bash variables and arrays. This is the only way by which a user's text enters a script."""
    lines = []
    for name, value in settings.items():
        quoted = shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})"
        lines.append(f"{name}={quoted}\n")
    return "".join(lines)


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def start_of_job(sif: Sif, job: Job, work: Path) -> Start:
    """`work` holds the job's files."""
    command = list(job.command)
    if job.through_entrypoint:
        command = command_in(sif.image, command)
    return Start(sif, command, job.access, job.access.network != "none", [Bind(str(work), WORK, "ro")])


def start_of_request(sif: Sif, access: Access, request: RunRequest) -> Start:
    if request.network not in (None, "host", "none"):
        message = f"Apptainer has no network '{request.network}' for an ordinary user."
        raise BadInput("usage", message, "Give --network none, or leave it out for the host's network.")
    command = list(request.command) if request.no_entrypoint else command_in(sif.image, request.command)
    if not command:
        raise BadInput("usage", "There is no command to run.", "Give one after --.")
    wanted = ["TERM", *request.env] if request.has_terminal else request.env
    binds = list(map(parse_volume, request.volumes))
    return Start(sif, command, access, request.network != "none", binds, _variables(wanted))


def command_in(image: Image, words: Sequence[str]) -> list[str]:
    """As Docker puts ENTRYPOINT and CMD together. A SIF's own script for that would expand the words."""
    return [*image.config.get("Entrypoint", []), *(words or image.config.get("Cmd", []))]


def _variables(entries: Sequence[str]) -> dict[str, str]:
    """As for `docker run --env`, where a bare name takes this host's value."""
    env = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not is_variable_name(name):
            raise BadInput("usage", f"Apptainer cannot set a variable named '{name}'.", "Use letters, digits and '_'.")
        if equals:
            env[name] = value
        elif name in os.environ:
            env[name] = os.environ[name]
    return env


def parse_volume(text: str) -> Bind:
    source, _, rest = text.partition(":")
    target, _, mode = rest.partition(":")
    if not source.startswith(("/", ".")) or not target.startswith("/") or mode not in ("", "ro", "rw"):
        hint = "Write SRC:DST or SRC:DST:ro, with two paths. Apptainer has no named volumes."
        raise BadInput("bad-mount", f"'{text}' is not a path that Apptainer can bind.", hint)
    return Bind(os.path.abspath(source), target, mode or "rw")
