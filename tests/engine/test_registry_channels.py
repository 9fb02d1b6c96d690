"""A channel in the real registry, with tiny environments and no engine."""

import json
import re
import shutil
import threading
from collections import Counter

import pytest

from envbuild.model.names import ImageName
from envbuild.model.release import next_release
from envbuild.places.registry_http import PAUSES
from envbuild.releases.record_tags import RecordTags
from envbuild.releases.registry_history import RemoteHistory
from tests.rig import registry_model
from tests.rig.fronts import FRONTS, Answer, Front, Harbor, no_fault, refusal
from tests.rig.homes import add_environment, add_result, session_in


class Team:
    """Machines with homes of their own, and one channel."""

    def __init__(self, new_project, front):
        self.front, self.repository = front, f"{front.host}/ml/train"
        self.channel = f"{self.repository}:prod"
        self.builder, self.other, self.third = (new_project(None, name) for name in ("builder", "other", "third"))

    def environments(self, *names, **details):
        return [add_environment(self.builder.home, name, **details) for name in names]

    def released(self, *names):
        ids = self.environments(*names)
        for manifest in ids:
            self.builder("promote", manifest, self.channel)
        return ids

    def pushed(self, name):
        (manifest,) = self.environments(name)
        return manifest, self.builder("push", manifest, self.repository)["ref"]

    def digest(self, tag="prod"):
        return self.front.digest("ml/train", tag)

    def tag_of(self, manifest):
        return self.builder("show", manifest)["image"].rpartition(":")[2]

    def names(self, manifest):
        return self.digest() == self.digest(self.tag_of(manifest))

    def delete(self, tag):
        assert self.front.ask("DELETE", f"/v2/ml/train/manifests/{self.digest(tag)}").status == 202

    def move_by_hand(self, tag):
        image = self.front.ask("GET", f"/v2/ml/train/manifests/{tag}")
        headers = {"Content-Type": image.headers["Content-Type"]}
        assert self.front.ask("PUT", "/v2/ml/train/manifests/prod", image.body, **headers).status == 201

    def remote_history(self):
        session = session_in(self.builder.home)
        tags = RecordTags(session.repository(ImageName.parse(self.channel)).for_writing())
        return tags, RemoteHistory(tags, "prod", session.store)


@pytest.fixture
def team(new_project, front):
    return Team(new_project, front)


@pytest.fixture
def plain(new_project, registry):
    with Front(registry) as front:
        yield Team(new_project, front)


@pytest.fixture
def harbor(new_project, registry):
    with Harbor(registry) as front:
        yield Team(new_project, front)


@pytest.mark.parametrize(("habits", "stride"), [("distribution", 13), ("harbor", 19), ("quay", 23)])
def test_after_a_fault_at_any_request_all_homes_agree_with_the_tag(registry, tmp_path, habits, stride):
    with FRONTS[habits](registry) as front, registry_model.in_process(front, tmp_path):
        model = registry_model.RegistryModel(front, tmp_path, seed=1)
        for kind in registry_model.FAULTS:
            model.sweep(kind, stride)
            for phase in ("moving the tag", "after the move"):
                assert model.step("rollback", registry_model.Fault(kind, 0, phase))
    kinds = {*registry_model.FAULTS, *([registry_model.STALE] if habits != "harbor" else [])}
    assert {kind for kind, _ in +model.landed} == kinds
    assert {phase for _, phase in +model.landed} == set(registry_model.PHASES)


def test_a_lone_writer_promotes_and_any_machine_rolls_back(team):
    a, b, c = team.released("a", "b", "c")
    assert team.other("rollback", team.channel)["manifest"] == b and team.names(b)
    assert team.third("rollback", team.channel)["manifest"] == a and team.names(a)
    assert [manifest for _, manifest in team.builder.history(team.channel)] == [a, b, c, b, a]
    team.third("verify", team.channel)


def test_list_asks_the_registry_and_goes_on_without_it(team):
    a, b = team.released("a", "b")
    team.other("rollback", team.channel)
    assert {one["id"]: one["channels"] for one in team.builder("list")["manifests"]} == {a: [team.channel], b: []}
    assert team.builder("show", a)["channels"] == [team.channel]
    team.front.fault = lambda *_: refusal(503)
    reply = team.builder("list")
    assert [one["channels"] for one in reply["manifests"]] == [[], []] and "not known" in reply["warnings"][0]


