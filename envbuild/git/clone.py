"""Checks out one commit of a repository, with its submodules."""

import re
from pathlib import Path

from envbuild.errors import Refused, Unavailable
from envbuild.git.program import Git, GitFailure

_FETCH_HINT = (
    "Try `git ls-remote` on that repository. envbuild uses git's own credential helpers, ssh keys and"
    " `url.MIRROR.insteadOf`, and git cannot ask you for a password."
)


def is_local(repository: str) -> bool:
    """This is git's own rule: a colon before the first slash means a remote address."""
    return repository.startswith("file://") or not re.match(r"[^/]*:", repository)


def check_out(repository: str, ref: str | None, folder: Path, *, offline: bool) -> tuple[Git, str]:
    """Clones into an empty folder. Returns the clone and the commit that `ref` names."""
    git = Git(folder, {"GIT_ALLOW_PROTOCOL": "file"} if offline else {})
    try:
        # The filter leaves out the files of old commits. Only their messages and parents are needed.
        git.run("clone", "--quiet", "--origin=origin", "--no-checkout", "--filter=blob:none", "--", repository, ".")
        commit = _find_commit(git, ref)
        if not commit:
            raise _unknown_ref(git, repository, ref)
        git.run("checkout", "--quiet", "--detach", commit)
        git.run(*_submodule_settings(git), "submodule", "--quiet", "update", "--init", "--recursive")
    except GitFailure as failure:
        if offline:
            message = f"{repository} is needed, and is not in the store. With no network, git said:\n{failure}"
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", message, hint) from None
        raise Unavailable("no-repository", f"Cannot fetch {repository}. Git said:\n{failure}", _FETCH_HINT) from None
    return git, commit


def _find_commit(git: Git, ref: str | None) -> str | None:
    if not ref:
        return git.commit_of("HEAD")
    for name in (f"refs/tags/{ref}", f"refs/remotes/origin/{ref}", ref):
        if commit := git.commit_of(name):
            return commit
    # A clone does not bring a pull request's ref, or a commit that is on no branch.
    if git.succeeds("fetch", "--quiet", "origin", ref):
        return git.commit_of("FETCH_HEAD")
    return None


def _unknown_ref(git: Git, repository: str, ref: str | None) -> Refused:
    missing = f"tag, branch or commit {ref}" if ref else "default branch"
    message = f"{repository} has no {missing}."
    tags = git.run("for-each-ref", "--sort=-creatordate", "--count=5", "--format=%(refname:lstrip=2)", "refs/tags")
    if tags:
        message += f" Its newest tags are {', '.join(tags.split())}."
    return Refused("no-ref", message, "Correct `ref`. If the lock's commit is gone, use --upgrade-package.")


def _submodule_settings(git: Git) -> list[str]:
    """A mirror in a folder has its submodules in folders too, and git refuses such submodules by default."""
    has_users_setting = git.succeeds("config", "--get-regexp", r"^protocol\.(file\.)?allow$")
    if has_users_setting or not is_local(git.run("ls-remote", "--get-url")):
        return []
    return ["-c", "protocol.file.allow=always"]
