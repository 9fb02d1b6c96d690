"""A channel that is carried from one real registry to another, by machines with no engine."""

import hashlib
import json
import os
import tarfile

import pytest

from envbuild import Workspace, tarstream
from envbuild.model.document import now
from envbuild.model.image import Image
from envbuild.model.manifest import Annotations, Inventory, Manifest
from envbuild.model.proving import RunOptions
from envbuild.releases import registry_channel
from tests.rig.fronts import FRONTS, Front, no_fault, refusal
from tests.rig.homes import add_environment, add_result, session_in
from tests.rig.project import ROOT, Project
from tests.rig.servers import Registry

BASE_SIZE = 300_000


def add_on_base(home, name, base):
    """An environment of two layers, with one result."""
    session = session_in(home)
    contents = (base, name.encode())
    layers = [session.images.add_layer(tarstream.archive({"file": data}), "none") for data in contents]
    image = Image(platform="linux/amd64", layers=layers, config={"Cmd": ["/file"]})
    session.images.add_config(image, image.oci_config(["the base", name]))
    session.images.write(image, {})
    details = {"inventory": Inventory(), "run": RunOptions(), "checks": []}
    annotations = Annotations(created=now(), envbuild="test")
    manifest = Manifest(name="train", cell=name, **image.as_json(), **details, annotations=annotations)
    session.ledger.add_manifest(manifest)
    add_result(home, manifest.id, "passed", "gpu1")
    return manifest.id


class Source:
    """Six releases. `first` was exported after four of them; `whole` and `update` after all."""

    def __init__(self, folder, front):
        self.front, self.channel = front, f"{front.host}/ml/train:prod"
        self.first, self.whole, self.update = (folder / name for name in ("first", "whole", "update"))
        builder, self.exporter, base = Project(folder / "builder"), Project(folder / "exporter"), os.urandom(BASE_SIZE)
        self.ids = [add_on_base(builder.home, name, base) for name in "abcdef"]
        for manifest in self.ids:
            builder("promote", manifest, self.channel)
            if manifest == self.ids[3]:
                self.exporter("export", self.channel, "-o", self.first)
        self.exporter("export", self.channel, "-o", self.whole)
        Project(folder / "fresh")("export", self.channel, "--without", self.ids[3][:12], "-o", self.update)
        self.releases = builder("history", self.channel)["releases"]


@pytest.fixture(scope="module")
def source(tmp_path_factory, _one_authority):
    folder = tmp_path_factory.mktemp("source")
    with pytest.MonkeyPatch.context() as patch, Registry(folder / "registry") as registry, Front(registry) as front:
        patch.setenv("REQUESTS_CA_BUNDLE", _one_authority)
        yield Source(folder, front)


class Site:
    def __init__(self, new_project, front):
        self.front, self.repository = front, f"{front.host}/site/env"
        self.channel = f"{self.repository}:prod"
        self.importer, self.on_call = new_project(None, "importer"), new_project(None, "on-call")

    def take(self, file, *options, code=0):
        return self.importer("import", file, "--to", self.repository, *options, code=code)

    def releases(self):
        return self.on_call("history", self.channel)["releases"]

    def tags(self):
        return {tag: self.front.digest("site/env", tag) for tag in self.front.tags("site/env")}


@pytest.fixture
def site(request, new_project, registry):
    with FRONTS[getattr(request, "param", "distribution")](registry) as front:
        yield Site(new_project, front)


@pytest.mark.parametrize("site", ["harbor", "quay"], indirect=True)
def test_six_releases_arrive_as_six_in_two_files_and_can_be_rolled_back(source, site):
    assert BASE_SIZE < source.whole.stat().st_size < 1.5 * BASE_SIZE, "each layer is there once"
    assert source.update.stat().st_size < BASE_SIZE / 4
    assert site.take(source.first)["channel"] == site.channel
    assert site.releases() == source.releases[:4]
    site.importer.env["ENVBUILD_HOME"] += "-anew"
    pushed = site.take(source.update)["pushed"]
    assert sorted(one["manifest"] for one in pushed) == sorted(source.ids[4:])
    assert site.releases() == source.releases
    assert len([request for request in site.front.requests if request.puts("prod")]) == 2

    for name, manifest in zip("abcdef", source.ids, strict=True):
        tag = f"{name}-{manifest[:12]}"
        assert site.front.digest("site/env", tag) == source.front.digest("ml/train", tag)
    site.front.collect_garbage()
    site.on_call("verify", site.channel)
    assert [site.on_call("rollback", site.channel)["manifest"] for _ in range(3)] == source.ids[4:1:-1]
    assert len(site.on_call("show", site.channel)["evidence"]) == 1
    assert "beyond the export's 6" in site.take(source.whole)["warnings"][0]
    assert len(site.releases()) == 9


def test_an_import_that_conflicts_or_lacks_layers_changes_nothing(source, site):
    assert site.take(source.update, code=1)["error"]["code"] == "missing-layers"
    assert site.front.blobs() == {}
    site.take(source.first)
    site.on_call("rollback", site.channel)
    site.front.requests.clear()
    refused = site.take(source.whole, code=1)["error"]
    assert (refused["code"], [request for request in site.front.requests if request.is_write]) == ("diverged", [])

    site.take(source.whole, "--no-history")
    assert len(site.releases()) == 5
    site.importer("promote", source.ids[5], site.channel)