def test_a_promotion_whose_tag_never_moved_is_no_release_to_anyone(team):
    a, b = team.released("a", "b")
    (c,) = team.environments("c")

    def down_from_the_move_on(request, answer):
        if request.puts("prod"):
            team.front.fault = lambda *_: refusal(503)
            return refusal(503)
        return answer()

    team.front.fault = down_from_the_move_on
    said = team.builder.error("promote", c, team.channel, code=3)
    assert "may have moved" in said and f"--expect {b[:12]}" in said
    assert team.builder.stderr.count("to try again") <= 3 * len(PAUSES)
    team.front.fault = no_fault
    assert team.other("verify", team.channel)["manifest"] == b
    assert team.other("rollback", team.channel)["manifest"] == a and team.names(a)
    assert "waiting up to" in team.other.stderr
    assert "nothing to go back to" in team.third.error("rollback", team.channel)


def test_a_rollback_whose_every_answer_is_lost_looks_again_and_succeeds(team):
    a, b, c = team.released("a", "b", "c")
    team.front.fault = lambda request, answer: (answer(), refusal(504))[request.puts("prod")]
    assert team.other("rollback", team.channel)["manifest"] == b
    assert [manifest for _, manifest in team.third.history(team.channel)] == [a, b, c, b]


def test_between_two_releases_of_one_image_the_claim_alone_counts_and_the_command_says_so(team):
    a, b = team.environments("a", "b", marker="the same")
    for manifest in (a, b):
        team.builder("promote", manifest, team.channel)
    is_refused = re.compile(r".*-(taken|withdrawn)").fullmatch
    team.front.fault = lambda request, answer: (
        refusal(400) if request.is_write and is_refused(request.path) else answer()
    )
    assert team.other("rollback", team.channel)["manifest"] == a
    assert team.third.history(team.channel) == [("promote", a), ("promote", b), ("rollback", a)]


def test_a_failure_that_the_tag_list_does_not_show_yet_still_blocks(team):
    (manifest,) = team.environments("a", checks=["matmul"])
    add_result(team.builder.home, manifest, "passed", "gpu1")
    ref = team.builder("push", manifest, team.repository)["ref"]
    team.other("show", ref)
    add_result(team.other.home, manifest, "failed", "gpu2")
    team.other("push", ref, team.repository)

    assert "failed on gpu2" in team.builder.error("promote", manifest, team.channel)
    release = team.third("promote", ref, team.channel, "--despite", "gpu2")["release"]
    assert release["despite"] == ["gpu2"] and "despite gpu2" in team.builder.text("history", team.channel)
    add_result(team.other.home, manifest, "passed", "gpu2")
    team.other("push", ref, team.repository)
    assert team.builder("show", ref)["standing"] == "passed"


def test_a_new_machine_compares_the_drivers_of_both_releases(plain):
    old, new = plain.environments("a", "b", checks=["matmul"])
    for manifest, driver in ((old, "3.3.5"), (new, "3.4.0")):
        add_result(plain.builder.home, manifest, "passed", "gpu1", driver)
        plain.builder("promote", manifest, plain.channel)
    changes = plain.other("rollback", plain.channel)["changes"]
    assert [(change["old"], change["new"]) for change in changes if change["kind"] == "driver"] == [("3.4.0", "3.3.5")]


def test_a_failure_on_one_driver_is_a_warning_for_another(team):
    (manifest,) = team.environments("a", checks=["matmul"])
    add_result(team.builder.home, manifest, "passed", "gpu1", "3.3.5")
    add_result(team.builder.home, manifest, "failed", "gpu2", "3.4.0")
    (warning,) = team.builder("promote", manifest, team.channel, "--driver", "3.3.5")["warnings"]
    assert "failed on gpu2 (driver 3.4.0)" in warning


def test_racing_writers_make_one_straight_history_of_those_that_succeeded(team, new_project):
    (a,) = team.released("a")
    entries = [team.pushed(f"r{index}") for index in range(4)]
    gate, arrived = threading.Event(), []

    def all_at_once(request, answer):
        if request.is_write and request.path.endswith("-2") and not gate.is_set():
            arrived.append(request)
            gate.set() if len(arrived) == len(entries) else gate.wait(60)
        return answer()

    team.front.fault = all_at_once
    racers = [new_project(None, manifest[:8]).start("promote", ref, team.channel) for manifest, ref in entries]
    endings = [(racer.communicate()[1], racer.returncode) for racer in racers]
    assert gate.is_set() and all(code == 0 or "Another writer" in said for said, code in endings), endings
    winners = [manifest for (manifest, _), (_, code) in zip(entries, endings, strict=True) if code == 0]
    assert len(winners) <= 1 and [one for _, one in team.other.history(team.channel)] == [a, *winners]
    team.other("promote", team.pushed("next")[1], team.channel)
    team.third("verify", team.channel)


