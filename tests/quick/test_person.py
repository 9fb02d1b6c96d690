"""Whom a release names."""

import getpass
import os
import socket

import pytest

from envbuild.person import acting_person

EVERYONE = {"ENVBUILD_USER": "on call", "GITLAB_USER_LOGIN": "gitlab-login", "SUDO_USER": "login"}


@pytest.fixture
def person(tmp_path, monkeypatch):
    def person(git_config="", **variables):
        (tmp_path / ".gitconfig").write_text(git_config, encoding="utf-8")
        plain = {"HOME": str(tmp_path), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
        monkeypatch.setattr(os, "environ", plain | variables)
        return acting_person()

    monkeypatch.chdir(tmp_path)
    return person


def test_the_most_explicit_name_wins(person):
    git = "[user]\nname = 平台组\nemail = platform@example.com\n"
    assert person(git, **EVERYONE) == "on call"
    assert person(git, **EVERYONE | {"ENVBUILD_USER": " "}) == "gitlab-login"
    assert person(git, SUDO_USER="login") == "平台组 <platform@example.com>"
    assert person("[user]\nemail = platform@example.com\n") == "platform@example.com"
    assert person(SUDO_USER="login") == f"login@{socket.gethostname()}"
    assert person() == f"{getpass.getuser()}@{socket.gethostname()}"


def test_whoever_ran_a_workflow_again_is_named_and_not_whoever_first_started_it(person):
    assert person(GITHUB_ACTOR="first", GITHUB_TRIGGERING_ACTOR="again") == "again"


def test_a_missing_or_broken_git_stops_nothing(person):
    assert person("[user", USER="ops") == person("[user]\nname = x", USER="ops", PATH="/absent")
