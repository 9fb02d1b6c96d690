"""Starting an image for a person, as `envbuild run` does."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class RunRequest:
    # Empty: the image's own.
    command: Sequence[str] = ()
    # These three are written as for `docker run`.
    volumes: Sequence[str] = ()
    env: Sequence[str] = ()
    network: str | None = None
    no_entrypoint: bool = False
    has_terminal: bool = False


class Launch(Protocol):
    @property
    def text(self) -> str:
        """How to do the same from a shell."""

    def start(self) -> int:
        """Returns the command's exit code, unless the command replaces this process."""


@dataclass(frozen=True)
class CommandLine:
    words: Sequence[str]

    @property
    def text(self) -> str:
        return shlex.join(self.words)

    def start(self) -> int:
        os.execvp(self.words[0], list(self.words))
