"""Packages from repositories, URLs and folders."""

import hashlib
import json
import shutil
import zipfile

import pytest

from tests.rig import packages, rpms
from tests.rig.repositories import GIT_ENV, Repository, baking, build_tools, git_daemon, scm_project
from tests.rig.servers import serve

DESCRIBE = "subprocess.getoutput('git describe --tags --long --dirty')"


@pytest.fixture
def project(project):
    project.env |= GIT_ENV
    build_tools(project.wheels)
    return project


@pytest.fixture
def with_git(engine):
    return rpms.with_base(engine)


@pytest.fixture
def app(tmp_path):
    return Repository(tmp_path / "repositories/app")


def locked(project, name="app", cell="default"):
    return next(wheel for wheel in project.lock(cell)["wheels"] if wheel["name"] == name)


def module_of(project, name="app", cell="default"):
    with zipfile.ZipFile(project.home / "store/sha256" / locked(project, name, cell)["sha256"]) as wheel:
        return wheel.read(f"{name}.py").decode()


def configure_git(project, text):
    project.env["GIT_CONFIG_GLOBAL"] = str(project.write("gitconfig", text))


def test_a_moved_tag_changes_nothing_until_an_upgrade_even_on_an_empty_store(project, app, with_git):
    app.commit(scm_project("app"), tag="v0.9")
    first = app.commit(tag="v1.0")
    with git_daemon(app.folder.parent) as url:
        keys = {"base": with_git, "packages": [{"git": f"{url}/app", "ref": "v1.0"}], "labels": {"n": "{{ n }}"}}
        project.matrix(axes={"n": ["a"]}, **keys)
        project("lock")
        before = locked(project, cell="na")
        assert (before["version"], before["built_from"]["git"]["commit"]) == ("1.0", first)
        assert "127.0.0.1" not in str(project.lock("na"))

        second = app.commit({"app.py": "moved = True"}, tag="v1.0")
        shutil.rmtree(project.home)
        project("lock", "--locked")
        assert module_of(project, cell="na") == ""
        project.matrix(axes={"n": ["a", "b"]}, **keys)
        project("lock")
        assert locked(project, cell="na") == locked(project, cell="nb") == before

        (change,) = project("lock", "--upgrade")["cells"][0]["changes"]
    assert first[:12] in change["old"] and second[:12] in change["new"]
    assert module_of(project, cell="nb") == "moved = True"


def test_a_build_sees_submodules_and_describes_its_commit_as_the_repository_does(project, app, with_git):
    inner, kernels = Repository(app.folder.with_name("inner")), Repository(app.folder.with_name("kernels"))
    inner.commit({"deep.txt": "deep"})
    kernels.add_submodule(inner, "inner")
    kernels.commit()
    asked = "git submodule update --init --recursive && cat csrc/kernels/inner/deep.txt && git status -s -uno csrc"
    app.commit(baking("app", f"[subprocess.getoutput({asked!r}), subprocess.getoutput('git describe')]"))
    app.git("tag", "--annotate", "--message", "old", "v1.0")
    app.add_submodule(kernels, "csrc/kernels")
    app.commit(tag="nightly")
    app.commit()
    project.matrix(base=with_git, packages=["git+" + app.folder.as_uri()])
    project("lock")
    assert f"deep', '{app.git('describe')}']" in module_of(project)


def test_with_the_repository_and_the_index_gone_other_settings_still_build_offline(project, app):
    app.commit(baking("app", "os.environ['CHIP']"), tag="v1")
    with git_daemon(app.folder.parent) as url, serve(project.wheels) as index:
        keys = {"packages": [f"app @ git+{url}/app@v1"], "sources": {"default": f"{index.url}/simple"}}
        project.matrix(env={"CHIP": "old"}, **keys)
        project("lock")
    shutil.rmtree(app.folder)
    project("gc")
    project.matrix(env={"CHIP": "new"}, **keys)
    assert project.running(project.cell("--offline")["image"]) == "new"
    shutil.rmtree(project.home)
    assert "--offline" in project.error("lock", "--offline", code=3)


def test_git_uses_its_own_mirrors_and_credentials_and_none_reaches_the_lock(project, app):
    app.commit(packages.project_files("app", "1"), tag="v1")
    app.git("update-server-info")
    project.matrix(packages=[{"git": "https://upstream.invalid/team/app.git", "ref": "v1"}])
    with serve(app.folder, login="user:s3cret") as server:
        mirror = f'[url "{server.url}/.git"]\ninsteadOf = https://upstream.invalid/team/app.git\n'
        configure_git(project, mirror)
        assert "credential helpers" in project.error("lock", code=3)
        configure_git(project, mirror + '[credential]\nhelper = "!echo username=user; echo password=s3cret; :"\n')
        project("lock")
    assert locked(project)["given"] == "team/app@v1"
    written = [path for path in (*project.home.rglob("*"), project.folder / "envbuild.lock") if path.is_file()]
    assert [path for path in written if b"s3cret" in path.read_bytes()] == []


