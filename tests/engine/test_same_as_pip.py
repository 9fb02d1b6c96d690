"""Each cell is built twice: by envbuild, and by pip from its Dockerfile."""

import os
import zipfile

import pytest

from tests.rig import bases, packages
from tests.rig.engine import CACHE, SMALL
from tests.rig.oracle import assert_same_as_pip


def odd_wheels(project):
    data = "odd_Data-1.data"
    files = {
        "odd/__init__.py": "def main(): print('odd')\nclass Tool:\n    run = staticmethod(main)\nSET = 1 in {1, 2}\n",
        "odd/old.py": "print 'Python 2'",
        "odd/empty.py": "",
        "odd/run.sh": "#!/bin/sh\n",
        f'odd/{"long" * 40}/说明, "quoted".txt': "text",
        f"{data}/purelib/pure.py": "",
        f"{data}/platlib/plat.py": "",
        f"{data}/headers/sub/odd.h": "int odd;",
        f"{data}/data/lib/libodd.so.1": "code",
        f"{data}/data/lib64/libwide.so": "code",
        f"{data}/data/man/man1/odd.1": "On Debian this folder is a link",
        f"{data}/scripts/by-python.py": "#!pythonw -u\nprint('script')\n",
        f"{data}/scripts/by-shell": "#!/bin/sh\necho shell\n",
        f"{data}/scripts/not-executable": "text",
        f"{data}/scripts/odd-script.py": "a wrapper, which the entry point replaces",
    }
    executable = ["odd/run.sh", f"{data}/scripts/by-python.py", f"{data}/scripts/by-shell"]
    commands = "[console_scripts]\nodd = odd:main [extra]\n[gui_scripts]\nOdd.Gui=odd:Tool.run\n[other]\nx = y\n"
    project.wheel("odd_Data", "1", files=files, executable=executable, entry_points=commands)
    project.wheel("stored", "1", files={"stored/big": os.urandom(200_000), "stored/a.py": "A = 1"}, stored=True)

    # Its RECORD is wrong in three ways, and its entries take every form that a zip allows.
    contents = packages.distribution("lying", "1", files={"lying/a.so": "as built", "lying/b.so": "removed"})
    del contents["lying/b.so"]
    contents |= {"lying/a.so": b"after patchelf", "lying/unlisted.py": b"", "lying/__pycache__/a.pyc": b"shipped"}
    with zipfile.ZipFile(project.wheels / "lying-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("lying/empty-folder/", "")
        wheel.writestr("lying/bzip2.txt", "text" * 99, zipfile.ZIP_BZIP2)
        for name, content in contents.items():
            with wheel.open(name, "w", force_zip64=True) as entry:
                entry.write(content)

    local_label = project.wheel("attn", "2.7")
    local_label.rename(local_label.with_name("attn-2.7+cu12torch2.5-py3-none-any.whl"))
    # They share a stray module, a command and an identical file, and lie in different layers.
    for name in ("first", "second", "heavy"):
        shared = {"tests/test.py": f"WHO = {name!r}", "space/same.py": "", f"{name}.py": "def main(): pass"}
        shared |= {"heavy.bin": os.urandom(5 << 20)} if name == "heavy" else {}
        project.wheel(name, "1", files=shared, entry_points=f"[console_scripts]\nshared = {name}:main")
    return ["odd-data", "stored", "lying", "attn", "first", "second", "heavy"]


@pytest.mark.parametrize("kind", bases.KINDS)
def test_odd_wheels_and_a_replaced_package_on_each_kind_of_base(project, engine, kind):
    base = bases.with_toy(engine, kind, project.folder / "base")
    project.wheel("toy", "2", files=bases.toy_files("2"), entry_points=bases.COMMAND)
    project.wheel("six", "99", files={"six.py": ""})
    project.matrix(base=base, packages=[*odd_wheels(project), "toy==2", "six==99"])
    cell = project.cell()
    tree, computed, captured = assert_same_as_pip(project, cell)
    assert computed.items() <= captured.items() and captured.keys() - computed.keys() <= {"heavy", "second"}
    assert f"{bases.SITES[kind]}/toy/only_in_2.txt" in tree
    assert [path for path in tree if "only_in_1" in path or "old-toy" in path or "toy-1" in path] == []


def test_settings_and_files_on_an_untidy_base_with_no_pip(project, engine):
    untidy = (
        "RUN mkdir -p /data/local /srv/own/sub && ln -s /data/local /usr/local && ln -s srv /opt",
        'RUN python3 -c \'import os; os.chown("/srv/own", 7, 8); os.chmod("/srv/own", 0o770); '
        'os.chown("/data/local", 9, 9); os.chmod("/data", 0o711)\'',
        "ENV KEPT=base EMPTY= LIST=/a",
        "LABEL from=base both=base",
        'CMD ["the base\'s"]',
        "EXPOSE 80",
        "USER 1000",
    )
    base = engine.derive("rig/untidy:1", *untidy, base=SMALL)
    project.wheel("app", "1", entry_points="[console_scripts]\napp = app:main")
    project.write("tree/sub/run.sh", "#!/bin/sh").chmod(0o750)
    project.write("tree/new/.hidden", "")
    (project.folder / "tree/empty").mkdir(0o700)
    (project.folder / "tree/link").symlink_to("sub/run.sh")
    project.write("one.pth", "# a comment")
    project.write("two", "into a folder")
    project.matrix(
        base=base,
        packages=["app"],
        files={"tree": "/opt/own", "one.pth": "/envbuild/lib/python3.11/site-packages/", "two": "/srv"},
        env={"A": "${UNSET}:/x:${LIST}", "B": "${LIST}:/y:${EMPTY}", "C": "$UNSET:$KEPT/${A}$ 1", "KEPT": "$KEPT+"},
        labels={"both": "ours $KEPT"},
        workdir="/opt/work/deep",
        entrypoint=["env"],
        expose=[8000, "53/udp", "8000/tcp"],
        volumes=["/cache", '/my "$KEPT" data'],
    )
    cell = project.cell()
    tree, computed, captured = assert_same_as_pip(project, cell)
    config = engine.inspect(cell["image"])["Config"]
    assert config["ExposedPorts"].keys() == {"80/tcp", "8000/tcp", "53/udp"}
    assert config["Volumes"].keys() == {"/cache", '/my "$KEPT" data'}
    assert computed == captured
    assert (tree["/opt"][3], tree["/srv/own"], tree["/data/local"][1]) == ("srv", ["drwxrwx---", 7, 8], 9)


def test_a_base_whose_records_are_in_doubt(project, engine):
    site = packages.SITE
    files = packages.installed("twice", "1", files={"twice/one.py": ""})
    files |= packages.installed("twice", "2", files={"twice/two.py": ""})
    files |= {f"{site}/bare-1.egg-info": packages.metadata("bare", "1"), f"{site}/bare/old.py": ""}
    files |= packages.installed("sharing", "1", files={"sharing.py": "", "common/file.txt": ""})
    files |= packages.installed("other", "1", files={"common/file.txt": ""})
    files |= packages.installed("patched", "1") | {f"{site}/patched/by_hand.py": ""}
    names = ["twice", "bare", "sharing", "patched"]
    for name in names:
        project.wheel(name, "3")
    project.matrix(base=engine.derive("rig/doubtful:1", files=files), packages=[f"{name}==3" for name in names])
    reply = project("render")
    tree, _, _ = assert_same_as_pip(project, reply["cells"][0])
    left = sorted(path.removeprefix(site) for path in files if path in tree and "/other-1" not in path)
    assert left == ["/common/file.txt", "/patched/__init__.py", "/patched/by_hand.py"]

    bare, patched, sharing, twice = reply["warnings"]
    assert "bare 1 has no list of its files" in bare and "bare-3-py3-none-any.whl" in bare
    assert "by_hand.py stays" in patched and "patched 1" in patched
    assert "sharing 1 and its other both list" in sharing
    assert "both twice 1 and twice 2" in twice


REAL_PACKAGES = [path.name.partition("-")[0] for path in sorted(CACHE.glob("many-wheels/*.whl"))]


@pytest.mark.parametrize(
    ("names", "least_packages"),
    [
        pytest.param(["fastapi", "ipykernel", "jsonschema", "numpy", "requests", "rich", "uvicorn"], 45, id="50"),
        pytest.param(REAL_PACKAGES, 130, id="150", marks=pytest.mark.on_request),
    ],
)
def test_real_packages(project, engine, names, least_packages):
    wheels = CACHE / "many-wheels"
    base = bases.with_toy(engine, "venv", project.folder / "base")
    project.matrix(base=base, sources={"default": str(wheels)}, packages=[*names, "setuptools>70"])
    cell = project.cell()
    _, computed, captured = assert_same_as_pip(project, cell)
    assert computed == captured and len(computed) > least_packages
    assert engine.run(cell["image"], "jupyter", "kernelspec", "list").endswith("/opt/py/share/jupyter/kernels/python3")
    engine.docker("rmi", cell["image"])
    engine.docker("builder", "prune", "-af")
