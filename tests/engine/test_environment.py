"""One Python environment: what each way of starting Python sees, and what envbuild says where pip is silent."""

import pytest

from tests.rig import bases, packages
from tests.rig.engine import BASE
from tests.rig.packages import SITE, installed
from tests.rig.project import check

VERSION = "import toy; print(toy.VERSION)"


def with_toy_2(project, **keys):
    project.wheel("toy", "2", files=bases.toy_files("2"), entry_points=bases.COMMAND)
    project.matrix(**{"packages": ["toy==2"]} | keys)


def test_an_entrypoint_a_launcher_and_pythonpath_all_get_the_locked_version(project, engine):
    files = {
        "/entry": '#!/bin/bash\nsource /opt/py/bin/activate\nexec "$@"',
        "/root/.bashrc": "source /opt/py/bin/activate",
        "/opt/py/bin/launch": f"#!/opt/py/bin/python\n{VERSION}",
    }
    settings = ('ENTRYPOINT ["/entry"]', f"ENV PYTHONPATH={bases.SITES['venv']}")
    venv = bases.with_toy(engine, "venv", project.folder / "base")
    with_toy_2(project, base=engine.derive("rig/activating:1", *settings, base=venv, files=files))
    image = project.cell()["image"]
    starts = [["python", "-c", VERSION], ["/opt/py/bin/launch"], ["bash", "-ic", f"python -c '{VERSION}'"], ["toy"]]
    assert [engine.run(image, *start) for start in starts] == ["2"] * 4


@pytest.mark.parametrize("kind", bases.KINDS)
def test_the_paths_under_envbuild_and_pip_install_work_on_each_kind_of_base(project, engine, kind):
    project.wheel("native", "1", files={"native-1.data/data/lib/libnative.so": "code"})
    later = packages.wheel(project.folder, "toy", "3", files=bases.toy_files("3"), entry_points=bases.COMMAND)
    base = bases.with_toy(engine, kind, project.folder / "base")
    with_toy_2(project, base=base, packages=["toy==2", "native"], files={later.name: "/"})
    script = f"""set -e
        for python in python python3 /envbuild/bin/python {bases.PYTHONS[kind]}; do $python -c '{VERSION}'; done
        bash -lc 'python -c "{VERSION}"; toy'; /envbuild/bin/toy
        printf '#!/envbuild/bin/python\\n{VERSION}' > /script; chmod +x /script; /script
        ls /envbuild/lib/*/site-packages/toy/only_in_2.txt > /dev/null
        cat /envbuild/lib/libnative.so /envbuild/lib64/libnative.so; echo
        ls /envbuild/lib | grep -v python
        python -m pip install -qq --no-index /{later.name}; python -c '{VERSION}'; toy"""
    printed = engine.run(project.cell()["image"], "bash", "-c", script).split()
    assert printed == [*["2"] * 8, "codecode", "libnative.so", "3", "3"]


def test_a_package_of_the_os_stays_whole_behind_its_replacement(project, engine):
    files = installed("toy", "1", "/usr/lib/python3/dist-packages")
    files["/usr/lib/python3/dist-packages/toy-1.dist-info/INSTALLER"] = "debian"
    with_toy_2(project, base=engine.derive("rig/os-toy:1", files=files))
    reply = project("render")
    image = reply["cells"][0]["image"]
    assert (engine.run(image, "/usr/bin/python3", "-c", VERSION), reply["warnings"][1:]) == ("2", [])
    assert engine.run(image, "ls", *files).split() == sorted(files)