def test_a_subdirectory_with_extras_at_a_short_commit_beats_a_namesake(project, app):
    setup = "from setuptools import setup\nsetup(name='app', version='1', extras_require={'fast': 'fast'})"
    commit = app.commit({"python/setup.py": setup, "README": ""}, tag="v1")
    for name in ("app", "fast"):
        project.wheel(name, "9")
    project.wheel("user", "1", ["app"])
    entry = {"git": str(app.folder), "ref": commit[:9], "extras": "fast"}
    project.matrix(packages=[entry])
    assert "Set `subdirectory`; there is a project in python" in project.error("lock")
    project.matrix(packages=[entry | {"ref": "v2"}])
    assert "has no tag, branch or commit v2. Its newest tags are v1" in project.error("lock")
    project.matrix(packages=[entry | {"subdirectory": "python", "name": "other"}])
    assert "gives the package app, and its entry says other" in project.error("lock")
    project.matrix(packages=["user", entry | {"subdirectory": "python"}])
    project("lock")
    assert project.pins() == {"app": "1", "fast": "9", "user": "1"}


def test_a_folder_in_a_repository_takes_its_version_from_git_and_a_new_tag_makes_it_stale(project, with_git):
    ours = Repository(project.folder)
    ours.commit({f"src/{name}": text for name, text in scm_project("app", root="..").items()})
    ours.commit({"notes.txt": "not the project's"}, tag="v2.0")
    project.matrix(base=with_git, packages=["./src"])
    project("lock")
    assert project.pins() == {"app": "2.0"}

    ours.git("add", "envbuild.lock")
    ours.commit()
    shutil.rmtree(project.home)
    project("lock", "--locked")
    ours.git("tag", "v2.1")
    assert "has the new tag v2.1" in project.error("lock", "--locked")
    project("lock")
    assert project.pins() == {"app": "2.1"}
    project("lock", "--locked")


def test_a_tag_is_nothing_to_a_folder_whose_build_never_asked_for_one(project, with_git):
    ours = Repository(project.folder / "src")
    ours.commit(packages.project_files("app", "1"))
    project.matrix(base=with_git, packages=["./src"])
    project("lock")
    ours.commit(tag="v2")
    assert project("lock", "--locked")["cells"][0]["status"] == "unchanged"


def test_a_version_that_git_could_not_give_is_never_locked_in_silence(project, app):
    app.commit(scm_project("app"), tag="v1")
    project.matrix(packages=[{"git": str(app.folder)}])
    assert "`system` needs git" in project.error("lock")
    app.commit({"pyproject.toml": "", "setup.py": "from setuptools import setup\nsetup(name='app')"})
    project("lock")
    assert "warning: app was built as version 0.0.0" in project.stderr


def test_wheels_and_archives_by_url_are_pinned_and_fetched_again_by_hash(project, tmp_path):
    files = tmp_path / "files"
    wheel = packages.wheel(files, "ready", "1+vendor", ["helper; extra == 'more'"])
    with zipfile.ZipFile(files / "main.zip", "w") as archive:
        for name, text in baking("app", "__import__('ready').VERSION").items():
            archive.writestr(f"app-main/{name}", text)
    project.wheel("helper", "1")
    project.wheel("ready", "2")
    with serve(files) as server:
        listed = [
            {"url": f"{server.url}/main.zip?token=s3cret", "build_requires": "ready"},
            f"ready[more] @ {server.url}/{wheel.name.replace('+', '%2B')}",
            f"absent @ {server.url}/absent-1-py3-none-any.whl ; platform_machine == 'aarch64'",
        ]
        project.matrix(packages=[f"{server.url}/{wheel.name}#sha256={'0' * 64}"])
        assert hashlib.sha256(wheel.read_bytes()).hexdigest() in project.error("lock")
        project.matrix(packages=listed)
        project("lock")
        assert project.pins() == {"app": "1", "helper": "1", "ready": "1+vendor"}
        assert "127.0.0.1" not in str(project.lock()) and "s3cret" not in str(project.lock()) + project.stderr
        shutil.rmtree(project.home)
        assert project.running(project.cell("--locked")["image"]) == "1+vendor"

        packages.wheel(files, "ready", "1+vendor", files={"ready.py": "replaced = True"})
        shutil.rmtree(project.home)
        assert "replaced or damaged" in project.error("lock")


def test_only_a_lock_that_needs_format_2_has_it(project):
    def written_format():
        project("lock")
        return json.loads((project.folder / "envbuild.lock").read_text())["format"]

    project.matrix(packages=[f"./wheels/{project.wheel('ready', '1').name}"])
    assert written_format() == 1
    packages.sdist(project.wheels, "app", "1")
    project.matrix(packages=["app"])
    assert written_format() == 2
