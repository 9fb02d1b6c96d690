"""The host's git, with the user's own credentials and mirrors."""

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

_TIMEOUT = 6 * 3600
_DEFAULTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "600"}
# In a hook, these name the repository that the hook belongs to.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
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
    def __init__(self, said: str) -> None:
        lines = [without_secrets(line) for line in said.strip().splitlines()[-6:] if line.strip()]
        super().__init__("git", "\n".join(f"  {line}" for line in lines))


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)

    def within(self, path: str) -> "Git":
        return replace(self, folder=self.folder / path)

    def write(self, output: IO[bytes], *arguments: str, given: Iterable[str] = ()) -> None:
        """`given` are the lines of its input."""
        if not shutil.which("git"):
            raise Unavailable("no-git", "This host has no git.", "Install it.")
        env = {name: value for name, value in quote_proxy_variables(os.environ).items() if name not in _INHERITED}
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        command = ["git", "-C", str(self.folder), *settings, *arguments]
        with tempfile.TemporaryFile() as lines, tempfile.TemporaryFile() as errors:
            lines.writelines(f"{line}\n".encode() for line in given)
            lines.seek(0)
            if run_to_end(command, _DEFAULTS | env | dict(self.env), output, _TIMEOUT, errors=errors, given=lines):
                errors.seek(0)
                raise GitFailure(errors.read().decode(errors="replace"))

    def run(self, *arguments: str) -> str:
        with tempfile.TemporaryFile() as output:
            self.write(output, *arguments)
            output.seek(0)
            return os.fsdecode(output.read()).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """None where git has no answer."""
        try:
            return self.run(*arguments)
        except GitFailure:
            return None

    def commit_of(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
