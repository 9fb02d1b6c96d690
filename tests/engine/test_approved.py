"""What a repository has approved, asked from a machine with an empty home: list, report, and test --live."""

import itertools
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

from envbuild.model.system_versions import dpkg_order, rpm_order
from tests.engine.test_gate_on_hosts import STACK, plug_in
from tests.engine.test_registry_channels import Team
from tests.rig import invented
from tests.rig.fronts import Front, Harbor, Quay, refusal
from tests.rig.homes import add_result

LONG = "a-channel-whose-name-is-longer-than-what-the-tags-of-its-records-spell-out"


def copy_tag(team, source, target):
    image = team.front.ask("GET", f"/v2/ml/train/manifests/{source}")
    headers = {"Content-Type": image.headers["Content-Type"]}
    assert team.front.ask("PUT", f"/v2/ml/train/manifests/{target}", image.body, **headers).status == 201


def standings(reply):
    return {one["cell"]: (one["standing"], one["drivers"], one["channels"]) for one in reply["manifests"]}


def test_a_fresh_machine_lists_and_reports_channels_manifests_and_drivers(new_project, front):
    team = Team(new_project, front)
    a, b, c, spare = team.environments("a", "b", "c", "spare", checks=["matmul"])
    for manifest in (a, b, c):
        add_result(team.builder.home, manifest, "passed", "gpu1")
        team.builder("promote", manifest, team.channel, "--reason", f"CHG-{manifest[:4]}")
    team.builder("promote", c, f"{team.repository}:{LONG}")
    team.builder("push", spare, team.repository)
    digest = team.digest()
    signed = digest.replace(":", "-")
    for foreign in (f"{signed}.sig", f"{signed}.att", signed, "latest", "envbuild-signature-prod-1a2b-1"):
        copy_tag(team, "prod", foreign)
    if isinstance(front, Quay):
        front.let_time_pass()

    front.requests.clear()
    reply = team.other("list", team.repository)
    long = f"{team.repository}:{LONG}"
    assert (reply["channels"], reply["warnings"]) == ([long, team.channel], [])
    assert standings(reply) == {
        "a": ("passed", ["3.3.5"], []),
        "b": ("passed", ["3.3.5"], [f"{team.channel}~1"]),
        "c": ("passed", ["3.3.5"], [long, team.channel]),
        "spare": ("unproven", [], []),
    }
    assert [(one["manifest"], one["rollback_target"]) for one in reply["live"]] == [(c, None), (c, b)]
    assert not any(request.is_write for request in front.requests)
    assert team.other("show", reply["manifests"][0]["ref"])["id"] == a

    # Quay's tag list does not show these two yet.
    add_result(team.builder.home, b, "failed", "gpu2", "3.4.0")
    team.builder("rollback", team.channel, "--reason", "NaN")
    team.builder("push", b, team.repository)
    reported = team.third("report", team.repository, "-o", "site")
    assert standings(reported)["b"] == ("mixed", ["3.3.5"], [team.channel])
    prod = reported["live"][1]
    assert [one["reason"] for one in prod["releases"]] == [f"CHG-{a[:4]}", f"CHG-{b[:4]}", f"CHG-{c[:4]}", "NaN"]
    assert prod["pinned"] == f"{team.repository}@{team.digest()}" != f"{team.repository}@{digest}"
    page = (team.third.folder / "site/index.html").read_text(encoding="utf-8")
    assert f"docker pull {team.channel}<" in page and f"docker pull {prod['pinned']}<" in page
    assert list(standings(team.other("list", team.repository, "--live"))) == ["a", "b", "c"]


