"""Whom a release names. It is a courtesy to the reader of a history, and proves nothing: a signature does."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbuild.errors import Unavailable
from envbuild.git.program import Git

_VARIABLES = (
    "ENVBUILD_USER",
    # GitHub Actions, whose GITHUB_ACTOR stays the same when someone else runs a workflow again; Gitea has only that.
    "GITHUB_TRIGGERING_ACTOR",
    "GITHUB_ACTOR",
    "GITLAB_USER_LOGIN",
    # Jenkins, Azure Pipelines, Buildkite and CircleCI.
    "BUILD_USER_ID",
    "BUILD_REQUESTEDFOR",
    "BUILDKITE_BUILD_CREATOR",
    "CIRCLE_USERNAME",
)


def acting_person() -> str:
    name = next(name for name in _names() if name.strip())
    return " ".join(name.split())


def _names() -> Iterator[str]:
    for variable in _VARIABLES:
        yield os.environ.get(variable, "")
    with suppress(Unavailable):
        yield _git_user()
    yield f"{_login()}@{socket.gethostname()}"


def _git_user() -> str:
    git = Git(Path())
    name, email = git.ask("config", "user.name"), git.ask("config", "user.email")
    if name and email:
        return f"{name} <{email}>"
    return name or email or ""


def _login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no entry in /etc/passwd.
        return "unknown"