def test_a_writer_so_slow_that_it_was_taken_for_dead_puts_the_tag_back(team):
    a, _ = team.released("a", "b")
    (c,) = team.environments("c")

    def overtaken(request, answer):
        if request.puts("prod"):
            team.front.fault = no_fault
            team.other("rollback", team.channel)
        return answer()

    team.front.fault = overtaken
    assert "Another writer" in team.builder.error("promote", c, team.channel)
    assert team.names(a) and team.third.history(team.channel)[2:] == [("rollback", a)]


def test_a_long_history_costs_one_list_and_one_request_a_record_and_then_only_what_is_new(plain):
    ids = plain.released("a", "b")
    _, remote = plain.remote_history()
    live = remote.read_state(lambda: None, lambda *_: False).live
    for number in range(148):
        live = next_release(live, "promote", ids[number % 2], "rig")
        remote.record(live)

    def requests_for_history(length):
        plain.front.requests.clear()
        assert len(plain.other.history(plain.channel)) == length
        return Counter((request.kind, request.reference) for request in plain.front.requests)

    first = requests_for_history(150)
    blobs = [count for (kind, _), count in first.items() if kind == "blobs"]
    assert first["tags", "list"] == 1 and set(blobs) == {1} and first.total() < 170
    plain.third("rollback", plain.channel)
    assert requests_for_history(151).total() < 10


def test_the_evidence_of_many_nodes_costs_the_same_requests_for_each(plain):
    manifest, ref = plain.pushed("a")
    for number in range(30):
        add_result(plain.builder.home, manifest, "passed", f"node-{number}")
    plain.front.requests.clear()
    plain.builder("push", manifest, plain.repository)
    numbered = Counter(request.reference for request in plain.front.requests if "-result-" in request.reference)
    assert len(numbered) >= 30 and max(numbered.values()) <= 5
    assert len(plain.other("show", ref)["evidence"]) == 30


def test_a_record_that_was_altered_or_removed_is_found(plain):
    plain.released("a", "b", "c", "d")
    plain.other.history(plain.channel)
    second = next(tag for tag in plain.front.tags("ml/train") if "-release-" in tag and "-2-" in tag)
    plain.delete(second)
    for machine in (plain.other, plain.third):
        assert [one["number"] for one in machine("history", plain.channel, code=1)["releases"]] == [3, 4]
        assert second in machine.error("verify", plain.channel)
    tags, _ = plain.remote_history()
    tags.add_name(second, tags.upload(json.dumps(next_release(None, "promote", "0" * 64, "rig").compact())))
    assert "altered" in plain.third.error("history", plain.channel)


def test_damaged_evidence_stops_a_promotion_and_never_a_rollback(plain):
    a, b = plain.released("a", "b")
    tags, _ = plain.remote_history()
    for manifest in (a, b):
        tags.add_name(f"envbuild-evidence-{manifest[:12]}-{'0' * 12}", tags.upload("{"))
    assert "evidence is not known" in plain.other("rollback", plain.channel)["warnings"][0] and plain.names(a)
    assert "not valid JSON" in plain.builder.error("promote", b, plain.channel, code=2)


def test_an_image_whose_configuration_is_indented_is_promoted(team):
    (manifest,) = team.environments("nix", rewrite_config=lambda text: json.dumps(json.loads(text), indent=2).encode())
    team.builder("promote", manifest, team.channel)
    assert team.other("verify", team.channel)["manifest"] == manifest


def test_an_unsigned_image_is_pushed_but_not_promoted_until_it_can_be_pulled(harbor):
    (manifest,) = harbor.environments("a")
    harbor.front.signs = False
    for _ in range(2):
        pushed = harbor.builder("push", manifest, harbor.repository)
        assert pushed["pinned"].endswith(harbor.digest(pushed["ref"].rpartition(":")[2]))
        assert "not signed by cosign" in pushed["warnings"][0]
    said = harbor.other.error("promote", pushed["ref"], harbor.channel, code=3)
    assert "not signed by cosign" in said and "The tag was not moved" in said
    harbor.front.signs = True
    harbor.other("promote", pushed["ref"], harbor.channel)


def test_a_live_image_that_a_policy_now_blocks_is_rolled_back(harbor):
    _, b, _ = harbor.released("a", "b", "c")
    harbor.front.unsigned.add(harbor.digest())
    assert harbor.other("rollback", harbor.channel)["manifest"] == b and harbor.names(b)

    # From an image that someone put there by hand, the way back is the last release.
    tag = harbor.pushed("by-hand")[1].rpartition(":")[2]
    harbor.move_by_hand(tag)
    harbor.front.unsigned.add(harbor.digest())
    assert harbor.third("rollback", harbor.channel)["manifest"] == b and harbor.names(b)


