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
from envbuild.buildkit.build import BUILD_SECONDS, Build, BuildOptions, raise_if_disk_full
from envbuild.buildkit.templating import literal
from envbuild.engine.podman import PodmanEngine, local_name
from envbuild.errors import BadInput

# If `podman build` is killed, its current step keeps running and the container stays. If the step is killed, Podman
# cleans up. So this script runs the build, and kills the steps when its standard input closes. That input is a pipe
# from envbuild, and so it closes however envbuild ends.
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
    "--network=none",
    "--http-proxy=false",
    "--pull=never",
    # OCI's format has no HEALTHCHECK, SHELL or ONBUILD.
    "--format=docker",
    # The label would put Buildah's version into the image's content.
    "--identity-label=false",
    # Each step would leave an image with no name, which `gc` cannot tell from the user's own images.
    "--layers=false",
    "--force-rm",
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
            raise BadInput("usage", message, "Leave these flags out, or build on Docker.")

    def build(self, build: Build) -> None:
        self.require(build.options)
        base = self.engine.inspect(build.base)
        base_env = base.content.env if base else {}
        text = _with_arguments_over_env(build.dockerfile.read_text(encoding="utf-8"), base_env)
        build.log.parent.mkdir(parents=True, exist_ok=True)
        with build.log.open("ab") as log, tempfile.NamedTemporaryFile() as temporary:
            dockerfile = Path(temporary.name)
            dockerfile.write_text(text, encoding="utf-8")
            log_offset = log.tell()
            exit_code = self._run(replace(build, dockerfile=dockerfile), log)
        if exit_code != 0:
            output = build.output_since(log_offset)
            raise_if_disk_full(output, self.engine.endpoint)
            raise build.step_error(_failed_step_output(output))

    def _command(self, build: Build) -> list[str]:
        arguments = [
            *_OPTIONS,
            f"--platform={build.platform}",
            f"--build-arg=BASE={self.engine.stored_name(build.base)}",
            f"--tag={local_name(build.tag)}",
            f"--file={build.dockerfile.absolute()}",
            str(build.context.absolute()),
        ]
        # Under a vendor's runtime, the steps would leave the host's driver in the image.
        return self.engine.podman.command("build", *arguments, runtime=self.engine.plain_runtime)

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
            raise build.timeout_error() from None
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CLEANUP_SECONDS)


def _with_arguments_over_env(dockerfile: str, base_env: Mapping[str, str]) -> str:
    """Makes an ARG hide the base's variable of the same name, as it does in BuildKit. `build_env` relies on that.

    In Podman the base's variable wins. So such an ARG becomes an ENV, and a last line restores the base's value.
    """
    head, separator, steps = dockerfile.partition("\nFROM ")
    for name in re.findall(r"^ARG (\w+)=", steps, re.MULTILINE):
        if name in base_env:
            steps = steps.replace(f"\nARG {name}=", f"\nENV {name}=")
            steps += f"ENV {name}={literal(base_env[name])}\n"
    return head + separator + steps


def _failed_step_output(output: str) -> list[str]:
    """The lines after the last `STEP` heading. Podman's own last line is among them, and names the step."""
    _, _, last_step = f"\n{output}".rpartition("\nSTEP ")
    after_heading = last_step.strip().splitlines()[1:]
    return after_heading or output.strip().splitlines()
