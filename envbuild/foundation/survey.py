"""Looks inside an image, with no device: its OS packages, its Pythons, and what they hold."""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from envbuild.checks.steps import PROBES, PlanResult, Step, StepResult
from envbuild.errors import Refused, Unavailable
from envbuild.model import versions
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name
from envbuild.model.proving import Toolchain
from envbuild.runners.runner import Access, Job, Runner, run_job
from envbuild.stacks.readers import read_version

_TIMEOUT = 900
_ANSWER, _END = "envbuild-answer:", "envbuild-end-of-step"
_LOOKING = Access(set_up_network=False)


@dataclass
class Survey:
    os: str | None = None
    # The native architecture, where there is apt.
    apt: str | None = None
    system: dict[str, str] = field(default_factory=dict)
    # Path, version and package names.
    pythons: list[tuple[str, str, set[str]]] = field(default_factory=list)
    # Path to the whole of sys.version, for each Python that can unpack wheels.
    builds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Survey":
        survey = cls()
        rows = [line.split("\t") for line in text.splitlines()]
        survey.apt = next((row[1] for row in rows if row[0] == "apt"), None)
        for row in rows:
            match row:
                case ["os", name]:
                    survey.os = name
                case ["installed", name, version, architecture]:
                    foreign = survey.apt and architecture not in ("all", survey.apt)
                    survey.system[f"{name}:{architecture}" if foreign else name] = version
                case ["python", path, version, packages] if versions.matches(version, ">=3.8"):
                    survey.pythons.append((path, version, set(map(package_name, packages.split()))))
                case ["build", path, build]:
                    survey.builds[path] = build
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


def _survey_script() -> str:
    return (PROBES / "survey.sh").read_text(encoding="utf-8")


def _look(runner: Runner, image: str, python: str, steps: Sequence[Step]) -> PlanResult:
    """Like `run_steps`, in two thirds of the time: reading needs no files in the container, and no supervisor."""
    commands = [
        f"exec 2>/dev/null; {step['run']}" if "run" in step else _inventory_command(python, step) for step in steps
    ]
    script = f'for step do /bin/sh -c "$step" < /dev/null; echo "{_END}"; done'
    timeout = min(_TIMEOUT, sum(step["timeout"] for step in steps))
    outcome = run_job(runner, Job(image, ["/bin/sh", "-c", script, "sh", *commands], timeout, _LOOKING, user="0"))
    *outputs, rest = outcome.output.split(f"{_END}\n")
    results = {}
    for step, output in zip(steps, outputs, strict=False):
        answer = re.search(rf"{_ANSWER}(\{{.*\}})", output)
        results[step["name"]] = StepResult(step["name"], stdout=output, data=json.loads(answer[1]) if answer else None)
    return PlanResult(results, "it did not answer in time" if outcome.timed_out else rest[-500:])


def _inventory_command(python: str, step: Step) -> str:
    call = f"{step['probe'].removeprefix('inventory:')}({step.get('given', {})!r})"
    source = (
        f"{(PROBES / 'inventory.py').read_text(encoding='utf-8')}\nimport json\nprint('{_ANSWER}' + json.dumps({call}))"
    )
    # The working folder must not hide the standard library, or add its own packages.
    start = "import sys; sys.path = [folder for folder in sys.path if folder]; exec(sys.argv[1])"
    return f"exec {shlex.join([python, '-B', '-c', start, source])} 2>&1"


def survey_text(runner: Runner, image: str, python: str | None = None) -> str:
    """Empty for an image with no shell."""
    named = [python] if python and python.startswith("/") else []
    command = ["/bin/sh", "-c", _survey_script(), "sh", "pythons", *named]
    outcome = run_job(runner, Job(image, command, _TIMEOUT, _LOOKING, user="0"))
    if "exec format error" in outcome.output.lower():
        message = f"The engine ({runner.platform}) cannot run this image's platform."
        raise Unavailable("platform", message, "Use an engine of that platform (DOCKER_HOST), or set up QEMU's binfmt.")
    if outcome.exit_code is None and "/bin/sh" not in outcome.output:
        raise Unavailable("engine", f"A container of {image} did not start. {outcome.output}", "Run `envbuild doctor`.")
    return outcome.output if outcome.exit_code == 0 else ""


def inventory_steps(
    toolchain: Toolchain | None, timeout: float = _TIMEOUT, *, thorough: bool = False, unpacked: Collection[str] = ()
) -> list[Step]:
    given = {"thorough": thorough, "unpacked": list(unpacked)}
    return [
        {"name": "/system", "run": _survey_script(), "timeout": timeout},
        {"name": "/packages", "probe": "inventory:installed", "given": given, "timeout": timeout},
        *sdk_steps(toolchain, timeout),
    ]


def sdk_steps(toolchain: Toolchain | None, timeout: float, name: str = "sdk") -> list[Step]:
    readers = toolchain.version if toolchain else []
    return [{"name": f"/{name}/{index}", "run": one.run, "timeout": timeout} for index, one in enumerate(readers)]


def read_sdk(toolchain: Toolchain | None, plan: PlanResult, name: str = "sdk") -> str | None:
    readers = toolchain.version if toolchain else []
    results = [plan.steps.get(f"/{name}/{index}") for index in range(len(readers))]
    return read_version(readers, (result.stdout if result else "" for result in results))


def find_sdks(
    runner: Runner, image: str, python: str, toolchains: Mapping[str, Toolchain | None]
) -> dict[str, str | None]:
    steps = [step for name, toolchain in toolchains.items() for step in sdk_steps(toolchain, 60, name)]
    plan = _look(runner, image, python, steps) if steps else PlanResult()
    return {name: read_sdk(toolchain, plan, name) for name, toolchain in toolchains.items()}


def read_inventory(plan: PlanResult, python: str, toolchain: Toolchain | None) -> Inventory:
    packages = _data(plan, "/packages")
    survey = Survey.parse(plan.steps["/system"].stdout)
    return Inventory(os=survey.os, system=survey.system, interpreter=python, sdk=read_sdk(toolchain, plan), **packages)


def take_inventory(
    runner: Runner,
    image: str,
    python: str,
    toolchain: Toolchain | None,
    *,
    thorough: bool = False,
    unpacked: Collection[str] = (),
) -> Inventory:
    """`thorough` hashes every file. `unpacked` names wheels that no later step can have changed."""
    plan = _look(runner, image, python, inventory_steps(toolchain, thorough=thorough, unpacked=unpacked))
    return read_inventory(plan, python, toolchain)


def describe_python(runner: Runner, image: str, python: str) -> dict[str, Any]:
    steps: Sequence[Step] = [{"name": "/python", "probe": "inventory:for_resolving", "timeout": _TIMEOUT}]
    return _data(_look(runner, image, python, steps), "/python")


def _data(plan: PlanResult, name: str) -> dict[str, Any]:
    step = plan.steps.get(name)
    if not step or step.data is None:
        why = (step.error or step.output[-500:] or "it did not answer in time") if step else plan.trouble
        raise Refused(
            "no-inventory", f"The image's Python cannot list its packages: {why}", "Check `python` and `env`."
        )
    return step.data
