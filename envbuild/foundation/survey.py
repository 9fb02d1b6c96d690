"""Runs probes in an image, with no device, to find its OS packages, its Pythons and their packages."""

import json
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from envbuild.errors import Refused, Unavailable
from envbuild.model import versions
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name
from envbuild.model.proving import Toolchain
from envbuild.runners.runner import WORK, Access, EngineRunner, Job, run_job
from envbuild.stacks.readers import read_version

PROBES = Path(__file__).parent / "probes"
LAUNCHER = f"{WORK}/launch.py"

_TIMEOUT_SECONDS = 900
_END_OF_STEP = "envbuild-end-of-step"
# This script runs each of its arguments as a shell command, and prints a marker line after each.
_RUN_STEPS = f'for step do /bin/sh -c "$step" < /dev/null; echo "{_END_OF_STEP}"; done'
_ANSWER_FOLDER = f"{WORK}/answers"
_ANSWER_FILE = f"{_ANSWER_FOLDER}/answer.json"
_ACCESS = Access(set_up_network=False)


class FoundPython(NamedTuple):
    path: str
    version: str
    # The names of its packages.
    packages: set[str]

    def matches(self, request: str | None) -> bool:
        """`request` is the matrix's `python`: a path, a version, or None for any Python."""
        if not request:
            return True
        if request.startswith("/"):
            return self.path == request
        return versions.is_within(self.version, request)


@dataclass
class Survey:
    """What probes/survey.sh reports about an image."""

    os: str | None = None
    # This is `apt` or `dnf`, or None if the image has no package manager that envbuild can use.
    manager: str | None = None
    # The version of each OS package.
    system: dict[str, str] = field(default_factory=dict)
    pythons: list[FoundPython] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str) -> "Survey":
        survey = cls()
        rows = [line.split("\t") for line in text.splitlines()]
        native_architecture = _native_architecture(rows)
        for row in rows:
            match row:
                case ["os", name]:
                    survey.os = name
                case ["manager", name]:
                    survey.manager = name
                case ["installed", name, version, architecture]:
                    # As in dpkg, a package for another architecture is called NAME:ARCHITECTURE.
                    if native_architecture and architecture not in ("all", native_architecture):
                        name = f"{name}:{architecture}"
                    survey.system[name] = version
                case ["python", path, version, packages] if versions.matches(version, ">=3.8"):
                    names = {package_name(package) for package in packages.split()}
                    survey.pythons.append(FoundPython(path, version, names))
        return survey

    def python(self, request: str | None, preferred_packages: Collection[str]) -> str | None:
        """Return the path of the first Python that matches. A Python with any of the preferred packages goes first."""
        candidates = [python for python in self.pythons if python.matches(request)]
        preferred = {package_name(name) for name in preferred_packages}
        for python in candidates:
            if python.packages & preferred:
                return python.path
        return candidates[0].path if candidates else None


def _native_architecture(rows: Iterable[list[str]]) -> str | None:
    for row in rows:
        if row[0] == "architecture":
            return row[1]
    return None


def survey_script() -> str:
    return (PROBES / "survey.sh").read_text(encoding="utf-8")


def probe_files(*folders: Path) -> dict[str, bytes]:
    """Return the files for a container: the foundation's probes and those in `folders`, as one Python package."""
    job_files = {}
    for folder in (PROBES, *folders):
        for path in sorted(folder.glob("*.py")):
            job_files[f"{WORK}/envbuild_probes/{path.name}"] = path.read_bytes()
    job_files[LAUNCHER] = (PROBES / "launch.py").read_bytes()
    return job_files


def survey_text(runner: EngineRunner, image: str, python: str | None = None) -> str:
    """Run survey.sh and return its output, which is empty if the image has no shell."""
    command = ["/bin/sh", "-c", survey_script(), "sh", "pythons"]
    if python and python.startswith("/"):
        command.append(python)
    outcome = run_job(runner, Job(image, command, timeout=_TIMEOUT_SECONDS, access=_ACCESS, user="0"))
    if "exec format error" in outcome.output.lower():
        message = f"The engine ({runner.platform}) cannot run this image's platform."
        raise Unavailable("platform", message, "Use an engine of that platform (DOCKER_HOST), or set up QEMU's binfmt.")
    # When the shell is missing, the engine's error names it. That is not a fault of the engine.
    if outcome.exit_code is None and "/bin/sh" not in outcome.output:
        raise Unavailable("engine", f"A container of {image} did not start. {outcome.output}", "Run `envbuild doctor`.")
    return outcome.output if outcome.exit_code == 0 else ""


