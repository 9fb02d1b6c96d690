"""What is this thing that is running, and who approved it?"""

import pytest

from tests.rig.fronts import Quay
from tests.rig.homes import add_environment, add_result

OCI = "org.opencontainers.image"


@pytest.fixture
def builder(new_project):
    return new_project(None, "builder")


@pytest.fixture
def stranger(new_project):
    return new_project(None, "stranger")


@pytest.mark.parametrize("post_install", [None, ["true"]])
def test_an_image_says_what_it_is_and_is_found_again_by_its_digest(project, engine, registry, stranger, post_install):
    keys = {"axes": {"kind": ["a+1"]}, "labels": {f"{OCI}.title": "our {{ kind }}"}, "post_install": post_install}
    project.matrix(**keys)
    cell = project.cell("--push", f"{registry.host}/ml/train")
    assert engine.inspect(cell["image"])["Config"]["Labels"] == {
        "envbuild.cell": "kinda+1",
        f"{OCI}.title": "our a+1",
        f"{OCI}.version": "kinda+1",
        f"{OCI}.base.name": "rig/small:1",
        f"{OCI}.base.digest": "",
    }
    assert stranger("show", cell["pinned"])["id"] == cell["manifest"]


def test_renaming_a_matrix_renames_its_images(project, engine):
    for name in (project.name, f"{project.name}-next"):
        project.matrix(name=name)
        assert engine.inspect(project.cell()["image"])["Config"]["Labels"][f"{OCI}.title"] == name


def test_a_digest_is_a_ref_wherever_one_is_taken(builder, stranger, front):
    repository = f"{front.host}/ml/train"
    old, new = (add_environment(builder.home, name, checks=["matmul"]) for name in ("old", "new"))
    pinned = {}
    for manifest in (old, new):
        add_result(builder.home, manifest, "passed", "gpu1")
        pinned[manifest] = builder("push", manifest, repository)["pinned"]
    assert builder("show", pinned[new])["id"] == new
    if isinstance(front, Quay):
        front.let_time_pass()

    for manifest in (old, new):
        assert stranger("promote", pinned[manifest], f"{repository}:prod")["manifest"] == manifest
    stranger("verify", pinned[new])
    # As a pod spec has it. The digest counts, whatever the tag names by now.
    in_a_pod = pinned[old].replace("@", ":prod@")
    assert stranger("rollback", f"{repository}:prod", "--to", in_a_pod, "--expect", pinned[new])["manifest"] == old


def test_a_digest_that_is_not_envbuilds_says_what_to_do(builder, stranger, front):
    repository = f"{front.host}/ml/train"
    pushed = builder("push", add_environment(builder.home, "a"), repository)
    assert "has no image" in stranger.error("show", f"{repository}@sha256:{'0' * 64}", code=2)
    record = front.digest("ml/train", f"envbuild-manifest-{pushed['manifest'][:12]}")
    assert "envbuild capture" in stranger.error("show", f"{repository}@{record}", code=2)
    assert "names no registry" in stranger.error("show", pushed["pinned"].partition("/")[2], code=2)


def test_of_manifests_that_share_an_image_a_digest_names_the_newest_and_a_tag_chooses(builder, stranger, registry):
    ids = [add_environment(builder.home, "a", checks=checks) for checks in ([], ["matmul"])]
    first, second = (builder("push", manifest, f"{registry.host}/ml/train") for manifest in ids)
    assert first["pinned"] == second["pinned"]
    reply = stranger("show", first["pinned"])
    assert reply["id"] == ids[1] and first["ref"] in reply["warnings"][0]
    reply = stranger("show", f"{first['ref']}@{first['pinned'].partition('@')[2]}")
    assert (reply["id"], reply["warnings"]) == (ids[0], [])


def test_a_release_names_its_person_its_approver_and_its_drivers(builder, stranger, registry):
    channel = f"{registry.host}/ml/train:prod"
    old, new = (add_environment(builder.home, name, checks=["matmul"]) for name in ("old", "new"))
    for manifest, driver in ((old, "3.1.0"), (new, "3.1.0"), (new, "3.3.5")):
        add_result(builder.home, manifest, "passed", "gpu1", driver)
    builder.env["ENVBUILD_USER"], stranger.env["ENVBUILD_USER"] = "平台组", "on call"
    builder("promote", old, channel)
    builder("promote", new, channel, "--approver", "change board")
    add_result(builder.home, new, "passed", "gpu1", "3.4.0")
    builder("push", new, channel.rpartition(":")[0])
    stranger("rollback", channel, "--approver", "team lead")

    releases = stranger("history", channel)["releases"]
    assert [(one["user"], one.get("approver"), one["drivers"]) for one in releases] == [
        ("平台组", None, ["3.1.0"]),
        ("平台组", "change board", ["3.1.0", "3.3.5"]),
        ("on call", "team lead", ["3.1.0"]),
    ]
    row = stranger.text("history", channel).splitlines()[2]
    assert "change board" in row and "3.1.0, 3.3.5" in row


def test_promoting_what_was_rolled_back_warns_with_the_reason(builder, stranger, registry):
    staging, prod = (f"{registry.host}/ml/train:{name}" for name in ("staging", "prod"))
    good, bad, later = (add_environment(builder.home, name) for name in ("good", "bad", "later"))
    builder("promote", good, staging)
    builder("promote", bad, staging)
    builder("rollback", staging, "--reason", "loss is NaN")
    assert builder("promote", later, staging)["warnings"] == []
    assert builder("promote", good, prod)["warnings"] == []

    ref = builder("push", bad, prod.rpartition(":")[0])["ref"]
    for channel in (staging, prod):
        (warning,) = stranger("promote", ref, channel, "--dry-run")["warnings"]
        assert f"rolled back from {staging}" in warning and "loss is NaN" in warning
