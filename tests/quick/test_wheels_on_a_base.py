"""What wheels remove from a base, and which of their files conflict. The base is only a list of paths."""

from dataclasses import dataclass

import pytest

from envbuild.foundation.descriptions import Contents, Python
from envbuild.foundation.file_tree import FILE, FOLDER, FileTree, link_to
from envbuild.home.store import Store
from envbuild.images.conflicts import FileConflicts
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.placement import Placement
from envbuild.images.removal import Uninstaller
from envbuild.images.shadowing import Shadowing
from envbuild.images.wheel_layout import Destination
from envbuild.model.lock import LockedWheel
from tests.quick.test_wheel_layer import SCHEME
from tests.rig import packages

SITE = SCHEME["purelib"]
PYTHON = Python(
    version="3.11.2",
    build="",
    abi="cp311",
    machine="x86_64",
    glibc="2.36",
    executable="/py/bin/python",
    venv=None,
    is_externally_managed=False,
    bytecode_suffix=".cpython-311.pyc",
    bytecode_magic="",
    optimize=0,
    scheme=SCHEME,
    stdlib="/py/lib",
    search_path=["/first", "/py/lib", SITE],
    commands={},
    packages={},
    package_files={},
    sdk=None,
)


@dataclass
class Base:
    tree: FileTree
    contents: Contents


def base(*loose_files, **files_by_package):
    """Each keyword is a package that pip installed, with the paths of its files in the site folder."""
    tree = FileTree({})
    distributions = []
    for name, files in files_by_package.items():
        info = f"{SITE}/{name}-1.dist-info"
        paths = [f"{info}/RECORD", *(f"{SITE}/{file}" for file in files)]
        fields = {"name": name, "version": "1", "info": info, "installer": "pip", "has_record": True, "top_level": []}
        distributions.append(fields | {"files": dict.fromkeys(paths, "sha256=old")})
        for path in paths:
            tree.put(path, FILE)
    for path in (PYTHON.executable, *loose_files):
        tree.put(path, FILE)
    answer = {"folders": {}, "distributions": distributions, "namespace_stubs": [], "homes": {}}
    return Base(tree, Contents.parse(answer))


@pytest.fixture
def wheel(tmp_path):
    store = Store(tmp_path / "store")

    def wheel(name, files):
        path = packages.wheel(tmp_path, name, "2", files=files)
        sha256 = store.add_file(path)
        locked = LockedWheel(name=name, version="2", file=path.name, size=1, sha256=sha256, source="default")
        return InstalledWheel.of(locked, Destination.of(PYTHON), store)

    return wheel


def uninstall(base, removed=(), **replacements):
    uninstaller = Uninstaller(
        contents=base.contents, python=PYTHON, tree=base.tree, replacements=replacements, removed=removed
    )
    return uninstaller.uninstall()


def conflicts(base, *wheels, from_base=()):
    """Map the message of each conflict to whether it is fatal."""
    placement = Placement(wheels, base.tree)
    shadowing = Shadowing(
        placement=placement,
        contents=base.contents,
        search_path=PYTHON.search_path,
        workdir="/",
        stdlib=PYTHON.stdlib,
        from_base=from_base,
    )
    found = [*FileConflicts(placement, PYTHON, base.contents, from_base).find(), *shadowing.find()]
    return {conflict.message: conflict.is_fatal for conflict in found}


def test_a_replaced_package_goes_with_its_bytecode_and_its_empty_folders(wheel):
    old = base(f"{SITE}/toy/__pycache__/a.cpython-311.pyc", toy=["toy/__init__.py", "toy/a.py"], other=["other.py"])
    removal = uninstall(old, toy=wheel("toy", {"toy/__init__.py": ""}))
    assert removal.paths == [f"{SITE}/toy", f"{SITE}/toy-1.dist-info"]
    assert (removal.by_pip, removal.by_path, removal.warnings) == (["toy"], [], [])
    assert removal.tree.entries(SITE).keys() == {"other.py", "other-1.dist-info"}


def test_a_file_that_another_package_lists_stays_and_pip_is_not_used():
    removal = uninstall(base(toy=["space/toy.py", "space/both.py"], other=["space/both.py"]), removed=["toy"])
    assert (removal.by_pip, removal.by_path) == ([], [f"{SITE}/space/toy.py", f"{SITE}/toy-1.dist-info"])
    (warning,) = removal.warnings
    assert f"both list {SITE}/space/both.py" in warning


@pytest.mark.parametrize(("path", "is_fatal"), [("space/a.py", True), ("tests/a.py", False), ("LICENSE", False)])
def test_two_wheels_with_one_path_are_fatal_only_if_the_file_can_be_imported(wheel, path, is_fatal):
    found = conflicts(base(), wheel("one", {path: "1"}), wheel("two", {path: "2"}))
    assert list(found.values()) == [is_fatal]


def test_two_wheels_with_the_same_file_do_not_conflict(wheel):
    assert conflicts(base(), wheel("one", {"space/a.py": "1"}), wheel("two", {"space/a.py": "1"})) == {}


def test_two_paths_collide_through_a_link_of_the_base(wheel):
    linked = base()
    linked.tree.put("/py/share", FOLDER)
    linked.tree.put("/py/alias", link_to("share"))
    one = wheel("one", {"one-2.data/data/share/a": "1"})
    two = wheel("two", {"two-2.data/data/alias/a": "2"})
    (message,) = conflicts(linked, one, two)
    assert "both hold /py/share/a" in message and message.endswith("from two.")


@pytest.mark.parametrize(("from_base", "is_fatal"), [([], False), (["old"], True)])
def test_replacing_a_whole_module_of_the_base_is_fatal_if_the_lock_relies_on_it(wheel, from_base, is_fatal):
    found = conflicts(base(old=["lone.py"]), wheel("new", {"lone.py": ""}), from_base=from_base)
    assert list(found.values()) == [is_fatal]


@pytest.mark.parametrize(("folder", "is_fatal"), [("/first", True), (PYTHON.stdlib, False)])
def test_a_hidden_wheel_is_fatal_unless_the_standard_library_hides_it(wheel, folder, is_fatal):
    found = conflicts(base(f"{folder}/app.py"), wheel("app", {"app.py": ""}))
    message = f"The base has {folder}/app.py, which would hide the module app of app-2-py3-none-any.whl."
    assert found == {message: is_fatal}
