import json
import shutil

import pytest

from envbuild.errors import Refused
from envbuild.model.names import ImageName
from envbuild.model.release import after
from envbuild.places.repository import Repository
from envbuild.progress import Progress
from envbuild.releases.channels import RegistryChannel
from envbuild.releases.registry_records import RemoteHistory
from envbuild.session import Session
from tests.rig.engine import SMALL
from tests.rig.project import ROOT, statuses
from tests.rig.servers import Registry
from tests.rig.tokens import token_service


@pytest.fixture(params=["to-containerd", "from-containerd"])
def machines(request, new_project, engine, engine26):
    """Two engines with different image stores, each with a home of its own. The first builds."""
    first, second = (engine, engine26) if request.param == "to-containerd" else (engine26.with_base(SMALL), engine)
    return new_project(first, "builder"), new_project(second, "other")


def test_a_channel_crosses_to_the_other_image_store_in_one_file(machines):
    builder, other = machines
    ids = builder.generations("1", "2", "3")
    for manifest in ids[:2]:
        builder("promote", manifest, builder.channel)
    file = builder.folder / "channel.envbuild"
    builder("export", builder.channel, "-o", file)
    for _ in range(2):
        imported = other("import", file)
        assert (imported["id"], len(imported["evidence"]), other.history()) == (ids[1], 1, builder.history())
    assert other.running() == other.running(imported["image"]) == "2"
    other("verify", other.channel)
    other("test", ids[1])
    other("export", ids[1], "--evidence-only", "-o", "results")
    assert (other.folder / "results").stat().st_size < 50_000
    assert len(builder("import", other.folder / "results")["evidence"]) == 2

    other("rollback", other.channel)
    assert other.running() == "1"
    other("import", file)
    assert other.running() == "1"
    builder("promote", ids[2], builder.channel)
    builder("export", builder.channel, "-o", file)
    assert "another history" in other.error("import", file)
    assert other.running() == "1"
    other("promote", ids[2], other.channel)

    for change, differs in (("ENV ALTERED=1", "configuration"), ("RUN touch /altered", "layers")):
        other.engine.derive(imported["image"], change, base=imported["image"])
        assert f"other {differs}" in other.error("verify", ids[1])


def test_exported_inputs_rebuild_on_a_host_with_nothing(new_project, project, engine26):
    project.generations("1")
    project("export", "--inputs", "envbuild.yaml", "-o", "inputs")
    isolated = new_project(engine26, "isolated")
    isolated("import", project.folder / "inputs")
    isolated("gc")
    for name in ("envbuild.yaml", "envbuild.lock"):
        shutil.copy(project.folder / name, isolated.folder)
    assert isolated.running(isolated.cell("--locked", "--offline")["image"]) == "1"


def test_a_registry_channel_is_read_tested_and_rolled_back_from_an_empty_home(machines, registry):
    builder, other = machines
    channel = f"{registry.host}/ml/train:prod"
    a, b = builder.generations("1", "2")
    for manifest in (a, b):
        builder("promote", manifest, channel)
    registry.collect_garbage()

    before = sorted(other.engine.docker("images", "-q").split())
    assert other.history(channel) == [("promote", a), ("promote", b)]
    other("verify", channel)
    other("rollback", channel, "--expect", b)
    assert sorted(other.engine.docker("images", "-q").split()) == before, "a rollback in a registry pulls no layer"
    assert builder.history(channel)[-1] == ("rollback", a)
    assert statuses(other("test", channel)) == {"pins": "passed"}
    other.engine.docker("pull", channel)
    assert other.running(channel) == "1"

    pushed = other("push", a, f"{registry.host}/ml/train")
    assert len(builder("show", pushed["ref"])["evidence"]) == 2
    other.engine.docker("pull", pushed["pinned"])


def test_one_machine_builds_and_another_with_the_card_gives_the_evidence(project, new_project, engine26, registry):
    project.matrix()
    manifest = project.cell("--no-test")["manifest"]
    ref = project("push", manifest, f"{registry.host}/train")["ref"]
    assert "has not run" in project.error("promote", manifest, f"{registry.host}/train:prod")
    tester = new_project(engine26, "tester")
    tester("test", ref)
    tester("push", ref, f"{registry.host}/train")
    project("promote", manifest, f"{registry.host}/train:prod")


def test_a_hollow_image_is_found_refused_and_mended_by_a_machine_that_has_it(project, new_project, engine26, registry):
    channel = f"{registry.host}/train:prod"
    a, b = project.generations("1", "2")
    project("promote", a, channel)
    ours = registry.blobs()
    project("promote", b, channel)
    layers = [
        json.loads(path.read_text())["layers"] for path in ours.values() if b'"layers": [' in path.read_bytes()[:999]
    ]
    ours[max(layers, key=len)[-1]["digest"].removeprefix("sha256:")].unlink()
    stranger = new_project(engine26, "stranger")
    assert "hollow" in stranger.error("verify", f"{channel}~1") and "hollow" in stranger.error("verify", channel)
    assert "hollow" in stranger("rollback", channel, code=None)["error"]["message"]
    assert stranger.history(channel) == [("promote", a), ("promote", b)]
    project("rollback", channel)
    stranger("verify", channel)


