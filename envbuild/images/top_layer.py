"""Makes the layer above the wheels.

Everything that depends on the base or on other wheels is in this layer, so a wheel's own layer is the same everywhere.
"""

import zlib
from collections.abc import Iterator
from functools import partial

from envbuild.buildkit.context import Generated
from envbuild.foundation.descriptions import bytecode_of
from envbuild.foundation.file_tree import FOLDER, FileTree, Node, link_to, parents
from envbuild.images.bytecode import BytecodeSource
from envbuild.images.environment import Environment
from envbuild.images.placement import WheelFile
from envbuild.images.plain_layer import PlainLayer
from envbuild.images.shortcuts import LOGIN_SCRIPT, Shortcuts
from envbuild.model.names import ENVIRONMENT


def top_layer(environment: Environment, bytecode: BytecodeSource) -> PlainLayer:
    placement = environment.placement
    # The site folder exists in every image, even in one with no wheels.
    site = placement.tree.real(environment.python.scheme["platlib"])
    new_folders = placement.folders | {site, *parents(site)}
    layer = PlainLayer(placement.tree.copy())

    _restore_owners_and_modes(layer, new_folders)
    layer.add(site, layer.tree.get(site) or FOLDER)

    base = FileTree(environment.contents.folders)
    for removed_path in environment.removal.paths:
        for path in _paths_to_delete(removed_path, environment, base, new_folders):
            layer.delete(path)

    # The layers are not in pip's order of installing, so the file that pip would keep is written again here.
    for path, files in placement.collisions():
        _add_wheel_file(layer, path, files[-1])
        if path.endswith(".py"):
            _add_bytecode(layer, path, files[-1], bytecode)

    _add_shortcuts(layer, environment.shortcuts)
    return layer


def _restore_owners_and_modes(layer: PlainLayer, folders: set[str]) -> None:
    """The wheels' layers gave each of these folders to root, with mode 755. Undo that where the base differs."""
    for folder in folders:
        if not layer.tree.get(folder):
            continue
        for path in (folder, f"{folder}/__pycache__"):
            node = layer.tree.get(path)
            if node and node != FOLDER:
                layer.add(path, node)


def _paths_to_delete(path: str, environment: Environment, base: FileTree, new_folders: set[str]) -> Iterator[str]:
    """Yield the parts of a removed path that no wheel writes again.

    This layer is above the wheels, so deleting the whole path here would delete their new files too.
    """
    if path in new_folders or _is_new_bytecode_folder(path, environment):
        for name in base.entries(path):
            yield from _paths_to_delete(f"{path}/{name}", environment, base, new_folders)
    elif not environment.placement.files_at(path) and not _is_new_bytecode(path, environment):
        yield path


def _is_new_bytecode_folder(path: str, environment: Environment) -> bool:
    folder, _, name = path.rpartition("/")
    if name != "__pycache__":
        return False
    return any(file.endswith(".py") for file in environment.placement.names_in(folder))


def _is_new_bytecode(path: str, environment: Environment) -> bool:
    folder, _, name = path.rpartition("/__pycache__/")
    suffix = environment.python.bytecode_suffix
    if not name.endswith(suffix):
        return False
    source = f"{folder}/{name.removesuffix(suffix)}.py"
    return bool(environment.placement.files_at(source))


def _add_wheel_file(layer: PlainLayer, path: str, file: WheelFile) -> None:
    layout = file.wheel.layout
    member = layout.members[file.path]
    identity = repr((file.wheel.locked.sha256, file.path, file.hash))
    layer.add(path, Node("file", member.mode), member.size, read=partial(layout.read, member), identity=identity)


def _add_bytecode(layer: PlainLayer, path: str, source: WheelFile, bytecode: BytecodeSource) -> None:
    suffix = source.wheel.destination.bytecode_suffix
    for compiled in bytecode(source.wheel):
        if compiled.path == bytecode_of(source.path, suffix):
            layer.add_bytes(bytecode_of(path, suffix), zlib.decompress(compiled.deflated, -zlib.MAX_WBITS))


def _add_shortcuts(layer: PlainLayer, shortcuts: Shortcuts) -> None:
    for name, entry in shortcuts.entries.items():
        _add_generated(layer, f"{layer.tree.real(ENVIRONMENT)}/{name}", entry)
    _add_generated(layer, layer.tree.real(LOGIN_SCRIPT), shortcuts.login_script)


def _add_generated(layer: PlainLayer, path: str, entry: Generated) -> None:
    if entry.link:
        layer.add(path, link_to(entry.link))
    else:
        layer.add_bytes(path, entry.text.encode(), entry.mode)
