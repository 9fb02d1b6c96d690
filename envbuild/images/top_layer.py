"""The layer above the wheels. It holds all that depends on the base or on the other wheels, so that theirs do not."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from envbuild.buildkit.context import Generated
from envbuild.foundation.descriptions import bytecode_of
from envbuild.foundation.file_tree import FOLDER, FileTree, Node, link_to, parents
from envbuild.images.bytecode import Compiled
from envbuild.images.environment import Environment
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.placement import WheelFile
from envbuild.images.plain_layer import PlainLayer
from envbuild.images.shortcuts import LOGIN_SCRIPT
from envbuild.model.names import ENVIRONMENT


def top_layer(environment: Environment, bytecode: Callable[[InstalledWheel], Iterable[Compiled]]) -> PlainLayer:
    placement, suffix = environment.placement, environment.python.bytecode_suffix
    base, tree = FileTree(environment.contents.folders), placement.tree.copy()
    site = placement.tree.real(environment.python.scheme["platlib"])
    folders = placement.folders | {site, *parents(site)}
    deleted = [gone for path in environment.removal.paths for gone in _deletions(environment, base, folders, path)]

    layer = PlainLayer(tree)
    for folder in filter(tree.get, folders):
        for path in (folder, f"{folder}/__pycache__"):
            # The wheels' layers have given each of their folders the usual owner and mode.
            if (node := tree.get(path)) and node != FOLDER:
                layer.add(path, node)
    layer.add(site, tree.get(site) or FOLDER)
    for path in deleted:
        layer.delete(path)

    for path, holders in placement.contested():
        winner = holders[-1]
        _add_wheel_file(layer, path, winner)
        for compiled in bytecode(winner.wheel) if path.endswith(".py") else ():
            if compiled.path == bytecode_of(winner.path, suffix):
                layer.add_bytes(bytecode_of(path, suffix), zlib.decompress(compiled.deflated, -zlib.MAX_WBITS))

    for name, entry in environment.shortcuts.entries.items():
        _add_generated(layer, f"{tree.real(ENVIRONMENT)}/{name}", entry)
    _add_generated(layer, tree.real(LOGIN_SCRIPT), environment.shortcuts.login_script)
    return layer


def _deletions(environment: Environment, base: FileTree, folders: set[str], path: str) -> Iterator[str]:
    """What is left to delete of a removed path: a deletion up here would also take what the wheels have put there."""
    is_bytecode_folder = path.endswith("/__pycache__") and _has_sources(environment, path.rpartition("/")[0])
    if path in folders or is_bytecode_folder:
        for name in base.entries(path):
            yield from _deletions(environment, base, folders, f"{path}/{name}")
    elif not (environment.placement.files_at(path) or _is_new_bytecode(environment, path)):
        yield path


def _has_sources(environment: Environment, folder: str) -> bool:
    return any(name.endswith(".py") for name in environment.placement.names_in(folder))


def _is_new_bytecode(environment: Environment, path: str) -> bool:
    folder, _, name = path.rpartition("/__pycache__/")
    suffix = environment.python.bytecode_suffix
    return name.endswith(suffix) and bool(environment.placement.files_at(f"{folder}/{name.removesuffix(suffix)}.py"))


def _add_wheel_file(layer: PlainLayer, path: str, file: WheelFile) -> None:
    layout = file.wheel.layout
    member = layout.members[file.path]
    identity = repr((file.wheel.locked.sha256, file.path, file.hash))
    layer.add(path, Node("file", member.mode), member.size, partial(layout.read, member), identity)


def _add_generated(layer: PlainLayer, path: str, entry: Generated) -> None:
    if entry.link:
        layer.add(path, link_to(entry.link))
    else:
        layer.add_bytes(path, entry.text.encode(), entry.mode)
