"""The lock: every byte that goes into each cell."""

from typing import Annotated

from pydantic import StringConstraints

from envbuild.model import fields
from envbuild.model.document import Document, Format, Sha256

# These reach Dockerfiles and paths, and a lock is text that anyone can edit.
Token = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+~:!%-]*$")]


class LockedFile(Document):
    name: Token
    version: Token | None = None
    file: Token
    size: int
    sha256: Sha256


class LockedDeb(LockedFile):
    local: str | None = None


class BuiltFrom(Document):
    """The source archive or project folder that a wheel was built from."""

    file: str
    sha256: Sha256
    requires: dict[str, str] = {}


class LockedWheel(LockedFile):
    version: Token
    source: str
    needs: list[str] = []
    deps: bool = True
    built_from: BuiltFrom | None = None


class LockedBase(Document):
    image: fields.Image
    platform: fields.Platform
    content: Sha256
    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    user: fields.User | None = None

    @property
    def local_tag(self) -> str:
        """BuildKit cannot start from an image id, so a base is held by a tag made from its content."""
        return f"envbuild-base:{self.content[:24]}"


class Foundation(Document):
    """Base image, OS packages, SDK and Python: the first stage of a cell."""

    request: Sha256
    base: LockedBase
    system: list[LockedDeb] = []
    archives: list[LockedFile] = []


class LockedPython(Document):
    path: fields.Python
    version: Token


class LockedCell(Document):
    request: Sha256
    foundation: Foundation
    python: LockedPython
    wheels: list[LockedWheel] = []
    from_base: dict[str, str] = {}
    # Hashes of the local files and folders that were locked, by the matrix's name for them.
    local: dict[str, Sha256] = {}

    @property
    def files(self) -> list[LockedFile]:
        return [*self.foundation.system, *self.foundation.archives, *self.wheels]


class Lock(Document):
    format: Format = 1
    cells: dict[str, LockedCell] = {}