def test_what_pip_would_break_in_silence_is_named_on_both_sides(project, engine):
    files = installed("server", "1", requires=["toy<2", "toy<1; extra == 'old'"]) | installed("toy", "1")
    files |= installed("single", "1", files={"lone.py": "the base's"}) | {"/usr/local/bin/tool": "the base's"}
    files |= installed("behind", "1", "/usr/lib/python3/dist-packages", files={"far/__init__.py": ""})
    project.wheel("one", "1", files={"lone.py": "", "far.py": ""}, entry_points="[console_scripts]\nboth = one:main")
    project.wheel("two", "1", files={"argparse.py": ""}, entry_points="[console_scripts]\nboth = two:main\ntool = a:b")
    with_toy_2(project, base=engine.derive("rig/crowded:1", files=files), packages=["toy==2", "one", "two"])
    one, two = "one-1-py3-none-any.whl", "two-1-py3-none-any.whl"
    expected = [
        f"{one} and {two} both hold /usr/local/bin/both, with different contents. The image gets the file from one.",
        f"{two} replaces the base's /usr/local/bin/tool.",
        f"{one} replaces {SITE}/lone.py, a file of the base's single 1.",
        f"The base has /usr/lib/python3.11/argparse.py, which would hide the module argparse of {two}.",
        f"{one} has {SITE}/far.py, which would hide the base's behind 1 in /usr/lib/python3/dist-packages/far/"
        "__init__.py.",
        "The base's server 1 needs toy<2, and the image will have toy 2.",
    ]
    for command in ("lock", "render", "render"):
        assert sorted(one for one in project(command)["warnings"] if "unverified" not in one) == sorted(expected)


@pytest.mark.parametrize(
    ("in_base", "files", "keys", "said"),
    [
        ({}, {"one/__init__.py": "other"}, {}, "one-1-py3-none-any.whl and two-1-py3-none-any.whl both hold one/"),
        ({}, {"one/__init__.py/inner": ""}, {}, "is a folder in two-1-py3-none-any.whl, and a file in one-1"),
        ({}, {"one.py": ""}, {}, "would hide the module one of two-1"),
        (installed("triton", "3"), {"triton/__init__.py": ""}, {}, "__init__.py, a file of the base's triton 3"),
        ({"/opt/first/one.py": ""}, {}, {"env": {"PYTHONPATH": "/opt/first"}}, "/opt/first/one.py, which would hide"),
        ({"/.local/lib/python3.11/site-packages/one.py": ""}, {}, {"user": "1234"}, "/.local/lib/python3.11/site-"),
        (
            installed("old", "1", "/usr/lib/python3/dist-packages"),
            {"old.py": ""},
            {"packages": ["two", "old"]},
            "would hide the base's old 1",
        ),
        ({}, {"two/.wh.gone": ""}, {}, "deletes a file"),
        ({}, {"../outside.py": ""}, {}, "leads out of"),
    ],
    ids=["one-file", "file-or-folder", "module", "base-package", "pythonpath", "user-site", "needed", "wh", "outside"],
)
def test_an_image_that_would_not_be_what_the_lock_says_is_refused(project, engine, in_base, files, keys, said):
    project.wheel("one", "1")
    project.wheel("two", "1", files=files)
    base = {"base": engine.derive(f"{project.name}:base", files=in_base)} if in_base else {}
    project.matrix(**base, **{"packages": ["one", "two"]} | keys)
    assert said in project.error("lock")
    assert not (project.folder / "envbuild.lock").exists()


def test_packages_of_one_namespace_join_those_of_the_base(project, engine):
    stub = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)  # {}"
    files = installed("old", "1", files={"space/__init__.py": stub.format(1), "space/old.py": "", "plain/old.py": ""})
    project.wheel("new", "1", files={"space/__init__.py": stub.format(2), "space/new.py": "", "plain/__init__.py": ""})
    project.matrix(base=engine.derive("rig/namespace:1", files=files), packages=["new", "old"])
    script = "import space.old, space.new, plain.old; print('all')"
    assert engine.run(project.cell()["image"], "python", "-c", script) == "all"
    assert "base's" not in project.stderr


