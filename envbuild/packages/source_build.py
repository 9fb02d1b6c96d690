"""Builds one project in a container of the cell's foundation. A build with the same inputs is not run again."""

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
from envbuild.packages.build_log import build_log
from envbuild.packages.pip import pip_command, pip_wheel
from envbuild.packages.project_sources import HISTORY
from envbuild.packages.source_archive import BuildSystem
from envbuild.runners.runner import WORK, Access, Job, Outcome
from envbuild.tarstream import FIXED_TIME

SOURCE_FOLDER = f"{WORK}/source"
_SCRIPTS = Path(__file__).parent / "scripts"
_HOURS = 24
_OUT = f"{WORK}/out"
# Files that the scripts may leave in that folder, beside the wheel.
_BUILT_SOURCE = "source.tar"
_MORE_REQUIRES = "requires.json"
_READ_TAGS = "read-tags"
# restore_history.py prints this.
_NO_GIT = "The foundation has no git."
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class BuildInputs(Document):
    """These, the foundation and its Python are all that can change the result of a build."""

    archive: Sha256
    # The archive's top folder is unpacked as `folder`.
    top: str
    folder: str
    subdirectory: str
    has_history: bool
    editable: bool
    build_system: BuildSystem
    config_settings: dict[str, str | list[str]]
    # Each set of variables is applied after the one before it, and may refer to that one's values.
    variables: list[dict[str, str]]
    network: bool
    # The wheels that are installed for the build: file name to hash.
    tools: dict[str, Sha256]


class BuildOutput(Document):
    # File name to hash.
    files: dict[str, Sha256]
    # The backend's requirements, if it lacked some of them and therefore built nothing.
    more_requires: list[str] = []

    @property
    def wheel(self) -> str | None:
        wheels = [name for name in self.files if name.endswith(".whl")]
        return wheels[0] if wheels else None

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
                earlier = session.store.recall(key)
                if earlier and all(map(session.store.is_intact, earlier["files"].values())):
                    return BuildOutput.model_validate(earlier)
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
        log = self._log_path(name, inputs)
        with build_log(f"{self.spec.cell.name}: building {name} from source", log, session.progress) as write_log:
            job = Job(
                image.id,
                ["/bin/sh", "-ec", "\n".join(self._shell_lines(inputs))],
                _HOURS * 3600,
                _access(inputs, image.content.env),
                self._files_to_send(inputs),
                user="0",
                on_output=lambda _, data: write_log(data),
            )
            with session.runner.created(job) as container:
                outcome = container.run()
                if outcome.exit_code != 0:
                    raise _build_error(name, inputs, outcome, log)
                hashes = {file: session.store.add(data) for file, data in container.files_in(_OUT)}

        more_requires = []
        if sha256 := hashes.pop(_MORE_REQUIRES, None):
            more_requires = json.loads(session.store.path(sha256).read_bytes())
        output = BuildOutput(files=hashes, more_requires=more_requires)
        if not output.wheel and not output.more_requires:
            raise Refused("source-build", f"The build of {name} made no wheel.", f"Log: {log}")
        return output

    def _log_path(self, name: str, inputs: BuildInputs) -> Path:
        project = f"{name}-{inputs.subdirectory}" if inputs.subdirectory else name
        # The name may be a long URL, whose end says most about the project.
        return self.foundations.log(self.spec).with_name(f"source-{slug(project)[-100:]}.log")

    def _files_to_send(self, inputs: BuildInputs) -> dict[str, Path]:
        """Maps each path in the container to a file on this host."""
        store = self.foundations.session.store
        files = {f"{WORK}/{path.name}": path for path in (*_SCRIPTS.glob("*.py"), pip_wheel())}
        files |= {f"{WORK}/wheels/{file}": store.path(sha256) for file, sha256 in inputs.tools.items()}
        files[f"{WORK}/archive"] = store.path(inputs.archive)
        return files

    def _shell_lines(self, inputs: BuildInputs) -> Iterator[str]:
        yield f"mkdir {_OUT}"
        yield _script("build_environment", ENVIRONMENT, python=self.python)
        if inputs.tools:
            options = "-q --no-compile --no-index --no-deps --ignore-installed"
            yield f"{pip_command(ENVIRONMENT_PYTHON, WORK)} install {options} {WORK}/wheels/*.whl"
        yield f'export PATH="{ENVIRONMENT}/bin:$PATH"'

        yield _script("unpack_source", f"{WORK}/archive", inputs.top, inputs.folder)
        if inputs.has_history:
            history = f"{inputs.folder}/{HISTORY}"
            yield _script("restore_history", history, inputs.folder, f"{ENVIRONMENT}/bin", f"{_OUT}/{_READ_TAGS}")

        kind = "editable" if inputs.editable else "wheel"
        request = inputs.build_system.model_dump() | {"kind": kind, "config_settings": inputs.config_settings}
        yield _script("build_wheel", posixpath.join(inputs.folder, inputs.subdirectory), _OUT, json.dumps(request))
        if inputs.editable:
            # If the backend only asked for more packages, there is no built source to pack.
            pack_source = _script("pack_source", inputs.folder, f"{_OUT}/{_BUILT_SOURCE}")
            yield f"[ -e {_OUT}/{_MORE_REQUIRES} ] || {pack_source}"


def _script(name: str, *arguments: str, python: str = ENVIRONMENT_PYTHON) -> str:
    """The shell command that runs a file of the folder `scripts`."""
    return shlex.join([python, "-B", f"{WORK}/{name}.py", *arguments])


def _access(inputs: BuildInputs, image_env: dict[str, str]) -> Access:
    env = image_env | {"SOURCE_DATE_EPOCH": str(FIXED_TIME), "PYTHONUNBUFFERED": "1"}
    if inputs.network:
        proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
        env |= quote_proxy_variables(proxies)
    for variables in inputs.variables:
        env = with_variables(env, variables)
    return Access(env=env, network="host" if inputs.network else "none")


def _build_error(name: str, inputs: BuildInputs, outcome: Outcome, log: Path) -> Refused:
    if outcome.timed_out:
        return Refused("source-build", f"The build of {name} was stopped after {_HOURS} hours.", f"Log: {log}")
    hints = ["Add what it needs to `system` or its `build_requires`, or pin a version with a wheel."]
    if _NO_GIT in outcome.output:
        hints.append("If it takes its version from git, `system` needs git.")
    if not inputs.network:
        hints.append("If it downloads, its entry needs `network: true`.")
    hints.append(f"Log: {log}")
    last_lines = "\n".join(f"  {line}" for line in outcome.output.strip().splitlines()[-8:])
    return Refused("source-build", f"{name} could not be built from source:\n{last_lines}", " ".join(hints))
