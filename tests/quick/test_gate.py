"""Which evidence lets an environment through."""

import hashlib
import json

import pytest

from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.gate import Target, failed_drivers, judge, proven_drivers
from envbuild.model.manifest import Annotations, CheckDefinition, Inventory, Manifest
from envbuild.model.proving import RunOptions
from envbuild.workflows.releasing.gating import Gate
from tests.rig import vendors
from tests.rig.engine import free_port
from tests.rig.homes import add_environment, add_result


def manifest(model=None):
    checks = [
        CheckDefinition(name="pins", timeout=1),
        CheckDefinition(name="matmul", timeout=1, model=model),
        CheckDefinition(name="p2p", timeout=1, optional=True),
    ]
    annotations = Annotations(created="", envbuild="")
    empty = {"layers": [], "config": {}, "inventory": Inventory(), "run": RunOptions()}
    return Manifest(name="train", cell="c", platform="linux/amd64", checks=checks, annotations=annotations, **empty)


def run(status, check="matmul", *, host="gpu1", driver="3.3.5", model="S5000", runtime="mt", time="12:00", old=None):
    results = [Result(name=check, status=status, detail="", data={"old": old} if old else {})]
    if check == "matmul":
        results.append(Result(name="pins", status="passed", detail=""))
    where = Host(name=host, driver=driver, model=model, runtime=runtime)
    return Evidence(manifest="0" * 64, time=time, host=where, checks=results)


def in_turn(*runs):
    """Each has seen those before it."""
    evidence = []
    for one in runs:
        evidence.append(one.after(evidence))
    return evidence


def passes(evidence, model=None, **target):
    forwards, backwards = (judge(manifest(model), order, Target(**target)) for order in (evidence, evidence[::-1]))
    assert forwards.passes == backwards.passes
    return forwards.passes


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([], False),
        ([run("passed")], True),
        ([run("not-run")], False),
        ([run("passed"), run("not-run"), run("not-run", "p2p")], True),
        ([run("passed"), run("failed")], False),
        ([run("failed"), run("passed")], True),
        ([run("failed"), run("not-run")], False),
        ([run("failed", time="1"), run("passed"), run("failed", time="2")], False),
        ([run("failed", time="1"), run("failed", time="2"), run("passed")], True),
        ([run("passed"), run("failed", "p2p"), run("passed", time="13:00")], False),
        ([run("failed", driver=None, model=None), run("passed")], True),
    ],
)
def test_on_one_host_a_retest_decides(runs, expected):
    assert passes(in_turn(*runs)) is expected


@pytest.mark.parametrize("other", [{"host": "gpu2"}, {"model": "S4000"}, {"runtime": "runc"}, {"driver": "3.3.6"}])
def test_a_pass_elsewhere_never_clears_a_failure(other):
    assert not passes(in_turn(run("failed"), run("passed", **other)), driver="3.3", is_series=True)


def test_a_failure_across_nodes_is_not_cleared_by_a_run_on_one():
    def collectives(status, **data):
        result = Result(name="collectives", status=status, detail="", data=data)
        return run(status).model_copy(update={"checks": [result]})

    failed = [run("passed"), collectives("failed", across_nodes=["gpu1", "gpu2"])]
    assert not passes(in_turn(*failed, collectives("passed")))
    assert passes(in_turn(*failed, collectives("passed", across_nodes=["gpu1", "gpu3"])))


def test_despite_sets_aside_one_host_and_its_passes_with_it():
    evidence = in_turn(run("passed"), run("failed"), run("failed", host="gpu2"), run("passed", host="gpu3"))
    assert not passes(evidence, despite=["gpu1"]) and passes(evidence, despite=["gpu1", "gpu2"])
    assert not passes(evidence[:2], despite=["gpu1"])


def test_a_failure_blocks_its_own_driver_and_one_with_no_driver_blocks_all():
    evidence = in_turn(run("passed"), run("failed", driver="3.4.0"))
    assert [passes(evidence, driver=driver) for driver in ("3.3.5", "3.4.0", "3.5", None)] == [True, *[False] * 3]
    assert not passes(in_turn(run("passed"), run("failed", host="gpu2", driver=None)), driver="3.3.5")


def test_a_failure_counts_unless_the_pass_had_seen_it_whatever_the_clocks_say():
    assert not passes(in_turn(run("passed", time="12:00"), run("failed", time="11:00")))
    assert passes(in_turn(run("failed", time="12:00"), run("passed", time="11:00")))
    assert not passes([run("failed", time="11:00"), run("passed", time="12:00")])


def test_all_checks_must_pass_on_one_kind_of_host():
    matmul = run("passed").model_copy(update={"checks": run("passed").checks[:1]})
    assert passes([matmul, run("passed", "pins", host="gpu2")])
    assert passes([matmul, run("passed", "pins", host="builder", driver=None, model=None, runtime=None)])
    assert not passes([matmul, run("passed", "pins", driver="3.4.0")])


def test_a_cell_that_names_a_card_goes_by_that_card():
    assert not passes([run("passed", model="S4000")], "S5000")
    assert passes([run("passed"), run("failed", model="S4000")], "S5000")
    assert not passes([run("passed"), run("failed", model=None)], "S5000")


