"""Builds with the docker CLI, since the SDK has no BuildKit."""

import subprocess
from dataclasses import dataclass

from envbuild.buildkit.build import BUILD_SECONDS, Build, BuildOptions
from envbuild.engine.docker import DockerEngine
from envbuild.engine.endpoint import docker_program
from envbuild.errors import Unavailable
from envbuild.processes import run_to_end

_HELP_SECONDS = 30


def _environment(engine: DockerEngine) -> dict[str, str]:
    kept = {name: value for name, value in engine.env.items() if name not in ("SOURCE_DATE_EPOCH", "BUILDX_BUILDER")}
    # Attestations wrap the image in an index, whose children a registry's clean-up deletes.
    return kept | {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_GIT_INFO": "0"}


def _require_buildkit(engine: DockerEngine) -> None:
    version = engine.info["ServerVersion"]
    major = version.partition(".")[0]
    if major.isdigit() and 0 < int(major) < 20:
        message = f"Docker {version} has no BuildKit that can mount files into a step."
        raise Unavailable("no-buildkit", message, "Upgrade the engine to 20.10 or later.")


def buildkit_program(engine: DockerEngine, *, buildx: bool = False) -> str:
    """The docker command, if it can use BuildKit. From version 23 that takes the buildx plugin."""
    _require_buildkit(engine)
    program = docker_program()
    command = [program, *(["buildx"] if buildx else []), "build", "--help"]
    try:
        answer = subprocess.run(
            command, env=_environment(engine), capture_output=True, timeout=_HELP_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        message = f"`{' '.join(command)}` gave no answer within {_HELP_SECONDS} s."
        raise Unavailable("no-engine", message, "Check the engine, and restart Docker if need be.") from None
    if b"--secret" not in answer.stdout:
        message = f"{program} cannot build with " + ("buildx." if buildx else "BuildKit.")
        hint = "Install the buildx plugin (docker-buildx or docker-buildx-plugin), or put another docker first on PATH."
        raise Unavailable("no-buildkit", message, hint)
    return program


@dataclass(frozen=True)
class DockerBuilder:
    engine: DockerEngine

    def program(self) -> str:
        return buildkit_program(self.engine)

    def require(self, options: BuildOptions) -> None:
        _require_buildkit(self.engine)

    def build(self, build: Build) -> None:
        engine = self.engine
        self.require(build.options)
        command = [docker_program(), *_arguments(build)]
        build.log.parent.mkdir(parents=True, exist_ok=True)
        with build.log.open("ab") as stream:
            start = stream.tell()
            try:
                exit_code = run_to_end(command, _environment(engine), stream, BUILD_SECONDS)
            except subprocess.TimeoutExpired:
                raise build.too_long() from None
        if exit_code:
            # Asking docker whether it can build takes as long as a cached build, so only a failure asks.
            buildkit_program(engine, buildx=build.options.needs_buildx)
            output = build.output_from(start, engine.endpoint)
            with engine.talking():
                engine.api.ping()
            raise build.failure(_essence(output))


def _arguments(build: Build) -> list[str]:
    options = build.options
    command = ["buildx", "build", "--load"] if options.needs_buildx else ["build"]
    command += [f"--builder={options.builder}"] if options.builder else []
    command += [f"--cache-from={cache}" for cache in options.cache_from]
    command += [f"--cache-to={cache}" for cache in options.cache_to]
    command += [f"--build-arg=BASE={build.base}"]
    command += ["--network=none", "--progress=plain", f"--platform={build.platform}", f"--tag={build.tag}"]
    return [*command, f"--file={build.dockerfile.absolute()}", str(build.context.absolute())]


def _essence(output: str) -> list[str]:
    """BuildKit repeats the failed step and its last output between two rules."""
    parts = output.split("\n------\n")
    lines = (parts[1] if len(parts) > 2 else output).strip().splitlines()
    if len(lines) == 1 and len(parts) > 2:
        # A COPY prints nothing, so only the closing line says why it failed.
        lines += parts[-1].strip().splitlines()[-1:]
    return lines