def test_where_a_policy_blocks_both_a_claim_that_may_never_have_moved_the_tag_is_no_release(harbor):
    _, b = harbor.released("a", "b")
    c, d = harbor.environments("c", "d")
    harbor.front.fault = lambda request, answer: writer.kill() if request.puts("prod") else answer()
    writer = harbor.builder.start("promote", c, harbor.channel)
    writer.communicate()
    harbor.front.fault = no_fault
    harbor.front.unsigned |= {harbor.digest(), harbor.digest(harbor.tag_of(c))}
    harbor.builder("promote", d, harbor.channel)
    harbor.front.unsigned.clear()
    assert harbor.other("rollback", harbor.channel)["manifest"] == b and harbor.names(b)


@pytest.mark.parametrize(
    "wrong",
    [Answer(200, b"down for maintenance", {"Content-Type": "text/plain"}), Answer(302, b"", {"Location": "prod"})],
    ids=["text", "redirect"],
)
def test_a_200_that_is_not_the_registrys_answer_to_the_move_is_no_success(plain, wrong):
    _, b = plain.released("a", "b")
    plain.front.fault = lambda request, answer: wrong if request.puts("prod") else answer()
    assert "The tag was not moved" in plain.other.error("rollback", plain.channel, code=3)
    assert plain.names(b) and plain.third("verify", plain.channel)["manifest"] == b


@pytest.mark.parametrize("kind", ["tags", "manifests"])
def test_json_that_is_not_a_registrys_is_an_error(plain, kind):
    plain.released("a")
    wrong = Answer(200, b'{"status": "maintenance"}', {"Content-Type": "application/json"})
    plain.front.fault = lambda request, answer: wrong if request.kind == kind else answer()
    process = plain.other.start("history", plain.channel)
    try:
        assert "not a registry's" in process.communicate(timeout=120)[1] and process.returncode == 3
    finally:
        process.kill()


@pytest.mark.parametrize("lost", [0, 1], ids=["target", "live"])
def test_verify_misses_a_manifest_that_only_this_home_still_has(plain, lost):
    manifest = plain.released("a", "b")[lost]
    plain.delete(f"envbuild-manifest-{manifest[:12]}")
    assert "other machines cannot roll back" in plain.builder.text("verify", plain.channel, code=1)
    plain.builder("push", manifest, plain.repository)
    plain.builder("verify", plain.channel)
    plain.other("rollback", plain.channel)


def test_verify_asks_another_channels_registry_only_once(plain, registry):
    manifests = plain.released("a", "b")
    with Front(registry) as elsewhere:
        for manifest in manifests:
            plain.builder("promote", manifest, f"{elsewhere.host}/lab/train:prod")
        elsewhere.fault = lambda *_: refusal(503)
        plain.builder("verify", plain.channel)
    assert "to try again" not in plain.builder.stderr


def test_a_result_that_was_removed_is_missed(plain):
    (manifest,) = plain.environments("a", checks=["matmul"])
    for status, host in (("passed", "gpu1"), ("failed", "gpu2"), ("passed", "gpu3")):
        add_result(plain.builder.home, manifest, status, host)
        ref = plain.builder("push", manifest, plain.repository)["ref"]
    plain.delete(f"envbuild-result-{manifest[:12]}-2")
    assert "may have been a failure" in plain.other("promote", ref, plain.channel)["warnings"][0]


def test_a_pushed_tag_brings_its_evidence_also_where_it_is_the_images_own_name(plain):
    manifest = add_environment(plain.builder.home, "a", checks=["matmul"], repository=plain.repository)
    add_result(plain.builder.home, manifest, "passed", "gpu1")
    ref = plain.builder("push", manifest, plain.repository)["ref"]
    assert plain.other("show", ref)["standing"] == "passed"
    add_result(plain.other.home, manifest, "failed", "gpu2")
    plain.other("push", ref, plain.repository)
    assert "failed on gpu2" in plain.builder.error("promote", ref, f"{plain.front.host}/prod/train:prod")


def test_list_and_show_agree_on_a_channel_whose_tag_was_deleted(plain):
    (a,) = plain.released("a")
    (tag_folder,) = plain.front.registry.folder.glob("**/ml/train/_manifests/tags/prod")
    shutil.rmtree(tag_folder)
    (listed,) = plain.other("list", plain.repository)["manifests"]
    shown = plain.third("show", f"{plain.repository}:{plain.tag_of(a)}")
    assert shown["channels"] == listed["channels"] == [plain.channel]
