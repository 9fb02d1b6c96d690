"""What builds share, and what saving time must not change."""

import json
import os
import re
import zipfile
from pathlib import Path

import pytest
from envbuild.images.layers import HEAVY_BYTES, HUGE_BYTES

from tests.rig import packages
from tests.rig.engine import SMALL


def ran(cell, script):
    """Whether the cell's build ran the script, and did not find it in the cache."""
    return bool(re.search(rf"^#(\d+) .*{script}.*\n(?:.*\n)*?#\1 DONE", Path(cell["log"]).read_text(), re.MULTILINE))


def unlike_bases(engine):
    """The first lacks all that a RUN mounts on. The others have what could leave a trace in its layer."""
    engine.with_base(SMALL)
    untidy = {"/etc/hosts": "10.0.0.1 old", "/usr/bin/noisy": '#!/bin/sh\necho $$ >> /tmp/log\nexec /bin/sh "$@"'}
    engine.derive(
        "rig/small:2", "RUN true", 'SHELL ["/usr/bin/noisy", "-c"]', "WORKDIR /work", "USER 1000", files=untidy
    )
    engine.derive("rig/small:3", links={"/etc/resolv.conf": "../run/systemd/resolve/stub-resolv.conf"})
    return {"axes": {"on": ["1", "2", "3"]}, "base": "rig/small:{{ on }}"}


@pytest.mark.parametrize("kind", ["engine", "engine26"])
@pytest.mark.parametrize(("size", "before", "layers"), [(HEAVY_BYTES, 1, 2), (HUGE_BYTES, 2, 3)])
def test_a_heavy_wheel_has_the_same_layers_on_every_base_and_in_every_rebuild(
    new_project, request, kind, size, before, layers
):
    engine = request.getfixturevalue(kind)
    project = new_project(engine)
    files = {"heavy/inner/names.py": "NAMES = {'a', 'b', 'c'}", "heavy/data": os.urandom(size)}
    project.wheel("heavy", "1", files=files, entry_points="[console_scripts]\nheavy = heavy:main")
    project.wheel("light", "1")
    project.matrix(**unlike_bases(engine), packages=["heavy", "light"])
    one, *others = cells = project("render", "--jobs=1")["cells"]
    assert [ran(cell, "_wheels.py /out/root") for cell in cells] == [True, False, False]
    own = engine.layers(one["image"])[-layers:]
    assert len(engine.layers(one["image"])) == len(engine.layers(SMALL)) + before + layers
    images = [engine.build_by_hand(one, "rig/again:1"), *(cell["image"] for cell in others)]
    assert [engine.layers(image)[-layers:] for image in images] == [own] * 3
    imported = engine.run(others[0]["image"], "sh", "-c", "python -Bvc 'import heavy.inner.names' 2>&1")
    assert re.search(r"code object from '/envbuild/.*/heavy/inner/__pycache__/names.*\.pyc'", imported)


