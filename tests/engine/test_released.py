"""What release 0.1 stored is made by that release's own code, and then used by this one."""

import contextlib
import shutil
import subprocess

import pytest

from tests.engine.test_source_builds import write_project
from tests.engine.test_sources import module_of
from tests.rig import packages
from tests.rig.engine import BASE
from tests.rig.fronts import Front, no_fault, refusal
from tests.rig.project import ROOT, statuses
from tests.rig.repositories import baking

RELEASE = "2330776"


@pytest.fixture
def project(new_project, engine):
    """Its home must hold nothing that a later envbuild wrote."""
    return new_project(engine)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Makes a project's commands run that release for a while."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this is no clone with the whole history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)

    @contextlib.contextmanager
    def running_in(project):
        own, project.env = project.env, project.env | {"PYTHONPATH": str(folder)}
        assert "--push" not in project.text("render", "--help")
        yield
        project.env = own

    return running_in


def test_its_home_export_and_registry_history_still_test_and_roll_back(
    project, new_project, engine, engine26, registry, released
):
    remote = f"{registry.host}/train:prod"
    with released(project):
        a, b = project.generations("1", "2")
        for manifest in (a, b):
            project("promote", manifest, project.channel)
            project("promote", manifest, remote)
        project("export", project.channel, "-o", "export")
        history = project("history", project.channel)["releases"]

    stranger = new_project(engine26, "stranger")
    assert stranger("rollback", remote)["manifest"] == a
    assert statuses(stranger("test", remote)) == {"pins": "passed"}
    engine26.docker("system", "prune", "-af")
    importer = new_project(engine26, "importer")
    importer("import", project.folder / "export")
    assert (importer("rollback", importer.channel)["manifest"], importer.running()) == (a, "1")

    # The old home is the only place left that has the images.
    shutil.rmtree(registry.folder / "data")
    project.engine, project.env["DOCKER_HOST"] = engine26, engine26.url
    engine26.docker("system", "prune", "-af")
    project("gc")
    assert project("history", project.channel)["releases"] == history
    assert (project("rollback", project.channel)["manifest"], project.running()) == (a, "1")
    assert statuses(project("test", project.folder / f"build/{project.name}/app2/manifest.json")) == {"pins": "passed"}
    project("push", a, f"{registry.host}/other")
    project("export", a, "-o", "again")
    engine26.docker("system", "prune", "-af")
    new_project(engine26, "last")("import", project.folder / "again")
    with released(project):
        assert "Upgrade envbuild" in project.error("list", code=2)


def test_its_lock_is_fresh_and_its_registry_history_goes_on(project, new_project, registry, released):
    remote, old_machine = f"{registry.host}/train:prod", new_project(None, "old")
    packages.real_wheels(project.wheels, "setuptools-*")
    packages.sdist(project.wheels, "app", "1")
    project.matrix(base=BASE, packages=["app"])
    with released(project):
        old = project.cell()
        project("promote", old["manifest"], remote)
        project("export", "--inputs", "envbuild.yaml", "-o", "inputs")
    lock, before = (project.folder / "envbuild.lock").read_text(), len(registry.uploads())

    # With nothing stored, the wheel is built from source again, and must come out as the lock has it.
    shutil.rmtree(project.home)
    new = project.cell("--locked")
    assert ((project.folder / "envbuild.lock").read_text(), project.running(new["image"])) == (lock, "1")
    project("promote", new["manifest"], remote)
    assert max(registry.blobs()[one].stat().st_size for one in registry.uploads()[before:]) < 100_000
    with released(old_machine):
        assert old_machine.history(remote) == [("promote", old["manifest"]), ("promote", new["manifest"])]
        assert old_machine("rollback", remote)["manifest"] == old["manifest"]

    shutil.rmtree(project.home)
    shutil.rmtree(project.wheels)
    project("import", "inputs")
    assert project.cell("--locked", "--offline")["manifest"] == new["manifest"]


def test_its_wheel_that_saw_no_env_stays_locked_with_a_warning_until_it_is_upgraded(project, released):
    packages.real_wheels(project.wheels, "setuptools-*")
    write_project(project, baking("app", "os.getenv('SOC')"))
    project.matrix(base=BASE, packages=["./src"], env={"SOC": "a2"})
    with released(project):
        project("lock")
    assert any("--upgrade-package app" in one for one in project("lock", "--locked")["warnings"])
    assert module_of(project) == "VERSION = None"
    assert not project("lock", "--upgrade-package", "app").get("warnings")
    assert module_of(project) == "VERSION = 'a2'"


def test_a_release_of_its_whose_tag_never_moved_is_no_way_back(project, new_project, registry, released):
    a, b, c, d = project.generations("1", "2", "3", "4")
    refs = {one: project("push", one, f"{registry.host}/train")["ref"].partition("/")[2] for one in (a, b, c, d)}
    with Front(registry) as front:
        for name in ("prod", "built-on"):
            channel, old = f"{front.host}/train:{name}", new_project(None, f"old-{name}")

            def down_from_the_move_on(request, answer, name=name):
                if request.puts(name):
                    front.fault = lambda *_: refusal(400)
                    return refusal(400)
                return answer()

            with released(old):
                for manifest in (a, b):
                    old("promote", f"{front.host}/{refs[manifest]}", channel)
                front.fault = down_from_the_move_on
                old("promote", f"{front.host}/{refs[c]}", channel, code=3)
                front.fault = no_fault

        newcomer, channel = new_project(None, "newcomer"), f"{front.host}/train:prod"
        assert newcomer.history(channel) == [("promote", a), ("promote", b)]
        assert newcomer("rollback", channel)["manifest"] == a
        old = new_project(project.engine, "old")
        with released(old):
            assert old.history(channel) == [("promote", a), ("promote", b), ("rollback", a)]
            # That release takes the image under the tag for someone's own, and the failed one for the way back.
            channel = f"{front.host}/train:built-on"
            old("history", channel)
            old("promote", f"{front.host}/{refs[d]}", channel)
            assert [manifest for _, manifest in old.history(channel)] == [a, b, c, b, d]
        assert [newcomer("rollback", channel)["manifest"] for _ in range(2)] == [b, a]


def test_its_unfinished_change_in_a_registry_holds_up_no_other_channel(project, registry, released):
    with Front(registry) as front:
        with released(project):
            a, b = project.generations("1", "2")
            for manifest in (a, b):
                project("promote", manifest, project.channel)
            front.fault = lambda request, answer: (request.puts("prod") and process.kill()) or answer()
            process = project.start("promote", a, f"{front.host}/train:prod")
            process.communicate()
            assert process.returncode == -9
        front.requests.clear()
        assert project("rollback", project.channel)["manifest"] == a
        project("gc")
        assert front.requests == []
        front.fault = lambda *_: refusal(503)
        project("verify", project.channel)
        assert "try again" not in project.stderr
        front.fault = no_fault
        assert project.history(f"{front.host}/train:prod") == [("promote", a)]
