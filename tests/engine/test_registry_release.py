"""Real images released through a registry: as it is, and behind the stand-ins for Harbor and Quay."""

import json

import pytest

from tests.rig.engine import SMALL
from tests.rig.project import statuses


# What a front does is no matter of the image store, so each stand-in gets one direction.
@pytest.mark.parametrize(
    ("machines", "front"),
    [
        ("to-containerd", "distribution"),
        ("from-containerd", "distribution"),
        ("to-containerd", "harbor"),
        ("from-containerd", "quay"),
    ],
    indirect=True,
)
def test_a_registry_channel_is_read_tested_and_rolled_back_from_an_empty_home(machines, front):
    builder, other = machines
    channel = f"{front.host}/ml/train:prod"
    a, b = builder.generations("1", "2")
    for manifest in (a, b):
        builder("promote", manifest, channel)
    front.collect_garbage()

    before = sorted(other.engine.docker("images", "-q").split())
    assert other.history(channel) == [("promote", a), ("promote", b)]
    other("verify", channel)
    other("rollback", channel, "--expect", b)
    assert sorted(other.engine.docker("images", "-q").split()) == before, "a rollback in a registry pulls no layer"
    assert builder.history(channel)[-1] == ("rollback", a)
    assert statuses(other("test", channel)) == {"pins": "passed"}
    other.engine.docker("pull", channel)
    assert other.running(channel) == "1"

    pushed = other("push", a, f"{front.host}/ml/train")
    assert len(builder("show", pushed["ref"])["evidence"]) == 2
    other.engine.docker("pull", pushed["pinned"])


def test_one_machine_builds_and_another_with_the_card_gives_the_evidence(project, new_project, engine26, front):
    project.matrix()
    manifest = project.cell("--no-test")["manifest"]
    ref = project("push", manifest, f"{front.host}/train")["ref"]
    assert "has not run" in project.error("promote", manifest, f"{front.host}/train:prod")
    tester = new_project(engine26, "tester")
    tester("test", ref)
    tester("push", ref, f"{front.host}/train")
    project("promote", manifest, f"{front.host}/train:prod")


def test_missing_layers_are_found_and_repaired_by_a_machine_that_has_them(project, new_project, engine26, front):
    channel = f"{front.host}/train:prod"
    a, b = project.generations("1", "2")
    project("promote", a, channel)
    ours = front.blobs()
    project("promote", b, channel)
    layers = [
        json.loads(path.read_text())["layers"] for path in ours.values() if b'"layers": [' in path.read_bytes()[:999]
    ]
    ours[max(layers, key=len)[-1]["digest"].removeprefix("sha256:")].unlink()
    stranger = new_project(engine26, "stranger")
    assert "has missing layers" in stranger.error("verify", f"{channel}~1")
    assert "has missing layers" in stranger.error("verify", channel)
    assert "has missing layers" in stranger("rollback", channel, code=None)["error"]["message"]
    assert stranger.history(channel) == [("promote", a), ("promote", b)]
    project("rollback", channel)
    stranger("verify", channel)


def test_an_image_with_an_index_survives_the_registrys_clean_up(new_project, engine, engine26, front):
    builder = new_project(engine26.with_base(SMALL), "builder")
    builder.write("Dockerfile", f"FROM {SMALL}\nRUN echo indexed > /marker")
    engine26.docker("buildx", "build", "--provenance=true", "--network=none", "-t", "indexed:1", builder.folder)
    ref = builder("push", builder("capture", "indexed:1")["id"], f"{front.host}/train")["ref"]
    front.collect_garbage()
    assert new_project(engine, "other").text("run", ref, "--network=none", "--", "cat", "/marker") == "indexed\n"


def test_a_foreign_tag_in_a_registry_is_captured_first(project, engine, front):
    channel = f"{front.host}/train:prod"
    engine.docker("push", engine.derive(channel, files={"/marker": "by hand"}))
    engine.docker("rmi", channel)
    project("promote", *project.generations("1"), channel)
    front.collect_garbage()
    project("rollback", channel)
    engine.docker("pull", channel)
    assert engine.run(channel, "cat", "/marker") == "by hand"
