"""Signatures by the real cosign in the real registry, and what someone who may only push can do to them."""

import json
import shutil
import subprocess

import pytest

from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.names import ImageName
from envbuild.model.signature import EVIDENCE_TYPE, RELEASE_TYPE
from envbuild.releases.channels import open_channel
from envbuild.releases.signing.registry_signatures import signatures_in
from tests.rig.fronts import Front, Harbor, Quay, refusal
from tests.rig.homes import add_environment, add_result, session_in
from tests.rig.project import Project
from tests.rig.servers import Registry
from tests.rig.signing import VERSIONS, needs_cosign

pytestmark = needs_cosign


class Team:
    """A channel with the signed releases a and b, and c, which is pushed and signed but has no evidence."""

    def __init__(self, folder, front, cosign):
        self.folder, self.front, self.cosign = folder, front, cosign
        self.repository = f"{front.host}/ml/train"
        self.channel = f"{self.repository}:prod"
        builder = self.machine("builder", "2.6")
        self.a, self.b, self.c = (add_environment(builder.home, name, checks=["matmul"]) for name in "abc")
        for manifest in (self.a, self.b):
            add_result(builder.home, manifest, "passed", "gpu1")
            builder("promote", manifest, self.channel, *cosign.sign)
        self.ref = builder("push", self.c, self.repository, *cosign.sign)["ref"]
        shutil.copytree(front.folder / "data", folder / "as-made")

    def reset(self):
        shutil.rmtree(self.front.folder / "data")
        shutil.copytree(self.folder / "as-made", self.front.folder / "data")
        shutil.rmtree(self.folder / "machines")
        self.fresh, self.intruder = self.machine("fresh"), self.machine("intruder")

    def machine(self, name, version="3.0"):
        return self.cosign.install(Project(self.folder / "machines" / name), version)

    def result_from(self, machine, status, host, *options, ref=None):
        ref = ref or self.ref
        add_result(machine.home, machine("show", ref)["id"], status, host)
        return machine("push", ref, self.repository, *options)

    def forge_release(self):
        forged = add_environment(self.intruder.home, "forged")
        self.intruder("promote", forged, self.channel)
        return forged

    def delete(self, tag):
        digest = self.front.digest("ml/train", tag)
        assert self.front.ask("DELETE", f"/v2/ml/train/manifests/{digest}").status == 202

    def put(self, tag, change, source=None):
        image = self.front.ask("GET", f"/v2/ml/train/manifests/{source or tag}")
        body, kind = json.dumps(change(json.loads(image.body)), indent=1).encode(), image.headers["Content-Type"]
        assert self.front.ask("PUT", f"/v2/ml/train/manifests/{tag}", body, **{"Content-Type": kind}).status == 201

    def cosign_tag(self, tag, ending):
        return f"{self.front.digest('ml/train', tag).replace(':', '-')}.{ending}"


@pytest.fixture(scope="module")
def _team(tmp_path_factory, cosign, _one_authority):
    folder = tmp_path_factory.mktemp("signed")
    with pytest.MonkeyPatch.context() as patch, Registry(folder / "registry") as registry, Front(registry) as front:
        patch.setenv("REQUESTS_CA_BUNDLE", _one_authority)
        yield Team(folder, front, cosign)


@pytest.fixture
def team(_team):
    _team.reset()
    return _team


def failed(reply):
    return sorted({finding["name"] for finding in reply["findings"] if finding["status"] == "failed"})


def code_of(reply):
    return reply["error"]["code"]


def test_stock_cosign_verifies_what_the_other_version_signed_in_a_render(project, registry, cosign, team):
    cosign.install(project, "3.0")
    project.wheel("app", "1")
    project.matrix(packages=["app"])
    assert "needs --push" in project.error("render", *cosign.sign, code=2)
    cell = project.cell("--push", f"{registry.host}/train", *cosign.sign)
    for version in VERSIONS:
        assert cosign.verifies(version, cell["pinned"], "-a", f"envbuild.manifest={cell['manifest']}")
        (sbom,) = cosign.attested(version, cell["pinned"], "cyclonedx")
        assert "pkg:pypi/app@1" in [component.get("purl") for component in sbom["components"]]
        (evidence,) = cosign.attested(version, cell["pinned"], EVIDENCE_TYPE)
        assert [(one["name"], one["status"]) for one in evidence["evidence"][0]["checks"]] == [("pins", "passed")]
        (release,) = cosign.attested(version, team.channel, RELEASE_TYPE)
        assert (release["channel"], release["release"]["manifest"]) == (team.channel, team.b)
    team.fresh("verify", cell["ref"], *cosign.key)
    assert cosign.outside.attempts == []