def test_user_packages_an_os_namespace_and_the_bases_working_folder_fail_no_sound_image(project, engine):
    files = installed("mine", "1", "/.local/lib/python3.11/site-packages")
    files |= installed("roots", "1", "/root/.local/lib/python3.11/site-packages") | installed("left", "1", "/source")
    stub = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
    files |= {"/usr/lib/python3/dist-packages/zope/__init__.py": stub}
    base = engine.derive("rig/lived-in:1", "ENV PYTHONPATH=/opt/sdk:", "WORKDIR /source", files=files)
    project.wheel("zope-event", "1", files={"zope/event.py": "print('event')"})
    keys = {"axes": {"steps": ["none", "one"]}, "overrides": [{"when": {"steps": "one"}, "post_install": ["true"]}]}
    project.matrix(base=base, packages=["zope-event"], user="1234", workdir="/work", **keys)
    for cell in project("render")["cells"]:
        assert project("show", cell["manifest"])["packages"] == {"mine": "1", "zope-event": "1"}
        assert engine.run(cell["image"], "python", "-c", "import zope.event") == "event"


def test_a_replaced_egg_goes_whole(project, engine):
    egg = f"{SITE}/toy-1-py3.11.egg"
    files = {f"{egg}/EGG-INFO/PKG-INFO": packages.metadata("toy", "1"), f"{egg}/toy_native.py": ""}
    files |= {f"{SITE}/easy-install.pth": "./toy-1-py3.11.egg"}
    with_toy_2(project, base=engine.derive("rig/egg:1", files=files))
    assert "egg" not in engine.run(project.cell()["image"], "ls", SITE)


def test_a_wheel_whose_name_and_metadata_give_two_releases_is_refused(project):
    project.wheel("app", "1").rename(project.wheels / "app-2-py3-none-any.whl")
    project.matrix(packages=["app"])
    assert "its name says version 2, and its metadata says 1" in project.error("lock")


def test_pins_fails_where_the_started_image_imports_something_else(project, engine):
    files = installed("toy", "1", "/opt/other/lib/python3.11/site-packages") | {"/old/toy.py": "VERSION = '0'"}
    files |= {f"/{one}/toy/__init__.py": bases.toy_files("2")["toy/__init__.py"] for one in ("same", "alike")}
    files |= {"/alike/toy/only_in_2/__init__.py": "other = True"}
    base = engine.derive("rig/two-pythons:1", "RUN python3 -m venv --without-pip /opt/other", base=BASE, files=files)
    overrides = [
        {"when": {"start": "python"}, "entrypoint": ["env", "PATH=/opt/other/bin:/usr/bin"]},
        {"when": {"start": "path"}, "entrypoint": ["env", "PYTHONPATH=/old"]},
        {"when": {"start": "folder"}, "workdir": "/old"},
        {"when": {"start": "alike"}, "workdir": "/alike"},
        {"when": {"start": "source"}, "workdir": "/same"},
    ]
    with_toy_2(project, base=base, axes={"start": ["python", "path", "folder", "alike", "source"]}, overrides=overrides)
    *failed, passed = (check(cell, "pins") for cell in project("render", code=1)["cells"])
    assert [one["detail"].partition("; checks")[0] for one in failed] == [
        "toy: the lock says 2, and `python` (/opt/other/bin/python) has 1",
        *["toy: `import toy` loads /old/toy.py, which is not a file of toy 2"] * 2,
        "toy: `import toy` loads /alike/toy/__init__.py, which is not a file of toy 2",
    ]
    assert passed["status"] == "passed" and "In the working folder, /old/toy.py would hide" in project.stderr


def test_pins_holds_the_image_to_its_computed_manifest(project, engine):
    with_toy_2(project)
    manifest = project.cell("--no-test")["manifest"]
    engine.plug_in({f"{SITE}/toy/only_in_2.txt": "other bytes"}, always=True)
    result = check(project("test", manifest, "--runtime=mt", code=1), "pins")
    assert result["detail"] == "toy: its files are not those that the manifest describes"


def test_a_package_that_files_brings_in_is_noticed_with_no_container(project):
    project.write("sneak/METADATA", packages.metadata("sneak", "3"))
    project.matrix(files={"sneak": "/envbuild/lib/python3.11/site-packages/sneak-3.dist-info"})
    assert check(project.cell("--no-test", code=1), "pins")["detail"] == "sneak 3 is in the image, not in the lock"
