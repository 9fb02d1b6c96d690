"""Finds the name of the user, to record in a release. The name is only information: a signature is the proof."""

import getpass
import os
import socket
from pathlib import Path

from envbuild.errors import Unavailable
from envbuild.git.program import Git

_VARIABLES = (
    "ENVBUILD_USER",
    # On GitHub, GITHUB_ACTOR stays the same when someone else runs a workflow again. Gitea has only GITHUB_ACTOR.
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
    """Return the first name that is known: from the variables, from git's configuration, or from the login."""
    name = _from_variables() or _from_git().strip() or f"{_login()}@{socket.gethostname()}"
    return " ".join(name.split())


def _from_variables() -> str:
    for variable in _VARIABLES:
        if name := os.environ.get(variable, "").strip():
            return name
    return ""


def _from_git() -> str:
    try:
        git = Git(Path())
        name = git.ask("config", "user.name")
        email = git.ask("config", "user.email")
    except Unavailable:
        return ""
    if name and email:
        return f"{name} <{email}>"
    return name or email or ""


def _login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no entry in /etc/passwd.
        return "unknown"
