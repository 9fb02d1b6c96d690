"""Builds with the docker command, because Docker's Python SDK cannot use BuildKit."""

import subprocess
from dataclasses import dataclass

from envbuild.buildkit.build import BUILD_SECONDS, Build, BuildOptions, raise_if_disk_full
from envbuild.engine.docker import DockerEngine
from envbuild.engine.endpoint import docker_program
from envbuild.errors import Unavailable
from envbuild.processes import run_to_end

_HELP_SECONDS = 30
# These would change the image, or send the build to another builder.
_DROPPED_VARIABLES = ("SOURCE_DATE_EPOCH", "BUILDX_BUILDER")
_VARIABLES = {
    "DOCKER_BUILDKIT": "1",
    # Attestations wrap the image in an index, and a registry's clean-up deletes the children of an index.
    "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
    "BUILDX_GIT_INFO": "0",
}


@dataclass(frozen=True)
class DockerBuilder:
    engine: DockerEngine

    def program(self) -> str:
        return buildkit_program(self.engine)

    def require(self, options: BuildOptions) -> None:
        _require_buildkit(self.engine)

    def build(self, build: Build) -> None:
        self.require(build.options)
        command = [docker_program(), *_arguments(build)]
        build.log.parent.mkdir(parents=True, exist_ok=True)
        with build.log.open("ab") as log:
            log_offset = log.tell()
            try:
                exit_code = run_to_end(command, _environment(self.engine), log, BUILD_SECONDS)
            except subprocess.TimeoutExpired:
                raise build.timeout_error() from None
        if exit_code != 0:
            output = build.output_since(log_offset)
            self._raise_if_host_is_at_fault(build, output)
            raise build.step_error(_failed_step_output(output))

    def _raise_if_host_is_at_fault(self, build: Build, output: str) -> None:
        # Asking docker whether it has BuildKit takes as long as a cached build, so it is asked only after a failure.
        buildkit_program(self.engine, buildx=build.options.needs_buildx)
        raise_if_disk_full(output, self.engine.endpoint)
        with self.engine.translating_errors():
            self.engine.api.ping()


def buildkit_program(engine: DockerEngine, *, buildx: bool = False) -> str:
    """Returns the path of the docker command, or raises if it cannot use BuildKit.

    From Docker 23 on, BuildKit needs the buildx plugin.
    """
    _require_buildkit(engine)
    program = docker_program()
    subcommand = ["buildx", "build"] if buildx else ["build"]
    command = [program, *subcommand, "--help"]
    try:
        result = subprocess.run(
            command, env=_environment(engine), capture_output=True, timeout=_HELP_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        message = f"`{' '.join(command)}` gave no answer within {_HELP_SECONDS} s."
        raise Unavailable("no-engine", message, "Check the engine, and restart Docker if it hangs.") from None
    # Only BuildKit has this flag.
    if b"--secret" not in result.stdout:
        feature = "buildx" if buildx else "BuildKit"
        hint = "Install the buildx plugin (docker-buildx or docker-buildx-plugin), or put another docker first on PATH."
        raise Unavailable("no-buildkit", f"{program} cannot build with {feature}.", hint)
    return program


def _require_buildkit(engine: DockerEngine) -> None:
    version = engine.info["ServerVersion"]
    major = version.partition(".")[0]
    # A development build of Docker has the version `dev` or 0.0.0, and is accepted.
    if major.isdigit() and 0 < int(major) < 20:
        message = f"Docker {version} has no BuildKit that can mount files into a step."
        raise Unavailable("no-buildkit", message, "Upgrade the engine to 20.10 or later.")


def _environment(engine: DockerEngine) -> dict[str, str]:
    inherited = {name: value for name, value in engine.env.items() if name not in _DROPPED_VARIABLES}
    return inherited | _VARIABLES


def _arguments(build: Build) -> list[str]:
    options = build.options
    arguments = ["buildx", "build", "--load"] if options.needs_buildx else ["build"]
    if options.builder:
        arguments.append(f"--builder={options.builder}")
    arguments += [f"--cache-from={cache}" for cache in options.cache_from]
    arguments += [f"--cache-to={cache}" for cache in options.cache_to]
    return [
        *arguments,
        f"--build-arg=BASE={build.base}",
        "--network=none",
        "--progress=plain",
        f"--platform={build.platform}",
        f"--tag={build.tag}",
        f"--file={build.dockerfile.absolute()}",
        str(build.context.absolute()),
    ]


def _failed_step_output(output: str) -> list[str]:
    """BuildKit repeats the failed step and its last output between two lines of dashes."""
    sections = output.split("\n------\n")
    if len(sections) < 3:
        return output.strip().splitlines()
    lines = sections[1].strip().splitlines()
    if len(lines) == 1:
        # A COPY prints nothing, so only BuildKit's last line says why it failed.
        lines += sections[-1].strip().splitlines()[-1:]
    return lines
