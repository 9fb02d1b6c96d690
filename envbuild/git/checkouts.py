"""Finds the git repository that a local project folder is in."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.git.program import Git


@dataclass(frozen=True)
class Checkout:
    # This runs git at the top of the work tree.
    git: Git
    # The project's folder, from the top of the work tree: `python/`, or empty.
    prefix: str
    head: str

    @classmethod
    def around(cls, folder: Path) -> "Checkout | None":
        """Returns None if the folder is in no repository, or has never been committed."""
        folder = folder.resolve()
        top = _top_of_work_tree(folder)
        if top is None:
            return None
        git = Git(top)
        prefix = Git(folder).run("rev-parse", "--show-prefix")
        head = git.commit_of("HEAD")
        if not head or not git.succeeds("cat-file", "-e", f"{head}:{prefix}"):
            return None
        return cls(git, prefix, head)

    def ignored(self) -> set[str]:
        """The ignored paths, relative to the project's folder.

        Only `.gitignore` files count, since git's other lists differ from host to host.
        """
        options = ("-z", "--others", "--ignored", "--exclude-per-directory=.gitignore", "--directory")
        output = self.git.within(self.prefix).run("ls-files", *options)
        return {path.removesuffix("/") for path in output.split("\0") if path}


def _top_of_work_tree(folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        if (parent / ".git").exists():
            return parent
    return None
