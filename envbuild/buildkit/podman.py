"""Builds with `podman build`."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from envbuild import tasks
from envbuild.buildkit.build import BUILD_SECONDS, Build, BuildOptions
from envbuild.buildkit.templating import literal
from envbuild.engine.podman import PodmanEngine, local_name
from envbuild.errors import BadInput

# When `podman build` is killed, its step runs on and its container stays. When a step is killed, it cleans up.
# So this script runs the build, and kills its steps once its own input closes, as it does however envbuild ends.
_SUPERVISOR = """
exec 3<&0
(
  read -r _ <&3
  while :; do
    for file in "$TMPDIR"/buildah*/pid; do kill -KILL "$(cat "$file")"; done
    sleep 0.1
  done
) > /dev/null 2>&1 &
"$@" < /dev/null 3<&-
status=$?
kill $!
rm -rf "$TMPDIR"
exit $status
"""
_CLEANUP_SECONDS = 30
_OPTIONS = (
    *("--network=none", "--http-proxy=false", "--pull=never"),
    # OCI's format has no HEALTHCHECK, SHELL or ONBUILD.
    "--format=docker",
    # The label would put Buildah's version into the image's content.
    "--identity-label=false",
    # Each step would leave an image with no name, which `gc` cannot tell from the user's own.
    *("--layers=false", "--force-rm"),
    # SELinux would keep a step from reading the context.
    "--security-opt=label=disable",
)


@dataclass(frozen=True)
class PodmanBuilder:
    engine: PodmanEngine

    def program(self) -> str:
        return self.engine.podman.command()[0]

    def require(self, options: BuildOptions) -> None:
        if options.needs_buildx:
            message = "--builder, --cache-from and --cache-to are for Docker's buildx, and the engine is Podman."
            raise BadInput("usage", message, "Leave them out, or build on Docker.")

    def build(self, build: Build) -> None:
        self.require(build.options)
        base = self.engine.inspect(build.base)
        text = _with_arguments_over_env(build.dockerfile.read_text(encoding="utf-8"), base.content.env if base else {})
        build.log.parent.mkdir(parents=True, exist_ok=True)
        with build.log.open("ab") as stream, tempfile.NamedTemporaryFile() as dockerfile:
            Path(dockerfile.name).write_text(text, encoding="utf-8")
            start = stream.tell()
            exit_code = self._run(replace(build, dockerfile=Path(dockerfile.name)), stream)
        if exit_code:
            raise build.failure(_essence(build.output_from(start, self.engine.endpoint)))

    def _command(self, build: Build) -> list[str]:
        base = self.engine.stored_name(build.base)
        options = [*_OPTIONS, f"--platform={build.platform}", f"--build-arg=BASE={base}"]
        options += [f"--tag={local_name(build.tag)}", f"--file={build.dockerfile.absolute()}"]
        # Under a vendor's runtime, the steps would leave the host's driver in the image.
        runtime = self.engine.plain_runtime
        return self.engine.podman.command("build", *options, str(build.context.absolute()), runtime=runtime)

    def _run(self, build: Build, log: IO[bytes]) -> int:
        command = ["/bin/sh", "-c", _SUPERVISOR, "sh", *self._command(build)]
        env = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}
        env["TMPDIR"] = tempfile.mkdtemp(prefix="envbuild-", dir=self.engine.temporary_folder)
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
        assert process.stdin
        try:
            with tasks.stoppable(process.stdin.close):
                return process.wait(BUILD_SECONDS)
        except subprocess.TimeoutExpired:
            raise build.too_long() from None
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CLEANUP_SECONDS)


def _with_arguments_over_env(dockerfile: str, env: Mapping[str, str]) -> str:
    """BuildKit lets an ARG hide the base's variable of that name, and `build_env` counts on it. Podman does not.

    So such an ARG becomes an ENV, and the base's value is put back at the end.
    """
    head, separator, steps = dockerfile.partition("\nFROM ")
    for name in re.findall(r"^ARG (\w+)=", steps, re.MULTILINE):
        if name in env:
            steps = steps.replace(f"\nARG {name}=", f"\nENV {name}=") + f"ENV {name}={literal(env[name])}\n"
    return head + separator + steps


def _essence(output: str) -> list[str]:
    """The output of the last step, and the closing line, which names that step."""
    _, _, last_step = f"\n{output}".rpartition("\nSTEP ")
    return last_step.strip().splitlines()[1:] or output.strip().splitlines()
