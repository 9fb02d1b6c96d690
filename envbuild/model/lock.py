"""The lock, which pins by hash every file that goes into each cell."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from envbuild.model import fields
from envbuild.model.document import Document, Sha256

# Anyone can edit a lock, and these values end up in Dockerfiles and paths, so their characters are limited.
Token = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+~^:!%-]*$")]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]

# The `source` of a wheel that does not come from an index.
BY_PATH, BY_URL, BY_GIT = "path", "url", "git"


class LockedFile(Document):
    name: Token
    version: Token | None = None
    file: Token
    size: int
    sha256: Sha256


class LockedDeb(LockedFile):
    """An OS package: a .deb or an RPM."""

    # Set if the matrix gives the package as a file, and not by its name.
    local: str | None = None


class GitTag(Document):
    name: Annotated[str, StringConstraints(pattern=r"^[^\s./][^\s]*$")]
    commit: Commit
    annotated: bool = False


class GitState(Document):
    """All that a build sees of a repository's history. Tags can move, so those that `git describe` finds are pinned."""

    commit: Commit
    tags: list[GitTag] = []


class BuiltFrom(Document):
    """The source archive, repository or project folder that a wheel was built from."""

    file: str
    sha256: Sha256
    # The version of each package that was installed for the build.
    requires: dict[str, str] = {}
    # The size is set only if the store keeps a copy of the source.
    size: int | None = None
    git: GitState | None = None
    # True if the build asked git for tags. The wheel's version may then come from a tag.
    read_tags: bool = False
    # A hash of the cell's variables. Release 0.1 recorded none.
    variables: Sha256 | None = None
    # A hash of the settings in the package's own entry, if that has any.
    settings: Sha256 | None = None
    network: bool = False
    # The wheels of the packages in `requires`.
    tools: "list[LockedWheel]" = []


class Editable(Document):
    """The built source of an editable install: a tar archive of the folder's contents, and where it goes."""

    folder: fields.ImagePath
    archive: LockedFile

    @staticmethod
    def file_name(package: str) -> str:
        return f"{package}-source.tar"


class LockedWheel(LockedFile):
    version: Token
    source: str
    needs: list[str] = []
    deps: bool = True
    built_from: BuiltFrom | None = None
    # The label of the matrix's entry, if that has a URL, a repository or a subdirectory.
    given: str | None = None
    editable: Editable | None = None

    @property
    def entry(self) -> str | None:
        """The label of the matrix's entry. None if the wheel or its source came from an index."""
        if self.given:
            return self.given
        if self.source != BY_PATH:
            return None
        return self.built_from.file if self.built_from else self.file

    @property
    def files(self) -> list[LockedFile]:
        """The wheel, and the files that the store keeps with it: its built source, its build tools and its source."""
        files: list[LockedFile] = [self]
        if self.editable:
            files.append(self.editable.archive)
        origin = self.built_from
        if not origin:
            return files
        for tool in origin.tools:
            files += tool.files
        if origin.size is not None:
            files.append(LockedFile(name=self.name, file=f"{self.name}.source", size=origin.size, sha256=origin.sha256))
        return files

    @property
    def needs_format_2(self) -> bool:
        return bool(self.given or (self.built_from and self.built_from.variables))


class LockedBase(Document):
    image: fields.Image
    platform: fields.Platform
    content: Sha256
    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    user: fields.User | None = None

    @property
    def local_tag(self) -> str:
        """BuildKit cannot build from an image id, so the base gets a tag that is made from its content."""
        return f"envbuild-base:{self.content[:24]}"


class Foundation(Document):
    """Base image, OS packages, SDK and Python: the first stage of a cell."""

    # A hash of the settings that it was locked for. The lock is stale when they give another hash.
    request: Sha256
    base: LockedBase
    system: list[LockedDeb] = []
    archives: list[LockedFile] = []


class LockedPython(Document):
    path: fields.Python
    version: Token


class LockedCell(Document):
    # A hash of the settings that it was locked for, as in `Foundation`.
    request: Sha256
    foundation: Foundation
    python: LockedPython
    wheels: list[LockedWheel] = []
    # The version of each required package that the base already has.
    from_base: dict[str, str] = {}
    # Hashes of the local files and folders that were locked, by the matrix's name for them.
    local: dict[str, Sha256] = {}

    @property
    def files(self) -> list[LockedFile]:
        files = [*self.foundation.system, *self.foundation.archives]
        for wheel in self.wheels:
            files += wheel.files
        return files


class Lock(Document):
    NEWEST_FORMAT = 2

    format: Literal[1, 2] = 1
    cells: dict[str, LockedCell] = {}

    @classmethod
    def of(cls, cells: dict[str, LockedCell]) -> "Lock":
        """Make a lock in the oldest format that can hold the cells, so that a team need not upgrade all at once."""
        needs_format_2 = any(wheel.needs_format_2 for cell in cells.values() for wheel in cell.wheels)
        return cls(format=2 if needs_format_2 else 1, cells=dict(sorted(cells.items())))