def test_hundreds_of_manifests_cost_a_request_a_record_and_then_only_what_is_new(new_project, registry):
    team = new_project(None)
    manifests = [invented.manifest(f"c{number}", {"numpy": f"1.{number}"}) for number in range(200)]
    records = [(one, [invented.evidence(one, "passed", "3.3.5")]) for one in manifests]
    invented.publish_quickly(team.folder / "writer", registry, "ml/train", records)

    def requests_for(front, *flags):
        front.requests.clear()
        listed = team("list", f"{front.host}/ml/train", *flags)["manifests"]
        assert {one["standing"] for one in listed} == {"passed"}
        return len(listed), Counter(request.kind for request in front.requests if request.kind != "tags")

    with Harbor(registry) as harbor:
        # One request for each manifest. The evidence of the ten that match is read, and looked for beyond the list.
        count, requests = requests_for(harbor, "--holding", "numpy<1.10")
        assert (count, requests["blobs"], requests["manifests"]) == (10, 200 + 10, 10)
    with Quay(registry) as quay:
        quay.has_been_pushed_to("ml/train")
        count, requests = requests_for(quay)
        assert (count, requests["blobs"], requests["manifests"]) == (200, 190, 200)
        count, requests = requests_for(quay, "--holding", "numpy>=1.190")
        assert (count, requests["blobs"], requests["manifests"]) == (10, 0, 10)


def test_what_cannot_be_read_is_never_taken_for_a_whole_answer(new_project, registry):
    with Front(registry) as front:
        team = Team(new_project, front)
        assert "holds no record" in team.other.error("list", team.repository, code=2)
        assert "not a bare repository" in team.other.error("list", team.channel, code=2)
        spare, ref = team.pushed("spare")
        assert "nothing there is live" in team.other.error("test", "--live", team.repository, code=2)
        a, b, c = team.released("a", "b", "c")

        copy_tag(team, ref.rpartition(":")[2], "prod")
        reply = team.other("report", team.repository, "-o", "wiki", "--format", "markdown")
        text = (team.other.folder / "wiki/index.md").read_text(encoding="utf-8")
        assert reply["live"][0]["drifted"] and "does not name the image" in text
        assert f"docker pull {team.channel}" not in text and f"docker pull {reply['live'][0]['pinned']}" in text

        shutil.rmtree(registry.folder / "data/docker/registry/v2/repositories/ml/train/_manifests/tags/prod")
        assert [(one["manifest"], one["drifted"]) for one in team.other("list", team.repository)["live"]] == [(c, True)]

        damaged = team.front.ask("GET", f"/v2/ml/train/manifests/envbuild-manifest-{a[:12]}").body.decode()
        front.fault = lambda request, answer: (
            refusal(404) if request.kind == "blobs" and request.reference in damaged else answer()
        )
        reply = team.third("list", team.repository, code=1)
        assert [one["id"] for one in reply["manifests"]] == [spare, b, c]
        assert reply["error"]["code"] == "incomplete" and a[:12] in reply["error"]["message"]
        team.third("report", team.repository, "-o", "site", code=1)
        assert f"{a[:12]} is gone" in (team.third.folder / "site/index.html").read_text(encoding="utf-8")

        front.fault = lambda *_: refusal(403, "DENIED")
        assert "docker login" in team.third.error("list", team.repository, code=3)


def test_a_home_and_a_matrix_show_what_another_machine_has_released(new_project, registry):
    with Front(registry) as front:
        team = Team(new_project, front)
        (own,) = team.environments("own")
        team.other("promote", team.builder("push", own, team.repository)["ref"], team.channel)
        b, c = team.released("app1", "app2")
        assert [one["id"] for one in team.other("list", "--live")["manifests"]] == [b, c]

        # One home has released to that channel. The other is empty, and is told of the repository.
        for machine, flags in ((team.other, []), (team.third, ["--repository", team.repository])):
            machine.matrix(name="train", axes={"app": ["1", "2", "3"]}, packages=["app=={{ app }}"])
            reply = machine("report", "-o", "site", *flags)
            assert [cell["manifests"] for cell in reply["cells"]] == [[b], [c], []]
            assert [len(channel["releases"]) for channel in reply["live"]] == [3]


