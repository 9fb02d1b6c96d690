"""Writes as much of a repository's history as a build needs, in files that are the same with every git version.

There are two files. `objects` holds the git objects of the repository and then of each submodule. `repositories.json`
describes each of them, in the same order. packages/scripts/restore_history.py makes repositories from the two.
"""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild.git.program import Git
from envbuild.model.lock import GitState


@dataclass(frozen=True)
class _TreeEntry:
    kind: str
    id: str
    path: str

    @property
    def is_submodule(self) -> bool:
        return self.kind == "commit"


@dataclass(frozen=True)
class _Repository:
    git: Git
    state: GitState
    # The top of its work tree, relative to the project's folder.
    folder: str
    # The files, folders and submodules that the build sees.
    entries: list[_TreeEntry]
    commits: list[str]
    # The commits whose parents are left out, for git's file `shallow`.
    shallow_commits: list[str]

    def object_ids(self) -> list[str]:
        root_tree = self.git.run("rev-parse", f"{self.state.commit}^{{tree}}")
        contents = [entry.id for entry in self.entries if not entry.is_submodule]
        return sorted({*self.commits, root_tree, *contents})


def write_history(git: Git, state: GitState, folder: Path, prefix: str = "") -> None:
    """`prefix` is the project's folder in the repository, such as `python/`. Files outside it are left out."""
    folder.mkdir()
    main = _main_repository(git, state, prefix)
    descriptions = []
    with (folder / "objects").open("wb") as objects:
        for repository in (main, *_submodules(main)):
            ids = repository.object_ids()
            repository.git.write(objects, "cat-file", "--batch", input_lines=ids)
            description = {"folder": repository.folder, "count": len(ids), "shallow": repository.shallow_commits}
            descriptions.append(description | repository.state.as_json())
    (folder / "repositories.json").write_text(json.dumps(descriptions), encoding="ascii")


def _main_repository(git: Git, state: GitState, prefix: str) -> _Repository:
    """The main repository keeps all its commits, because `git describe` counts them."""
    shallow_commits = []
    if git.run("rev-parse", "--is-shallow-repository") == "true":
        # In a shallow clone, git shows the oldest commits as having no parents.
        shallow_commits = sorted(git.run("rev-list", "--max-parents=0", state.commit).split())
    return _Repository(
        git=git,
        state=state,
        folder="../" * prefix.count("/") or ".",
        entries=[entry for entry in _tree(git, state.commit) if _is_needed(entry, prefix)],
        commits=git.run("rev-list", state.commit).split(),
        shallow_commits=shallow_commits,
    )


def _submodules(parent: _Repository) -> Iterator[_Repository]:
    """The submodules that are checked out, at any depth. Each keeps only one commit."""
    for entry in parent.entries:
        if not entry.is_submodule:
            continue
        git = parent.git.within(entry.path)
        if not (git.folder / ".git").exists() or not git.commit_of(entry.id):
            continue
        submodule = _Repository(
            git=git,
            state=GitState(commit=entry.id),
            folder=posixpath.join(parent.folder, entry.path),
            entries=list(_tree(git, entry.id)),
            commits=[entry.id],
            shallow_commits=[entry.id],
        )
        yield submodule
        yield from _submodules(submodule)


def _tree(git: Git, commit: str) -> Iterator[_TreeEntry]:
    output = git.run("ls-tree", "-r", "-t", "-z", "--full-tree", commit)
    for line in filter(None, output.split("\0")):
        details, path = line.split("\t", 1)
        _mode, kind, object_id = details.split()
        yield _TreeEntry(kind, object_id, path)


def _is_needed(entry: _TreeEntry, prefix: str) -> bool:
    """Outside the project's folder, git still reads every tree, and files such as `.gitattributes`."""
    is_git_settings = posixpath.basename(entry.path).startswith(".git")
    return entry.kind == "tree" or is_git_settings or entry.path.startswith(prefix)