def test_someones_own_image_under_the_tag_is_not_replaced(source, site):
    tag = site.importer("push", add_environment(site.importer.home, "own"), site.repository)["ref"].rpartition(":")[2]
    image = site.front.ask("GET", f"/v2/site/env/manifests/{tag}")
    site.front.ask("PUT", "/v2/site/env/manifests/prod", image.body, **{"Content-Type": image.headers["Content-Type"]})
    before = site.tags()
    assert "no release has put there" in site.take(source.first, code=1)["error"]["message"]
    assert site.tags() == before


@pytest.mark.parametrize(("last_write", "count"), [("prod", 4), ("envbuild-release-", 6)])
def test_an_import_that_is_cut_short_has_all_of_its_releases_or_none(source, site, monkeypatch, last_write, count):
    def down_from_then_on(request, answer):
        if request.method == "PUT" and request.reference.startswith(last_write):
            site.front.fault = lambda *_: refusal(400)
            return refusal(400)
        return answer()

    site.take(source.first)
    site.front.fault = down_from_then_on
    site.take(source.update, code=None)
    site.front.fault = no_fault
    assert site.releases() == source.releases[:count]
    site.on_call("verify", site.channel)

    monkeypatch.setattr(registry_channel, "WRITER_PATIENCE", 0)
    Workspace(site.importer.home).import_(source.update, to=site.repository)
    assert site.releases() == source.releases
    assert len([tag for tag in site.tags() if tag.startswith("envbuild-release-")]) == 6
    assert site.on_call("rollback", site.channel)["manifest"] == source.ids[4]


def test_several_refs_share_their_layers_and_keep_limits_a_history(source, site):
    exporter, file = source.exporter, site.importer.folder / "file"
    assert len(exporter("export", source.channel, "--keep", "1", source.ids[0], "-o", file)["images"]) == 3
    assert file.stat().st_size < 1.5 * BASE_SIZE
    assert [one["manifest"] for one in site.take(file)["pushed"]] == [source.ids[index] for index in (5, 0, 4)]
    assert site.releases() == source.releases


def test_a_layer_that_is_not_what_it_is_listed_as_is_refused(source, site):
    with tarfile.open(source.first) as archive:
        index = json.load(archive.extractfile("envbuild-export.json"))
        live = index["published"][source.ids[3]]
        raw = archive.extractfile(f"blobs/sha256/{live}").read()
    image = json.loads(raw)
    swapped = json.dumps(image | {"layers": image["layers"][::-1]}).encode()
    body = source.first.read_bytes()[:-88].replace(raw, swapped)
    body = body.replace(live.encode(), hashlib.sha256(swapped).hexdigest().encode())
    file = site.importer.folder / "file"
    with file.open("wb") as stream:
        stream.write(with_checksums(body))
    assert "a layer in it is not what its record says" in site.take(file, code=2)["error"]["message"]
    assert site.front.blobs() == {}


def with_checksums(body):
    """After a member was renamed."""
    data, position = bytearray(body), 0
    while any(header := data[position : position + 512]):
        header[148:156] = b" " * 8
        data[position + 148 : position + 156] = b"%06o\0 " % sum(header)
        position += 512 + -(-int(header[124:135], 8) // 512) * 512
    return bytes(data) + b"envbuild-export sha256:" + hashlib.sha256(data).hexdigest().encode() + b"\n"


@pytest.mark.parametrize("older", ["format-1", "format-2"])
def test_an_older_export_goes_into_a_registry_too(site, older):
    fixtures = ROOT / "tests/fixtures" / older
    releases = json.loads((fixtures / "expected.json").read_text())["releases"]
    site.take(fixtures / "channel.envbuild")
    assert site.releases() == releases
    assert site.on_call("rollback", site.channel)["manifest"] == releases[-2]["manifest"]


def test_a_site_with_an_engine_takes_an_update_and_goes_back_three_steps(project, new_project, engine26, registry):
    ids, other = project.generations("1", "2", "3", "4"), new_project(engine26, "other")
    for manifest in ids:
        project("promote", manifest, project.channel)
        if manifest == ids[0]:
            project("export", project.channel, "-o", other.folder / "first")
    update = project("export", project.channel, "--without", ids[0], "-o", other.folder / "update")
    assert update["size"] < (other.folder / "first").stat().st_size / 20
    assert "First import" in other.error("import", "update")
    for file in ("first", "update"):
        other("import", file)
    assert [other("rollback", other.channel)["manifest"] for _ in range(3)] == ids[2::-1]
    assert other.running() == "1"

    for file in ("first", "update"):
        new_project(None, f"importer-{file}")("import", other.folder / file, "--to", f"{registry.host}/train")
    engine26.docker("pull", f"{registry.host}/train:prod")
    assert other.running(f"{registry.host}/train:prod") == "4"