class ProbeResult(NamedTuple):
    answer: dict[str, Any]
    # What each of the extra shell commands printed.
    outputs: list[str]


def run_probe(
    runner: EngineRunner,
    image: str,
    python: str,
    probe: str,
    *,
    arguments: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    commands: Sequence[str] = (),
) -> ProbeResult:
    """Run the probe MODULE:FUNCTION with the image's Python, and then the shell `commands` in the same container."""
    call = shlex.join([python, "-B", LAUNCHER, "answer", probe, json.dumps(arguments or {}), _ANSWER_FILE])
    if workdir:
        # If the working folder does not exist yet, it will be empty. So a folder with no modules stands in for it.
        call = f"cd {shlex.quote(workdir)} 2>/dev/null || cd {_ANSWER_FOLDER}; {call}"
    quiet_commands = [f"exec 2>/dev/null; {command}" for command in commands]
    job = Job(
        image,
        ["/bin/sh", "-c", _RUN_STEPS, "sh", call, *quiet_commands],
        timeout=_TIMEOUT_SECONDS,
        access=replace(_ACCESS, env=env or {}),
        # The answer stays `null` if the probe fails.
        files=probe_files() | {_ANSWER_FILE: b"null"},
        user="0",
    )
    return _run_probe_job(runner, job)


def _run_probe_job(runner: EngineRunner, job: Job) -> ProbeResult:
    answer = None
    with runner.created(job) as container:
        outcome = container.run()
        if outcome.exit_code == 0:
            for _, data in container.files_in(_ANSWER_FOLDER):
                answer = json.loads(b"".join(data))
    # The first step is the probe, and the others are the commands.
    *outputs, unfinished = outcome.output.split(f"{_END_OF_STEP}\n")
    if answer is not None:
        return ProbeResult(answer, outputs[1:])

    probe_output = outputs[0] if outputs else ""
    why = "it did not answer in time" if outcome.timed_out else (probe_output + unfinished)[-500:]
    raise Refused("no-inventory", f"The image's Python cannot list its packages: {why}", "Check `python` and `env`.")


def sdk_commands(toolchain: Toolchain | None) -> list[str]:
    """Return the shell commands that print the SDK's version."""
    return [reader.run for reader in toolchain.version] if toolchain else []


def read_sdk(toolchain: Toolchain | None, outputs: Iterable[str]) -> str | None:
    """Find the SDK's version in the outputs of `sdk_commands`."""
    return read_version(toolchain.version, outputs) if toolchain else None


def inventory_of(python: str, packages: Mapping[str, Any], survey_output: str) -> Inventory:
    """Join the answer of the inventory probe and the output of survey.sh."""
    survey = Survey.parse(survey_output)
    return Inventory(os=survey.os, system=survey.system, interpreter=python, **packages)


def take_inventory(
    runner: EngineRunner,
    image: str,
    python: str,
    toolchains: Sequence[Toolchain | None],
    *,
    thorough: bool = False,
    env: Mapping[str, str] | None = None,
) -> tuple[Inventory, list[str | None]]:
    """Return the image's inventory, and the version of each toolchain's SDK. `thorough` hashes every file."""
    commands = [survey_script()]
    for toolchain in toolchains:
        commands += sdk_commands(toolchain)
    result = run_probe(
        runner, image, python, "inventory:installed", arguments={"thorough": thorough}, env=env, commands=commands
    )

    survey_output, *sdk_outputs = result.outputs
    sdk_versions = []
    for toolchain in toolchains:
        count = len(sdk_commands(toolchain))
        sdk_versions.append(read_sdk(toolchain, sdk_outputs[:count]))
        sdk_outputs = sdk_outputs[count:]
    return inventory_of(python, result.answer, survey_output), sdk_versions


def describe_python(
    runner: EngineRunner,
    image: str,
    python: str,
    *,
    env: Mapping[str, str],
    workdir: str | None,
    toolchain: Toolchain | None,
) -> dict[str, Any]:
    """Return the fields of `descriptions.Python`."""
    result = run_probe(
        runner, image, python, "interpreter:describe", env=env, workdir=workdir, commands=sdk_commands(toolchain)
    )
    return result.answer | {"sdk": read_sdk(toolchain, result.outputs)}
