"""Finds the tags that can give a commit its version, so that the lock can pin them."""

import re
from collections.abc import Iterable, Iterator

from envbuild.git.program import Git
from envbuild.model.lock import GitState, GitTag

# What stands before the version in a tag: nothing, `v`, or in a repository of several projects, `kernel-v`.
_VERSION_PREFIX = re.compile(r"[^*?[]*?(?=\d+\.\d)")


def state_at(git: Git, commit: str) -> GitState:
    """The state lists each tag that `git describe` could report, and then the other tags on the commit itself."""
    object_types = _tags_in_history(git, commit)
    if not object_types:
        return GitState(commit=commit)

    names = list(_described_tags(git, commit, _match_patterns(object_types)))
    names += git.run("tag", "--no-column", "--sort=refname", f"--points-at={commit}").splitlines()
    tags = []
    for name in dict.fromkeys(names):
        if name in object_types:
            tagged_commit = git.run("rev-parse", f"refs/tags/{name}^{{commit}}")
            tags.append(GitTag(name=name, commit=tagged_commit, annotated=object_types[name] == "tag"))
    return GitState(commit=commit, tags=tags)


def _tags_in_history(git: Git, commit: str) -> dict[str, str]:
    """Maps each tag's name to its object type, which is `tag` for an annotated tag."""
    output = git.run("for-each-ref", f"--merged={commit}", "--format=%(refname:lstrip=2) %(objecttype)", "refs/tags")
    return dict(line.split(" ") for line in output.splitlines())


def _match_patterns(tags: Iterable[str]) -> list[str]:
    """The values that a build is likely to pass to `git describe --match`."""
    matches = map(_VERSION_PREFIX.match, tags)
    prefixes = sorted({match[0] for match in matches if match})
    return ["*", "*[0-9]*", *(f"{prefix}[0-9]*" for prefix in prefixes)]


def _described_tags(git: Git, commit: str, patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        # Without --tags, git looks only at annotated tags. A build may ask either way.
        for options in (["--tags"], []):
            if name := git.ask("describe", *options, "--abbrev=0", f"--match={pattern}", commit):
                yield name
