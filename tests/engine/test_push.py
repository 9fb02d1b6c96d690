"""render --push, and exports as other tools read them."""

import json
import os
import shutil
import subprocess
import tempfile

import pytest

from tests.engine.test_musa import STOCK, write_matrix
from tests.rig.engine import CACHE, SMALL, PrivateEngine
from tests.rig.project import statuses
from tests.rig.vendors import plug_in_musa


@pytest.mark.parametrize("containerd_store", [False, True], ids=["classic", "containerd"])
def test_real_torch_is_pushed_untested_then_proved_promoted_and_rolled_back_elsewhere(
    torch_project, new_project, engine, real, registry, containerd_store
):
    builder, repository, refs = torch_project, f"{registry.host}/ml/train", []
    images = set(engine.docker("images", "-qa").split())
    for version in "12":
        builder.wheel("app", version)
        sources = {"default": real["public"], "vendor": real["vendor"], "own": "./wheels"}
        write_matrix(builder, real, sources=sources, packages=[{"require": f"app=={version}", "from": "own"}])
        refs.append(builder.cell("--no-test", "--push", repository)["ref"])
    assert set(engine.docker("images", "-qa").split()) == images

    with PrivateEngine(containerd_store=containerd_store) as second:
        plug_in_musa(second)
        host = new_project(second, "host")
        for ref in refs:
            assert statuses(host("test", ref, "--runtime=mt")) == dict.fromkeys(STOCK, "passed")
            host("promote", ref, host.channel)
        second.docker("system", "prune", "-af")
        shutil.rmtree(registry.folder / "data")
        host("rollback", host.channel)
        assert second.run(host.channel, "python", "-c", "import app, numpy; print(app.VERSION)") == "1"
        assert statuses(host("test", host.channel, "--check=matmul")) == {"matmul": "passed"}


def test_a_registry_is_sent_no_layer_twice_and_none_that_it_has(project, new_project, engine, registry):
    base = engine.derive(f"{registry.host}/bases/python:1", files={"/marker": project.name})
    engine.docker("push", base)
    by_docker = len(registry.uploads())
    project.wheel("heavy", "1", files={"heavy/data": os.urandom(5 << 20)})
    for version in "123":
        project.wheel("app", version)
    keys = {"base": base, "packages": ["heavy", "app=={{ app }}"]}
    project.matrix(axes={"app": ["1", "2"]}, **keys)
    push = ("render", "--no-test", "--push", f"{registry.host}/train")
    cells = project(*push)["cells"]
    assert [cell["status"] for cell in project(*push)["cells"]] == ["unchanged"] * 2
    assert [engine.inspect(cell["image"]) for cell in cells] == [None, None]

    fresh = new_project(engine, "fresh")
    fresh.matrix(axes={"app": ["3"]}, sources={"default": str(project.wheels)}, **keys)
    (cell,) = fresh(*push)["cells"]
    sent = registry.uploads()[by_docker:]
    assert len(sent) == len(set(sent))
    assert [registry.blobs()[one].stat().st_size >> 20 for one in sent].count(0) == len(sent) - 1
    engine.docker("pull", cell["pinned"])
    assert project.running(cell["pinned"]) == "3"


def test_a_push_with_checks_carries_their_evidence_also_when_they_fail(project, new_project, registry):
    checks = [{"name": "own", "run": "cat /word", "expect": "right"}]
    project.matrix(axes={"word": ["right", "wrong"]}, post_install=["echo {{ word }} > /word"], checks=checks)
    cells = project("render", "--push", f"{registry.host}/train", code=1)["cells"]
    stranger = new_project(None, "stranger")
    assert [stranger("show", cell["ref"])["standing"] for cell in cells] == ["passed", "failed"]


def test_a_push_that_cannot_work_is_refused_before_any_build(project, registry):
    project.matrix()
    assert "not a bare repository" in project.error("render", "--push", f"{registry.host}/train:prod", code=2)
    assert "names no registry" in project.error("render", "--push", "train", code=2)
    assert "--no-build" in project.error("render", "--push", f"{registry.host}/train", "--no-build", code=2)
    registry.__exit__()
    assert "Cannot reach" in project.error("render", "--push", f"{registry.host}/train", code=3)
    assert not (project.folder / "envbuild.lock").exists()


def test_the_containerd_store_keeps_a_whole_image_of_the_layers_that_a_load_left_out(new_project, engine26, registry):
    project = new_project(engine26.with_base(SMALL))
    image = project("show", project.generations("1", "2")[1])["image"]
    pushed = f"{registry.host}/by-docker:1"
    engine26.docker("tag", image, pushed)
    engine26.docker("push", pushed)
    engine26.docker("system", "prune", "-af")
    engine26.docker("pull", pushed)
    assert project.running(pushed) == "2"


@pytest.fixture
def export(project):
    """Of a channel with a rollback target, and the layers of its live image."""
    for manifest in project.generations("1", "2"):
        project("promote", manifest, project.channel)
    project("export", project.channel, "-o", "export")
    return project.folder / "export", project.engine.layers(project.channel)


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_skopeo_podman_and_docker_read_an_export(project, export, engine26):
    file, layers = export
    output_of("skopeo", "--insecure-policy", "copy", f"oci-archive:{file}", f"dir:{project.folder}/copy")
    config = json.loads(output_of("skopeo", "inspect", "--config", f"dir:{project.folder}/copy"))
    assert config["rootfs"]["diff_ids"] == layers

    # Podman takes no long path for these.
    with tempfile.TemporaryDirectory() as folder:
        podman = ["podman", f"--root={folder}/root", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
        podman += ["--storage-driver=vfs", "--events-backend=none", "--cgroup-manager=cgroupfs"]
        name = output_of(*podman, "load", "-q", "-i", file).split()[-1]
        assert json.loads(output_of(*podman, "image", "inspect", name))[0]["RootFS"]["Layers"] == layers

    engine26.docker("load", "-i", file)
    assert engine26.layers(project("show", project.channel)["image"]) == layers


@pytest.mark.skipif(not (CACHE / "conda").is_dir(), reason="crane comes by micromamba")
def test_crane_reads_an_export(export, registry):
    file, layers = export
    crane, name = CACHE / "conda/tools/bin/crane", f"{registry.host}/by-crane:1"
    output_of(crane, "push", file, name)
    assert "PASS" in output_of(crane, "validate", "--remote", name)
    assert json.loads(output_of(crane, "config", name))["rootfs"]["diff_ids"] == layers