def test_verify_needs_the_right_key_and_every_signature(team, cosign):
    fresh = team.machine("fresh", "2.6")
    fresh("verify", team.channel, *cosign.key)
    assert failed(fresh("verify", team.channel, *cosign.other_key, code=1)) == [
        *("evidence", "release", "sbom", "signature")
    ]
    team.delete(team.cosign_tag("prod", "att"))
    fresh.env["ENVBUILD_VERIFY_KEY"] = f"{cosign.other_key[1]},{cosign.key[1]}"
    assert failed(fresh("verify", team.channel, code=1)) == ["attestations"]
    team.delete(team.cosign_tag(f"a-{team.a[:12]}", "sig"))
    assert failed(fresh("verify", f"{team.channel}~1", code=1)) == ["signature"]
    assert code_of(fresh("rollback", team.channel, code=1)) == "unsigned-image"


def test_a_forged_pass_opens_no_gate_and_is_not_signed_unless_someone_vouches(team, cosign):
    fresh = team.fresh
    team.result_from(team.intruder, "passed", "gpu1")
    fresh("promote", team.ref, team.channel, "--dry-run")
    for options in (cosign.key, cosign.sign):
        assert "only by unsigned evidence" in fresh.error("promote", team.ref, team.channel, *options)
    assert "Not signing" in fresh("push", team.ref, team.repository, *cosign.sign)["warnings"][0]
    assert failed(fresh("verify", team.ref, *cosign.key, code=1)) == ["evidence"]

    assert "Vouching" in fresh("push", team.ref, team.repository, *cosign.sign, "--vouch")["warnings"][0]
    promoted = team.machine("other")("promote", team.ref, team.channel, *cosign.key)
    assert "this release is unsigned" in promoted["warnings"][0]


def test_an_unsigned_failure_stands_until_a_signed_retest_and_a_deleted_one_is_missed(team, cosign):
    def promote(name, code):
        return team.machine(name)("promote", team.ref, team.channel, "--dry-run", *cosign.key, code=code)["error"]

    tester = team.machine("tester")
    team.result_from(team.intruder, "failed", "gpu2")
    team.result_from(team.intruder, "passed", "gpu2")
    team.result_from(tester, "passed", "gpu1", *cosign.sign)
    assert "matmul failed on gpu2" in promote("first", 1)["message"]
    team.result_from(tester, "passed", "gpu2", *cosign.sign)
    with cosign.counting() as calls:
        promote("second", 0)
    assert calls == ["verify-blob"] * 3, "the image, the release, and all of the evidence"

    before = set(team.front.tags("ml/train"))
    team.result_from(tester, "failed", "gpu3", *cosign.sign)
    team.delete(next(tag for tag in set(team.front.tags("ml/train")) - before if tag.startswith("envbuild-evidence")))
    assert "signed evidence records are gone" in promote("third", 1)["message"]


def test_a_signed_image_under_a_manifest_with_no_checks_is_refused(team, cosign):
    lax = add_environment(team.intruder.home, "c")
    pushed = team.intruder("push", lax, team.repository)
    assert cosign.verifies("3.0", pushed["pinned"])
    assert code_of(team.fresh("promote", pushed["pinned"], team.channel, *cosign.sign, code=1)) == "unsigned-image"
    for options in (cosign.key, (*cosign.key, *cosign.sign, "--force", "--reason=hurry")):
        assert code_of(team.fresh("promote", pushed["ref"], team.channel, *options, code=1)) == "unsigned-image"