def test_a_wheel_unpacked_in_place_neither_copies_nor_writes_through_what_is_there(project, engine):
    project.wheel("first", "1", files={"first/data": bytes(HUGE_BYTES + 9999), "first/bad.py": "print 'Python 2'"})
    shadow = {"second-1.data/scripts/python3": "#!/bin/sh\necho from the wheel"}
    project.wheel("second", "1", files={"second/data": bytes(HUGE_BYTES), **shadow})
    project.matrix(packages=["first", "second"])
    cell = project.cell()
    image = cell["image"]
    assert engine.layers(engine.build_by_hand(cell, "rig/again:1"))[-4:] == engine.layers(image)[-4:]
    sizes = engine.docker("history", "--human=false", "--format={{.Size}}", image).split()
    assert [int(size) // HUGE_BYTES for size in sizes if int(size) >= HUGE_BYTES] == [1, 1]
    assert engine.run(image, "/envbuild/bin/python3") == "from the wheel"
    assert engine.run(image, "/usr/bin/python3", "-c", "print(6 * 7)") == "42"


def test_a_wheels_lib64_is_the_environments_lib(project, engine):
    project.wheel("native", "1", files={"native-1.data/data/lib64/libnative.so": "code"})
    project.matrix(packages=["native"])
    paths = ["/envbuild/lib/libnative.so", "/envbuild/lib64/libnative.so"]
    assert engine.run(project.cell()["image"], "cat", *paths) == "codecode"


def new_bases(engine):
    """BuildKit loses its cache only on a base that it is building on for the first time."""
    for on in "12":
        engine.derive(f"rig/never-built-on:{on}", files={"/marker": os.urandom(8).hex()})
    return "rig/never-built-on:{{ on }}"


def test_a_cell_reuses_its_leaders_layers_while_another_base_is_still_building(project, engine):
    project.wheel("app", "1")
    keys = {"axes": {"on": ["1", "2"], "n": ["1", "2"]}, "base": new_bases(engine), "labels": {"n": "{{ n }}"}}
    project.matrix(**keys, packages=["app"])
    project("lock")
    # All cells unpack on one of the bases. The slow leader is that of the other, and so holds both.
    other = max("12", key=lambda on: project.lock(f"n1-on{on}")["foundation"]["base"]["content"])
    slow = {"when": {"on": other, "n": "1"}, "post_install": ["sleep 4"]}
    project.matrix(**keys, packages=["app"], overrides=[slow])
    cells = project("render", "--no-test")["cells"]
    assert [cell["name"] for cell in cells if ran(cell, "make_environment")] == ["n1-on1", "n1-on2"]


def test_a_leader_reuses_an_earlier_ones_wheel_while_another_is_still_building(project, engine):
    for version in "12":
        project.wheel("heavy", version, files={"heavy/data": os.urandom(5 << 20)})
    slow = {"when": {"on": "1", "v": "2"}, "post_install": ["sleep 4"]}
    axes = {"on": ["1", "2"], "v": ["1", "2"]}
    project.matrix(axes=axes, base=new_bases(engine), packages=["heavy=={{ v }}"], overrides=[slow])
    cells = project("render", "--no-test", "--jobs=2")["cells"]
    assert [cell["name"] for cell in cells if ran(cell, "install_wheels")] == ["on1-v1", "on1-v2"]


def test_a_render_records_the_files_that_the_image_has_where_wheels_say_otherwise(project):
    contents = packages.distribution("patched", "1", files={"patched/a.so": "as built", "patched/b.so": "removed"})
    del contents["patched/b.so"]
    with zipfile.ZipFile(project.wheels / "patched-1-py3-none-any.whl", "w") as wheel:
        for name, data in (contents | {"patched/a.so": b"after patchelf"}).items():
            wheel.writestr(name, data)
    project.wheel("first", "1", files={"tests/test.py": "# lost"})
    project.wheel("second", "1", files={"tests/test.py": "# written over the first's", "second.py": ""})
    edit = {"when": {"kind": "edited"}, "post_install": ["cd /envbuild/lib/*/site-packages && echo >> second.py"]}
    project.matrix(axes={"kind": ["plain", "edited"]}, packages=["patched", "first", "second"], overrides=[edit])
    cells = project("render", "--no-test")["cells"]
    plain, edited = recorded = [project("show", cell["manifest"])["package_files"] for cell in cells]
    assert recorded == [project("capture", cell["image"])["package_files"] for cell in cells]
    assert [name for name in plain if plain[name] != edited[name]] == ["second"]


def test_a_docker_that_cannot_use_buildkit_gives_way_to_the_next_on_path(project):
    project.write("old/docker", "#!/bin/sh\necho the buildx component is missing; exit 1").chmod(0o755)
    path, project.env["PATH"] = project.env["PATH"], str(project.folder / "old")
    project.matrix()
    assert "Install the buildx plugin" in json.dumps(project.cell("--no-test", code=3)["error"])
    project.env["PATH"] += f":{path}"
    assert "is missing" not in Path(project.cell("--no-test")["log"]).read_text()