def test_an_acceptance_verdict_belongs_to_its_pair():
    rejected = [run("passed"), run("failed", "accept", old="old")]
    assert not passes(in_turn(*rejected, run("passed", "accept", old="new")), replaces="old")
    assert not passes(in_turn(*rejected, run("passed", "accept", old="new")))
    assert passes(in_turn(*rejected, run("passed", "accept", old="old")), replaces="old")
    assert passes(in_turn(*rejected, run("passed", "accept", old="other")), replaces="other")
    assert not passes(in_turn(*rejected), replaces="other")


def test_a_typed_driver_is_a_series_and_a_reported_driver_is_exact():
    evidence = [run("passed", driver="3.3.5")]
    assert passes(evidence, driver="3.3", is_series=True)
    assert not passes(evidence, driver="3.3")
    assert not passes([run("passed", driver="3.30.1")], driver="3.3", is_series=True)


def test_the_verdict_says_what_became_of_each_failure():
    evidence = [run("failed"), run("failed", host="gpu2"), run("failed", host="gpu3", driver="3.4.0")]
    verdict = judge(manifest(), evidence, Target("3.3.5", despite=["gpu2"]))
    assert [failure.host.name for failure in verdict.blocking] == ["gpu1"]
    assert [failure.host.name for failure in verdict.waived] == ["gpu2"]
    assert [failure.host.name for failure in verdict.elsewhere] == ["gpu3"]


def test_not_run_lists_the_required_checks_that_neither_passed_nor_failed():
    def not_run(*evidence):
        return [check.name for check in judge(manifest(), evidence, Target()).not_run]

    assert not_run() == ["pins", "matmul"]
    assert not_run(run("not-run")) == ["matmul"]
    assert not_run(run("failed")) == []


def test_each_driver_is_proven_or_failed_by_its_own_runs():
    evidence = in_turn(run("passed"), run("failed", driver="3.4.0"), run("not-run", driver="3.5.0"))
    assert (proven_drivers(manifest(), evidence), failed_drivers(manifest(), evidence)) == (["3.3.5"], ["3.4.0"])
    evidence = in_turn(*evidence, run("passed", driver="3.4.0"))
    assert (proven_drivers(manifest(), evidence), failed_drivers(manifest(), evidence)) == (["3.3.5", "3.4.0"], [])


def test_failed_passed_and_never_tested_read_differently(project):
    tested, untested = (add_environment(project.home, name, checks=["matmul"]) for name in ("tested", "untested"))
    add_result(project.home, tested, "passed", "gpu1", "3.3.5")
    add_result(project.home, tested, "failed", "gpu2", "3.4.0")
    first, second = project("list")["manifests"]
    assert (first["standing"], first["drivers"], first["failed_drivers"]) == ("mixed", ["3.3.5"], ["3.4.0"])
    assert (first["failures"][0]["host"], second["standing"]) == ("gpu2", "unproven")
    listed = project.text("list")
    assert "passed on 3.3.5; failed on 3.4.0" in listed and "never tested" in listed
    changes = {one["name"]: one["new"] for one in project("diff", untested, tested)["changes"]}
    assert (changes["passed on"], changes["failed on"]) == ("3.3.5", "3.4.0")

    def refusal(*flags):
        return project.error("promote", tested, project.channel, "--dry-run", *flags)

    assert "matmul failed on gpu2 (driver 3.4.0)" in refusal("--driver=3.4.0")
    assert "never tested" in refusal("--driver=3.5") and "never tested" not in refusal("--driver=3.4.0")
    assert "--despite gpu2" in refusal() and "--driver 3.3.5" in refusal()


def test_the_way_to_clear_a_failure_across_nodes_is_to_run_across_them():
    failed = run("failed", "p2p")
    failed.checks[0].data["across_nodes"] = ["gpu1", "gpu2"]
    assert "on gpu1 together" in Gate(manifest(), [failed], Target()).refusal().hint


def test_this_machines_driver_is_not_taken_for_a_remote_engines(project):
    manifest_id = add_environment(project.home, "a", checks=["matmul"], stack="musa")
    add_result(project.home, manifest_id, "passed", "gpu1", "3.3.5")
    project.write("bin/mthreads-gmi", vendors.printing(vendors.gmi_json("9.9.9"))).chmod(0o755)
    project.env["PATH"] += f":{project.folder}/bin"
    assert "driver 9.9.9" in project.error("promote", manifest_id, project.channel)

    endpoints = {"Endpoints": {"docker": {"Host": f"tcp://127.0.0.1:{free_port()}"}}}
    project.write(f"docker/contexts/meta/{hashlib.sha256(b'far').hexdigest()}/meta.json", json.dumps(endpoints))
    del project.env["DOCKER_HOST"]
    project.env |= {"DOCKER_CONFIG": str(project.folder / "docker"), "DOCKER_CONTEXT": "far"}
    assert "No answer from the engine at tcp" in project.error("promote", manifest_id, project.channel, code=3)


def test_despite_is_offered_only_where_it_would_let_the_environment_through():
    failed = run("failed", host="gpu2")
    assert "--despite gpu2" in Gate(manifest(), [run("passed"), failed], Target()).refusal().hint
    hint = Gate(manifest(), [failed], Target()).refusal().hint
    assert "--despite" not in hint and "--force" in hint


def test_a_waived_check_is_not_said_to_have_never_run():
    waived = Gate(manifest(), [run("failed", host="gpu2")], Target(despite=["gpu2"]))
    assert waived.failures() == ["matmul has not passed on any other host"]