def test_a_forged_release_is_rolled_back_and_never_returned_to(team, cosign):
    fresh, forged = team.fresh, team.forge_release()
    assert "release" in failed(fresh("verify", team.channel, *cosign.key, code=1))
    for command in (("promote", team.channel, team.channel), ("push", team.channel, team.repository)):
        assert code_of(fresh(*command, *cosign.sign, code=1)) == "unsigned-release"

    add_result(team.intruder.home, team.intruder("show", f"{team.channel}~1")["id"], "passed", "gpu9", driver="9.9")
    team.intruder("push", team.b, team.repository)
    with cosign.counting() as calls:
        release = fresh("rollback", team.channel, *cosign.key, *cosign.sign)["release"]
    assert (release["manifest"], release["drivers"]) == (team.b, ["3.3.5"])
    assert calls.count("sign-blob") == 1 and len(calls) <= 6
    other = team.machine("other")
    findings = other("verify", team.channel, *cosign.key, code=1)["findings"]
    not_ok = {one["name"]: one["status"] for one in findings if one["status"] != "ok"}
    assert not_ok == {"evidence": "failed", "releases": "warning"}
    for options in (cosign.key, cosign.sign):
        assert code_of(other("rollback", team.channel, "--to", forged, *options, code=1)) == "unsigned-release"
    assert other("rollback", team.channel, *cosign.key)["manifest"] == team.a


@pytest.mark.parametrize("target", ["ml/train:staging", "ml/other:prod"])
def test_a_signed_history_does_not_hold_in_another_channel(team, cosign, target):
    session, channel = session_in(team.intruder.home), f"{team.front.host}/{target}"
    releases = list(open_channel(session, team.channel).history().newest_first())[::-1]
    source, copy = (signatures_in(session, session.repository(ImageName.parse(one))) for one in (team.channel, channel))
    for back in ("~1", ""):
        team.intruder("push", team.channel + back, copy.repository.name)
    copy.add([signature for release in releases for signature in source.find("release", release.id)])
    replayed = open_channel(session, channel)
    live = replayed.manifest(team.b)
    replayed.ensure_restorable(live, make_backup=False)
    replayed.move_through(live, releases)

    assert team.fresh("history", channel)["releases"] == team.fresh("history", team.channel)["releases"]
    assert failed(team.fresh("verify", channel, *cosign.key, code=1)) == ["release"]
    assert code_of(team.fresh("rollback", channel, *cosign.key, code=1)) == "unsigned-release"


def test_other_bytes_under_a_tag_are_found_put_back_and_not_signed(team, cosign):
    layers = json.loads(team.front.ask("GET", f"/v2/ml/train/manifests/a-{team.a[:12]}").body)["layers"]
    team.put("prod", lambda image: image | {"layers": layers})
    assert failed(team.fresh("verify", team.channel, *cosign.key, code=1)) == ["signature"]
    team.fresh("promote", team.channel, team.channel, *cosign.key)
    assert cosign.verifies("3.0", team.channel)

    team.put(f"c-{team.c[:12]}", lambda image: image | {"layers": layers})
    assert code_of(team.fresh("push", team.ref, team.repository, *cosign.sign, code=1)) == "altered-image"


def test_a_team_starts_signing_by_vouching_for_its_history(team, cosign):
    channel, builder, fresh = f"{team.repository}:old", team.machine("builder"), team.fresh
    old, new = (add_environment(builder.home, name) for name in ("old", "new"))
    for manifest in (old, new) * 2:
        builder("promote", manifest, channel)
    assert "--vouch" in fresh.error("rollback", channel, *cosign.key)
    fresh("promote", new, channel, *cosign.sign, "--vouch")
    assert code_of(fresh("rollback", channel, *cosign.key, code=1)) == "unsigned-release"
    fresh("promote", channel, channel, *cosign.sign, "--vouch")
    with cosign.counting() as calls:
        team.machine("other")("verify", channel, *cosign.key)
    assert len(calls) == 3, "the image, the SBOM, and the whole history"
    assert team.machine("other")("rollback", channel, *cosign.key)["manifest"] == old


