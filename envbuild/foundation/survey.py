"""Looks inside an image, with no device: its OS packages, its Pythons, and what they hold."""

import json
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from envbuild.errors import Refused, Unavailable
from envbuild.model import versions
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name
from envbuild.model.proving import Toolchain
from envbuild.runners.runner import WORK, Access, EngineRunner, Job, run_job
from envbuild.stacks.readers import read_version

PROBES = Path(__file__).parent / "probes"
LAUNCHER = f"{WORK}/launch.py"

_TIMEOUT = 900
_END = "envbuild-end-of-step"
_ANSWERS = f"{WORK}/answers"
_LOOKING = Access(set_up_network=False)


@dataclass
class Survey:
    os: str | None = None
    # The name of its package manager, if envbuild can use that.
    manager: str | None = None
    system: dict[str, str] = field(default_factory=dict)
    # Path, version and package names.
    pythons: list[tuple[str, str, set[str]]] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str) -> "Survey":
        survey = cls()
        rows = [line.split("\t") for line in text.splitlines()]
        native = next((row[1] for row in rows if row[0] == "architecture"), None)
        for row in rows:
            match row:
                case ["os", name]:
                    survey.os = name
                case ["manager", name]:
                    survey.manager = name
                case ["installed", name, version, architecture]:
                    foreign = native and architecture not in ("all", native)
                    survey.system[f"{name}:{architecture}" if foreign else name] = version
                case ["python", path, version, packages] if versions.matches(version, ">=3.8"):
                    survey.pythons.append((path, version, set(map(package_name, packages.split()))))
        return survey

    def python(self, wanted: str | None, valued: Collection[str]) -> str | None:
        """The path of the first fitting interpreter; one that has any of the `valued` packages goes first."""
        fitting = [
            (path, packages)
            for path, version, packages in self.pythons
            if not wanted or (path == wanted if wanted.startswith("/") else versions.is_within(version, wanted))
        ]
        ranked = sorted(fitting, key=lambda python: python[1].isdisjoint(map(package_name, valued)))
        return ranked[0][0] if ranked else None


def survey_script() -> str:
    return (PROBES / "survey.sh").read_text(encoding="utf-8")


def probe_files(*folders: Path) -> dict[str, bytes]:
    """These probes and those in `folders`, as one package in a container."""
    paths = (path for folder in (PROBES, *folders) for path in sorted(folder.glob("*.py")))
    package = {f"{WORK}/envbuild_probes/{path.name}": path.read_bytes() for path in paths}
    return package | {LAUNCHER: (PROBES / "launch.py").read_bytes()}


def survey_text(runner: EngineRunner, image: str, python: str | None = None) -> str:
    """Empty for an image with no shell."""
    named = [python] if python and python.startswith("/") else []
    command = ["/bin/sh", "-c", survey_script(), "sh", "pythons", *named]
    outcome = run_job(runner, Job(image, command, _TIMEOUT, _LOOKING, user="0"))
    if "exec format error" in outcome.output.lower():
        message = f"The engine ({runner.platform}) cannot run this image's platform."
        raise Unavailable("platform", message, "Use an engine of that platform (DOCKER_HOST), or set up QEMU's binfmt.")
    if outcome.exit_code is None and "/bin/sh" not in outcome.output:
        raise Unavailable("engine", f"A container of {image} did not start. {outcome.output}", "Run `envbuild doctor`.")
    return outcome.output if outcome.exit_code == 0 else ""


def _run_commands(runner: EngineRunner, job: Job, commands: Sequence[str]) -> tuple[list[str], Any]:
    """Each command's output, and the answer that a probe among them has left."""
    script = f'for step do /bin/sh -c "$step" < /dev/null; echo "{_END}"; done'
    with runner.created(replace(job, command=["/bin/sh", "-c", script, "sh", *commands])) as container:
        outcome = container.run()
        answer = None
        if outcome.exit_code == 0:
            (answer,) = (json.loads(b"".join(data)) for _, data in container.files_in(_ANSWERS))
    *outputs, rest = outcome.output.split(f"{_END}\n")
    if answer is None:
        why = "it did not answer in time" if outcome.timed_out else "".join([*outputs[:1], rest])[-500:]
        raise Refused(
            "no-inventory", f"The image's Python cannot list its packages: {why}", "Check `python` and `env`."
        )
    return outputs, answer


def ask(
    runner: EngineRunner,
    image: str,
    python: str,
    probe: str,
    *,
    given: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    commands: Sequence[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """A probe's answer, and what each shell command prints in the same container."""
    answer_file = f"{_ANSWERS}/answer.json"
    call = shlex.join([python, "-B", LAUNCHER, "answer", probe, json.dumps(given or {}), answer_file])
    if workdir:
        # A folder that does not exist yet will be empty.
        call = f"cd {shlex.quote(workdir)} 2>/dev/null || cd {_ANSWERS}; {call}"
    sent = probe_files() | {answer_file: b"null"}
    job = Job(image, [], _TIMEOUT, replace(_LOOKING, env=env or {}), sent, user="0")
    outputs, answer = _run_commands(runner, job, [call, *(f"exec 2>/dev/null; {command}" for command in commands)])
    return answer, outputs[1:]


def sdk_commands(toolchain: Toolchain | None) -> list[str]:
    return [reader.run for reader in toolchain.version] if toolchain else []


def read_sdk(toolchain: Toolchain | None, outputs: Iterable[str]) -> str | None:
    return read_version(toolchain.version, outputs) if toolchain else None


def inventory_of(python: str, packages: Mapping[str, Any], survey_output: str) -> Inventory:
    seen = Survey.parse(survey_output)
    return Inventory(os=seen.os, system=seen.system, interpreter=python, **packages)


def take_inventory(
    runner: EngineRunner,
    image: str,
    python: str,
    toolchains: Sequence[Toolchain | None],
    *,
    thorough: bool = False,
    env: Mapping[str, str] | None = None,
) -> tuple[Inventory, list[str | None]]:
    """With the version of each toolchain's SDK. `thorough` hashes every file."""
    commands = [survey_script(), *(command for toolchain in toolchains for command in sdk_commands(toolchain))]
    packages, outputs = ask(
        runner, image, python, "inventory:installed", given={"thorough": thorough}, env=env, commands=commands
    )
    unread = iter(outputs)
    inventory = inventory_of(python, packages, next(unread))
    sdks = [read_sdk(toolchain, list(islice(unread, len(sdk_commands(toolchain))))) for toolchain in toolchains]
    return inventory, sdks


def describe_python(
    runner: EngineRunner,
    image: str,
    python: str,
    env: Mapping[str, str],
    workdir: str | None,
    toolchain: Toolchain | None,
) -> dict[str, Any]:
    answer, outputs = ask(
        runner, image, python, "interpreter:describe", env=env, workdir=workdir, commands=sdk_commands(toolchain)
    )
    return answer | {"sdk": read_sdk(toolchain, outputs)}
