"""Places the built source of each editable install in the folder that its wheel points at."""

from dataclasses import dataclass
from functools import partial

from envbuild.errors import Refused
from envbuild.foundation.file_tree import FOLDER, FileTree, is_inside, parents
from envbuild.images.placement import Placement
from envbuild.images.plain_layer import PlainLayer, no_content
from envbuild.images.source_archive import SourceArchive
from envbuild.model.lock import LockedCell
from envbuild.session import Session


@dataclass(frozen=True)
class EditableSource:
    name: str
    # The real path, after the base's links are followed.
    folder: str
    sha256: str
    archive: SourceArchive

    def layer(self, tree: FileTree) -> PlainLayer:
        """`tree` holds the paths of the image so far."""
        layer = PlainLayer(tree)
        layer.add(self.folder, tree.get(self.folder) or FOLDER)
        for path, entry in self.archive.entries.items():
            read = partial(self.archive.read, entry) if entry.size else no_content
            identity = f"{self.sha256} {entry.offset}"
            layer.add(f"{self.folder}/{path}", entry.node, entry.size, read, identity)
        return layer


def editable_sources(session: Session, locked: LockedCell, placement: Placement) -> list[EditableSource]:
    sources: list[EditableSource] = []
    for wheel in sorted(locked.wheels, key=lambda wheel: wheel.name):
        if not wheel.editable:
            continue
        folder = placement.tree.real(wheel.editable.folder)
        if reason := _why_occupied(folder, placement, sources):
            message = f"The source of {wheel.name} cannot be put in {wheel.editable.folder}: {reason}."
            hint = "Give `editable` a folder of its own, or empty the base's folder in `pre_install`."
            raise Refused("bad-editable", message, hint)
        sha256 = wheel.editable.archive.sha256
        open_archive = partial(SourceArchive, session.store.path(sha256), wheel.name)
        archive = session.once.do(("source archive", sha256), open_archive)
        sources.append(EditableSource(wheel.name, folder, sha256, archive))
    return sources


def _why_occupied(folder: str, placement: Placement, others: list[EditableSource]) -> str | None:
    """The folder must be empty, because Python would import any other file there as a part of the project."""
    tree = placement.tree
    for path in (folder, *parents(folder)):
        if tree.is_file_or_link(path) or placement.files_at(path):
            return f"{path} is a file"
    if names := sorted(tree.entries(folder)):
        return f"the base has {folder}/{names[0]} there"
    if folder in placement.folders:
        return "wheels put files there"
    for other in others:
        if is_inside(folder, other.folder) or is_inside(other.folder, folder):
            return f"the source of {other.name} is in {other.folder}"
    return None