def test_a_signed_channel_works_at_the_site_and_nothing_unsigned_gets_in(team, cosign, registry):
    exporter, site, repository = team.fresh, team.machine("site"), f"{registry.host}/mirror"
    by_hand = ("--tlog-upload=false", "--yes", "--key", cosign.other_sign[1], team.channel)
    assert cosign.run("2.6", "sign", *by_hand).returncode == 0
    exporter("export", team.channel, "-o", site.folder / "good")
    team.result_from(team.intruder, "passed", "gpu9", ref=team.channel)
    exporter("export", team.channel, "-o", site.folder / "evidence")
    forged = team.forge_release()
    exporter("export", team.channel, "-o", site.folder / "release")
    exporter("export", forged, "-o", site.folder / "image")
    for unsigned in ("evidence", "release", "image"):
        for target in ((), ("--to", repository)):
            assert code_of(site("import", unsigned, *target, *cosign.key, code=1)) == f"unsigned-{unsigned}"
    assert (registry.blobs(), site("list")["manifests"]) == ({}, [])

    site("import", "good", "--to", repository, *cosign.key)
    on_call, channel = team.machine("on-call"), f"{repository}:prod"
    on_call("verify", channel, *cosign.key)
    assert cosign.verifies("2.6", channel) and cosign.attested("3.0", channel, "cyclonedx")
    assert cosign.run("3.0", "verify", *cosign.other_key, "--insecure-ignore-tlog", channel).returncode == 0
    assert on_call("rollback", channel, *cosign.key)["manifest"] == team.a


def test_a_channel_on_an_engine_is_signed_in_the_home_and_travels(project, registry, cosign, team):
    cosign.install(project)
    a, b = project.generations("1", "2")
    assert code_of(project("promote", a, project.channel, *cosign.key, code=1)) == "unsigned-image"
    for manifest in (a, b):
        project("promote", manifest, project.channel, *cosign.sign)
    project("export", project.channel, "-o", team.fresh.folder / "file")
    team.fresh("import", "file", "--to", f"{registry.host}/train", *cosign.key)
    assert cosign.verifies("3.0", f"{registry.host}/train:prod")

    shutil.rmtree(project.home)
    project("import", team.fresh.folder / "file", *cosign.key)
    project("verify", project.channel, *cosign.key)
    assert (project("rollback", project.channel, *cosign.key)["manifest"], project.running()) == (a, "1")


