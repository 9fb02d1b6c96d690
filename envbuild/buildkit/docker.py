"""Builds with the docker CLI, since the SDK has no BuildKit."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.engine.client import Engine
from envbuild.engine.endpoint import docker_program
from envbuild.errors import Refused, Unavailable, disk_full
from envbuild.processes import run_to_end

_HELP_SECONDS = 30
_BUILD_HOURS = 6


@dataclass(frozen=True)
class BuildOptions:
    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()

    @property
    def needs_buildx(self) -> bool:
        return bool(self.builder or self.cache_from or self.cache_to)

    @property
    def needing_network(self) -> list[str]:
        """The options that do. Another builder pulls the base from its registry."""
        names = ["--builder"] if self.builder else []
        for name, caches in (("--cache-from", self.cache_from), ("--cache-to", self.cache_to)):
            if any({"type=local", "type=inline"}.isdisjoint(cache.split(",")) for cache in caches):
                names.append(name)
        return names

    def for_cell(self, cell: str) -> "BuildOptions":
        """Cells that export to one cache would overwrite each other."""
        caches = (tuple(cache.replace("{cell}", cell) for cache in side) for side in (self.cache_from, self.cache_to))
        return BuildOptions(self.builder, *caches)


def _environment(engine: Engine) -> dict[str, str]:
    kept = {name: value for name, value in engine.env.items() if name not in ("SOURCE_DATE_EPOCH", "BUILDX_BUILDER")}
    # Attestations wrap the image in an index, whose children a registry's clean-up deletes.
    return kept | {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_GIT_INFO": "0"}


def _require_buildkit(engine: Engine) -> None:
    version = engine.info["ServerVersion"]
    major = version.partition(".")[0]
    if major.isdigit() and 0 < int(major) < 20:
        message = f"Docker {version} has no BuildKit that can mount files into a step."
        raise Unavailable("no-buildkit", message, "Upgrade the engine to 20.10 or later.")


def buildkit_program(engine: Engine, *, buildx: bool = False) -> str:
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


def build(
    engine: Engine,
    dockerfile: Path,
    context: Path,
    tag: str,
    *,
    platform: str,
    arguments: Mapping[str, str],
    log: Path,
    options: BuildOptions,
) -> None:
    _require_buildkit(engine)
    buildx = options.needs_buildx
    command = ["buildx", "build", "--load"] if buildx else ["build"]
    command += [f"--builder={options.builder}"] if options.builder else []
    command += [f"--cache-from={cache}" for cache in options.cache_from]
    command += [f"--cache-to={cache}" for cache in options.cache_to]
    command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
    command += ["--network=none", "--progress=plain", f"--platform={platform}", f"--tag={tag}"]
    command += [f"--file={dockerfile.absolute()}", str(context.absolute())]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream:
        start = stream.tell()
        try:
            exit_code = run_to_end([docker_program(), *command], _environment(engine), stream, _BUILD_HOURS * 3600)
        except subprocess.TimeoutExpired:
            message = f"The build did not end within {_BUILD_HOURS} hours."
            raise Refused("build-failed", message, f"The log ends with the step that hangs. Log: {log}") from None
    if exit_code:
        # Asking docker whether it can build takes as long as a cached build, so only a failure asks.
        buildkit_program(engine, buildx=buildx)
        output = log.read_bytes()[start:].decode(errors="replace")
        if "no space left on device" in output.lower():
            raise disk_full(f"the build on {engine.endpoint}")
        with engine.talking():
            engine.api.ping()
        raise Refused(
            "build-failed", f"The build failed:\n{_essence(output)}", f"Correct the step that failed. Log: {log}"
        )


def _essence(output: str) -> str:
    """BuildKit repeats the failed step and its last output between two rules."""
    parts = output.split("\n------\n")
    lines = (parts[1] if len(parts) > 2 else output).strip().splitlines()
    if len(lines) == 1 and len(parts) > 2:
        # A COPY prints nothing, so only the closing line says why it failed.
        lines += parts[-1].strip().splitlines()[-1:]
    return "\n".join(f"  {line[:300]}" for line in lines[-12:])
