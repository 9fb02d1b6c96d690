"""Runs the host's git, with the user's own credentials and mirrors."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from envbuild.errors import Unavailable
from envbuild.model.proxies import quote_proxy_variables
from envbuild.model.urls import without_secrets
from envbuild.processes import run_to_end

_TIMEOUT_SECONDS = 6 * 3600
# Git must not wait for a password, or for a stalled server. The user's own variables win over these.
_DEFAULT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "600"}
# When envbuild runs in a git hook, these would point git at the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
# A commit must give the same files on every host.
_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.useReplaceRefs=false",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
)


class GitFailure(Unavailable):
    """git exited with an error. The message is the last lines that git printed."""

    def __init__(self, stderr: str) -> None:
        lines = [without_secrets(line) for line in stderr.strip().splitlines()[-6:] if line.strip()]
        super().__init__("git", "\n".join(f"  {line}" for line in lines))


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)

    def within(self, path: str) -> "Git":
        return replace(self, folder=self.folder / path)

    def write(self, output: IO[bytes], *arguments: str, input_lines: Iterable[str] = ()) -> None:
        """Runs git, and writes what it prints to `output`."""
        if not shutil.which("git"):
            raise Unavailable("no-git", "This host has no git.", "Install git.")
        command = ["git", "-C", str(self.folder)]
        for setting in _SETTINGS:
            command += ["-c", setting]
        command += arguments

        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.writelines(f"{line}\n".encode() for line in input_lines)
            stdin.seek(0)
            exit_code = run_to_end(command, self._environment(), output, _TIMEOUT_SECONDS, errors=stderr, given=stdin)
            if exit_code != 0:
                stderr.seek(0)
                raise GitFailure(stderr.read().decode(errors="replace"))

    def run(self, *arguments: str) -> str:
        """Runs git, and returns what it prints."""
        with tempfile.TemporaryFile() as output:
            self.write(output, *arguments)
            output.seek(0)
            return os.fsdecode(output.read()).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """Works like `run`, but returns None if git fails."""
        try:
            return self.run(*arguments)
        except GitFailure:
            return None

    def succeeds(self, *arguments: str) -> bool:
        return self.ask(*arguments) is not None

    def commit_of(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
        return _DEFAULT_VARIABLES | quote_proxy_variables(inherited) | dict(self.env)