class HarborThatChecks(Harbor):
    """An image is unsigned until cosign's tag is there. The other tags of cosign's are as any unsigned image."""

    def authorized(self, request):
        digest = request.kind == "manifests" and self.digest(request.repository, request.reference)
        is_checked = digest and not request.is_write and not request.reference.endswith(".sig")
        if is_checked and not self.digest(request.repository, f"{digest.replace(':', '-')}.sig"):
            return refusal(412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign")
        return super().authorized(request)


@pytest.mark.parametrize("habits", [HarborThatChecks, Quay])
def test_signing_satisfies_harbors_policy_and_needs_no_tag_list(team, cosign, registry, habits):
    builder, fresh = team.machine("builder"), team.fresh
    with habits(registry) as front:
        channel = f"{front.host}/ml/train:prod"
        a, b = (add_environment(builder.home, name, checks=["matmul"]) for name in "ab")
        for manifest in (a, b):
            add_result(builder.home, manifest, "passed", "gpu1")
            warnings = builder("promote", manifest, channel, *cosign.sign)["warnings"]
            assert not [warning for warning in warnings if "cannot be pulled" in warning]
        fresh("verify", channel, *cosign.key)
        fresh("export", channel, "-o", "file")
        fresh("import", "file", "--to", f"{front.host}/site/train")
        assert fresh("rollback", channel, *cosign.key)["manifest"] == a
        assert cosign.verifies("2.6", f"{front.host}/site/train:prod")


def test_a_log_is_sent_the_images_signature_only_when_asked(team, cosign):
    assert cosign.outside.entries == []
    team.fresh("push", team.ref, team.repository, *cosign.sign, "--transparency-log", cosign.url)
    assert [entry["kind"] for entry in cosign.outside.entries] == ["hashedrekord"]
    tag = team.cosign_tag(f"c-{team.c[:12]}", "sig")
    layer = json.loads(team.front.ask("GET", f"/v2/ml/train/manifests/{tag}").body)["layers"][-1]
    assert json.loads(layer["annotations"]["dev.sigstore.cosign/bundle"])["Payload"]["logIndex"] == 7


def test_a_key_that_cannot_be_used_changes_nothing(team, cosign):
    fresh, before = team.fresh, team.front.tags("ml/train")
    rollback = ("rollback", team.channel)
    assert "is not a file" in fresh.error(*rollback, "--key", "missing.pub", code=2)
    assert "not a public key" in fresh.error(*rollback, "--key", cosign.sign[1], code=2)
    assert "empty value" in fresh.error(*rollback, "--sign", "", code=2)
    fresh.env["ENVBUILD_VERIFY_KEY"] = " "
    assert "names no key" in fresh.error(*rollback, code=2)
    del fresh.env["ENVBUILD_VERIFY_KEY"]
    assert "needs --sign" in fresh.error(*rollback, "--vouch", code=2)
    pem = fresh.folder / "p384"
    subprocess.run(["openssl", "ecparam", "-genkey", "-noout", "-name", "secp384r1", "-out", pem], check=True)
    cosign.run("2.6", "import-key-pair", "--key", pem, "--output-key-prefix", pem)
    assert "P-256" in fresh.error("push", team.ref, team.repository, "--sign", "p384.key", code=2)
    fresh.env["COSIGN_PASSWORD"] = "wrong"
    assert "COSIGN_PASSWORD" in fresh.error(*rollback, *cosign.sign, code=2)
    fresh.env["PATH"] = str(fresh.folder)
    assert code_of(fresh(*rollback, *cosign.key, code=3)) == "no-cosign"
    assert team.front.tags("ml/train") == before


def test_other_bytes_are_not_signed_on_their_way_to_another_repository_either(team, cosign):
    layers = json.loads(team.front.ask("GET", f"/v2/ml/train/manifests/a-{team.a[:12]}").body)["layers"]
    team.put(f"c-{team.c[:12]}", lambda image: image | {"layers": layers})
    assert code_of(team.fresh("push", team.ref, f"{team.front.host}/ml/next", *cosign.sign, code=1)) == "altered-image"


def test_a_second_key_leaves_the_releases_of_the_first_signed(team, cosign):
    manager = team.machine("manager")
    manager("promote", add_environment(manager.home, "d"), team.channel, *cosign.other_sign)
    assert team.fresh("rollback", team.channel, *cosign.key, *cosign.other_key)["manifest"] == team.b


def test_an_unsigned_rollback_is_signed_by_the_command_that_verify_gives(team, cosign):
    team.fresh("rollback", team.channel, *cosign.key)
    command = f"rollback {team.channel} --to {team.a[:12]} --sign KEY"
    assert command in team.fresh.error("verify", team.channel, *cosign.key)
    team.fresh(*command.split()[:-2], *cosign.sign)
    assert team.machine("other")("verify", team.channel, *cosign.key)["manifest"] == team.a
    assert team.intruder("promote", team.channel, f"{team.repository}:next", "--dry-run")["warnings"] == []


def test_an_import_takes_no_unsigned_pass_beside_a_failure(team, cosign, registry):
    team.intruder("show", team.ref)
    results = [Result(name=name, status=status, detail="") for name, status in (("matmul", "passed"), ("x", "failed"))]
    record = Evidence(manifest=team.c, time=now(), host=Host(name="gpu9"), checks=results)
    session_in(team.intruder.home).ledger.add_evidence([record])
    team.intruder("export", team.ref, "-o", team.fresh.folder / "file")
    assert "gpu9" in team.fresh.error("import", "file", "--to", f"{registry.host}/site", *cosign.key)


def test_an_export_by_id_has_the_evidence_that_its_signatures_name(team, cosign, registry):
    team.fresh("show", team.ref)
    team.result_from(team.machine("tester"), "passed", "gpu1", *cosign.sign)
    team.fresh("export", team.c, "-o", "file")
    site = team.machine("site")
    site("import", team.fresh.folder / "file", "--to", f"{registry.host}/site", *cosign.key)
    site("promote", team.c, f"{registry.host}/site:prod", "--dry-run", *cosign.key)
