"""Runs one build from source in the cell's foundation, unless one with the same inputs has run before."""

import json
import os
import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild.buildkit.templating import with_variables
from envbuild.errors import Refused, Unavailable
from envbuild.foundation.foundations import Foundations
from envbuild.model.cell import Spec
from envbuild.model.document import Document, Sha256, digest_of
from envbuild.model.lock import Foundation
from envbuild.model.names import ENVIRONMENT, ENVIRONMENT_PYTHON, slug
from envbuild.model.proxies import quote_proxy_variables
from envbuild.packages.build_log import logged
from envbuild.packages.pip import pip_command, pip_wheel
from envbuild.packages.project_sources import HISTORY
from envbuild.packages.source_archive import BuildSystem
from envbuild.runners.runner import WORK, Access, Job, Outcome
from envbuild.tarstream import FIXED_TIME

SOURCE_FOLDER = f"{WORK}/source"
_SCRIPTS = Path(__file__).parent / "scripts"
_HOURS = 24
_OUT = f"{WORK}/out"
_BUILT_SOURCE, _MORE_REQUIRES, _READ_TAGS = "source.tar", "requires.json", "read-tags"
_NO_GIT = "The foundation has no git."
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class BuildInputs(Document):
    """With the foundation and its Python, all that can change what a build makes."""

    archive: Sha256
    # The archive's top folder, and where that goes.
    top: str
    folder: str
    subdirectory: str
    has_history: bool
    editable: bool
    build_system: BuildSystem
    config_settings: dict[str, str | list[str]]
    # Each is set over the one before it, and may mention its values.
    variables: list[dict[str, str]]
    network: bool
    # The wheels that are installed for the build: file name to hash.
    tools: dict[str, Sha256]


class BuildOutput(Document):
    # File name to hash.
    files: dict[str, Sha256]
    # What the backend asked for, if it was not given all of that and so built nothing.
    more_requires: list[str] = []

    @property
    def wheel(self) -> str | None:
        return next((name for name in self.files if name.endswith(".whl")), None)

    @property
    def built_source(self) -> str | None:
        return self.files.get(_BUILT_SOURCE)

    @property
    def read_tags(self) -> bool:
        return _READ_TAGS in self.files


@dataclass(frozen=True)
class SourceBuilder:
    foundations: Foundations
    spec: Spec
    foundation: Foundation
    python: str

    def build(self, name: str, inputs: BuildInputs) -> BuildOutput:
        session = self.foundations.session
        key = digest_of(["build", inputs.as_json(), self.foundations.key(self.spec, self.foundation), self.python])

        def recall_or_build() -> BuildOutput:
            with session.lock(key, f"another build of {name}", seconds=_HOURS * 3600):
                known = session.store.recall(key)
                if known and all(map(session.store.is_intact, known["files"].values())):
                    return BuildOutput.model_validate(known)
                output = self._run(name, inputs)
                session.store.remember(key, output.compact())
                return output

        return session.once.do(key, recall_or_build)

    def _run(self, name: str, inputs: BuildInputs) -> BuildOutput:
        session = self.foundations.session
        if inputs.network and self.foundations.offline:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"{name} must be built, and its entry has `network: true`.", hint)
        image = self.foundations.image(self.spec, self.foundation)
        access = _access(inputs, image.content.env)
        sent = {f"{WORK}/{script.name}": script for script in (*_SCRIPTS.glob("*.py"), pip_wheel())}
        sent |= {f"{WORK}/wheels/{file}": session.store.path(sha256) for file, sha256 in inputs.tools.items()}
        sent[f"{WORK}/archive"] = session.store.path(inputs.archive)
        command = ["/bin/sh", "-ec", "\n".join(self._script(inputs))]

        project = f"{name}-{inputs.subdirectory}" if inputs.subdirectory else name
        log = self.foundations.log(self.spec).with_name(f"source-{slug(project)[-100:]}.log")
        with logged(f"{self.spec.cell.name}: building {name} from source", log, session.progress) as take:
            job = Job(image.id, command, _HOURS * 3600, access, sent, user="0", on_output=lambda _, data: take(data))
            with session.runner.created(job) as container:
                outcome = container.run()
                if outcome.exit_code != 0:
                    raise _failure(name, inputs, outcome, log)
                made = {file: session.store.add(data) for file, data in container.files_in(_OUT)}

        asked = made.pop(_MORE_REQUIRES, None)
        output = BuildOutput(
            files=made, more_requires=json.loads(session.store.path(asked).read_bytes()) if asked else []
        )
        if not (output.wheel or output.more_requires):
            raise Refused("source-build", f"The build of {name} made no wheel.", f"Log: {log}")
        return output

    def _script(self, inputs: BuildInputs) -> Iterator[str]:
        def script(name: str, *arguments: str, python: str = ENVIRONMENT_PYTHON) -> str:
            return shlex.join([python, "-B", f"{WORK}/{name}.py", *arguments])

        yield f"mkdir {_OUT}"
        yield script("build_environment", ENVIRONMENT, python=self.python)
        if inputs.tools:
            options = "-q --no-compile --no-index --no-deps --ignore-installed"
            yield f"{pip_command(ENVIRONMENT_PYTHON, WORK)} install {options} {WORK}/wheels/*.whl"
        yield f'export PATH="{ENVIRONMENT}/bin:$PATH"'
        yield script("unpack_source", f"{WORK}/archive", inputs.top, inputs.folder)
        if inputs.has_history:
            history = f"{inputs.folder}/{HISTORY}"
            yield script("restore_history", history, inputs.folder, f"{ENVIRONMENT}/bin", f"{_OUT}/{_READ_TAGS}")

        kind = "editable" if inputs.editable else "wheel"
        request = inputs.build_system.model_dump() | {"kind": kind, "config_settings": inputs.config_settings}
        yield script("build_wheel", posixpath.join(inputs.folder, inputs.subdirectory), _OUT, json.dumps(request))
        if inputs.editable:
            yield f"[ -e {_OUT}/{_MORE_REQUIRES} ] || " + script(
                "pack_source", inputs.folder, f"{_OUT}/{_BUILT_SOURCE}"
            )


def _access(inputs: BuildInputs, inherited: dict[str, str]) -> Access:
    variables = inherited | {"SOURCE_DATE_EPOCH": str(FIXED_TIME), "PYTHONUNBUFFERED": "1"}
    if inputs.network:
        variables |= {
            name: value for name, value in quote_proxy_variables(os.environ).items() if name.lower() in _PROXIES
        }
    for written in inputs.variables:
        variables = with_variables(variables, written)
    return Access(env=variables, network="host" if inputs.network else "none")


def _failure(name: str, inputs: BuildInputs, outcome: Outcome, log: Path) -> Refused:
    if outcome.timed_out:
        return Refused("source-build", f"The build of {name} was stopped after {_HOURS} hours.", f"Log: {log}")
    last = "\n".join(f"  {line}" for line in outcome.output.strip().splitlines()[-8:])
    hints = ["Add what it needs to `system` or its `build_requires`, or pin a version with a wheel."]
    if _NO_GIT in outcome.output:
        hints.append("If it takes its version from git, `system` needs git.")
    if not inputs.network:
        hints.append("If it downloads, its entry needs `network: true`.")
    return Refused("source-build", f"{name} could not be built from source:\n{last}", " ".join([*hints, f"Log: {log}"]))