def test_all_that_is_approved_is_tested_on_a_new_driver(project, new_project, engine, registry):
    repository = f"{registry.host}/ml/train"
    project.write("acme.yaml", STACK)
    card = {"name": "card", "run": 'case $(acme-list) in "kmod {{ breaks }}"*) exit 1;; esac; echo fine'}
    project.matrix(stack="./acme.yaml", axes={"breaks": ["2.0", "3.0", "4.0"]}, checks=[card])
    plug_in(engine, "1.0")
    old, target, live = (cell["manifest"] for cell in project("render")["cells"])
    for manifest, channel in ((old, "prod"), (target, "prod"), (live, "prod"), (live, "next")):
        project("promote", manifest, f"{repository}:{channel}")

    plug_in(engine, "3.0")
    fresh = new_project(None, "fresh")
    on_the_card = ["--engine", engine.url, "--check=card"]
    reply = fresh("test", "--live", repository, *on_the_card, "--junit", "all.xml", code=1)
    assert [(one["manifest"], one["refs"], one["result"]) for one in reply["environments"]] == [
        (live, [f"{repository}:next", f"{repository}:prod"], "passed"),
        (target, [f"{repository}:prod~1"], "failed"),
    ]
    assert [one["hosts"][0]["driver"] for one in reply["environments"]] == ["3.0", "3.0"]
    suites = ElementTree.parse(fresh.folder / "all.xml").getroot()
    assert [(target[:12] in suite.get("name"), suite.get("failures")) for suite in suites] == [(0, "0"), (1, "1")]
    assert standings(fresh("list", repository, "--live"))["breaks3.0"][0] == "mixed"

    # What stops one environment, or one engine, stops no other.
    (unfit,) = Team(new_project, registry).environments("unfit", checks=["card"])
    unfit_ref = new_project(None, "builder")("push", unfit, repository)["ref"]
    down = f"unix://{fresh.folder}/down.sock"
    text = fresh.text("test", unfit_ref, f"{repository}:prod", *on_the_card, "--engine", down, code=1)
    rows = [line.split() for line in text.splitlines() if line.startswith("train:")]
    assert [(row[1], "passed" in row, "not-run" in row) for row in rows] == [
        (unfit[:12], False, True),
        (live[:12], True, False),
        (live[:12], False, True),
    ]
    assert "has no Python" in text and text.endswith("0 of 2 environments passed.\n")

    tested = len(fresh("show", live)["evidence"])
    assert "names no manifest" in fresh.error("test", live, "mistyped", *on_the_card, code=2)
    assert "needs a cluster" in fresh.error("test", live, target, *on_the_card, "--each-node", code=2)
    assert "nothing to test" in fresh.error("test", code=2)
    assert len(fresh("show", live)["evidence"]) == tested
    assert fresh("test", live, *on_the_card).keys() - reply.keys() == {"manifest", "checks", "hosts"}


VERSIONS = ["1", "1.0", "1.00", "1.0~rc1", "1.0~~", "1.0a", "1.0+b1", "1.0.1", "1.a", "1.10", "1.9", "1.0A"]


def test_versions_are_ordered_as_dpkg_does():
    pairs = list(itertools.permutations(VERSIONS, 2))
    script = "".join(f"dpkg --compare-versions {left} lt {right}; echo $?\n" for left, right in pairs)
    is_earlier = [code == "0" for code in subprocess.check_output(["sh", "-c", script], text=True).split()]
    assert [dpkg_order(*pair) < 0 for pair in pairs] == is_earlier


def test_versions_are_ordered_as_rpm_does():
    pairs = list(itertools.permutations([*VERSIONS, "1_0", "1.0^git1"], 2))
    macros = " ".join(f'%{{lua: print(rpm.vercmp("{left}", "{right}"))}}' for left, right in pairs)
    outcomes = subprocess.check_output(["rpm", "--eval", macros], text=True).split()
    assert [rpm_order(*pair) for pair in pairs] == list(map(int, outcomes))


def test_gc_leaves_the_images_of_what_this_home_has_only_listed(project, new_project, engine, registry):
    project.matrix()
    cell = project.cell("--push", f"{registry.host}/train")
    reader = new_project(engine, "reader")
    reader("list", f"{registry.host}/train")
    assert reader("gc")["images"] == []
    reader("test", cell["ref"])
    assert cell["image"] in reader("gc", "--dry-run")["images"]