def test_an_image_with_an_index_survives_the_registrys_clean_up(new_project, engine, engine26, registry):
    builder = new_project(engine26.with_base(SMALL), "builder")
    builder.write("Dockerfile", f"FROM {SMALL}\nRUN echo indexed > /marker")
    engine26.docker("buildx", "build", "--provenance=true", "--network=none", "-t", "indexed:1", builder.folder)
    ref = builder("push", builder("capture", "indexed:1")["id"], f"{registry.host}/train")["ref"]
    registry.collect_garbage()
    assert new_project(engine, "other").text("run", ref, "--network=none", "--", "cat", "/marker") == "indexed\n"


def test_a_foreign_tag_in_a_registry_is_captured_first(project, engine, registry):
    channel = f"{registry.host}/train:prod"
    engine.docker("push", engine.derive(channel, files={"/marker": "by hand"}))
    engine.docker("rmi", channel)
    project("promote", *project.generations("1"), channel)
    registry.collect_garbage()
    project("rollback", channel)
    engine.docker("pull", channel)
    assert engine.run(channel, "cat", "/marker") == "by hand"


@pytest.mark.parametrize("way", ["login", "helper"])
def test_a_registry_with_tls_and_a_password(project, engine, tmp_path, way):
    (manifest,) = project.generations("1")
    config = tmp_path / "docker"
    project.env["DOCKER_CONFIG"] = str(config)
    with Registry(tmp_path / "registry", login=("user", "s3cret")) as registry:
        channel = f"{registry.host}/train:prod"
        assert "ca.crt" in project.error("promote", manifest, channel, code=3)
        (config / "certs.d" / registry.host).mkdir(parents=True)
        shutil.copy(registry.certificate, config / "certs.d" / registry.host / "ca.crt")
        assert "docker login" in project.error("promote", manifest, channel, code=3)
        if way == "login":
            engine.docker("--config", config, "login", "-u", "user", "--password-stdin", registry.host, stdin="s3cret")
        else:
            project.write(
                "bin/docker-credential-rig", """#!/bin/sh\necho '{"Username": "user", "Secret": "s3cret"}'"""
            ).chmod(0o755)
            project.env["PATH"] += f":{project.folder}/bin"
            (config / "config.json").write_text(json.dumps({"credHelpers": {registry.host: "rig"}}))
        project("promote", manifest, channel)
        assert project.history(channel) == [("promote", manifest)]


def test_a_registry_that_hands_out_tokens(project, engine, tmp_path):
    a, b = project.generations("1", "2")
    config = project.env["DOCKER_CONFIG"] = tmp_path / "docker"
    with (
        token_service(tmp_path, "user:s3cret") as tokens,
        Registry(tmp_path / "registry", auth=tokens.auth) as registry,
    ):
        channel = f"{registry.host}/team/train:prod"
        assert "docker login" in project.error("promote", a, channel, code=3)
        engine.docker("--config", config, "login", "-u", "user", "--password-stdin", registry.host, stdin="s3cret")
        for manifest in (a, b):
            project("promote", manifest, channel)
        assert project("rollback", channel)["manifest"] == a
        project("verify", channel)


def test_two_writers_at_once_are_detected_and_never_merged(project, new_project, registry):
    channel = f"{registry.host}/train:prod"
    a, b, c = project.generations("1", "2", "3")
    project("promote", a, channel)
    for manifest in (b, c):
        project("push", manifest, f"{registry.host}/train")
    writers = [RemoteHistory(Repository(ImageName.parse(channel)), "prod") for _ in range(2)]
    (live,) = writers[0].claims(1)
    # Both have read release 1, and the second dies before it can withdraw.
    assert [writer.claim(after(live, "promote", one, "rig")) for writer, one in zip(writers, (b, c), strict=True)] == [
        True,
        False,
    ]
    assert [one["number"] for one in project("history", channel, code=1)["releases"]] == [1, 2, 2]
    assert "Two writers" in project.error("rollback", channel)
    project("promote", b, channel, "--expect", b)
    assert project.history(channel) == [("promote", a), ("promote", b)]
    project("verify", channel)

    slow = RegistryChannel(Session(Progress()), ImageName.parse(channel))
    with pytest.raises(Refused, match="Another writer"):
        slow.tagged_since(live)

    racers = [new_project(None, f"racer{index}") for index in range(4)]
    refs = [f"{registry.host}/train:app{version}-{one[:12]}" for version, one in ((1, a), (3, c))]
    processes = [racer.start("promote", refs[index % 2], channel) for index, racer in enumerate(racers)]
    endings = [(process.communicate()[1], process.returncode) for process in processes]
    assert [errors for errors, code in endings if code not in (0, 1)] == []
    releases = project("history", channel)["releases"]
    assert [one["number"] for one in releases] == list(range(1, len(releases) + 1))
    project("verify", channel)


@pytest.mark.parametrize("stored", ["home", "channel.envbuild"])
def test_what_format_1_stored_can_still_be_rolled_back(new_project, engine26, stored):
    project, fixtures = new_project(engine26), ROOT / "tests/fixtures/format-1"
    shutil.copytree(fixtures / stored, project.home) if stored == "home" else project("import", fixtures / stored)
    first = json.loads((fixtures / "expected.json").read_text())["releases"][0]
    assert project("rollback", "fixture:prod")["manifest"] == first["manifest"]
    project("verify", "fixture:prod")
