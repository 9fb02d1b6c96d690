"""The commands, as a user gives them, on every kind of runner: a machine with no Docker, and an image in a registry."""

import signal

import pytest

from envbuild.runners.kinds import KINDS
from tests.rig.engine import wait_until
from tests.rig.project import Project, check, statuses
from tests.rig.sites import with_cards
from tests.rig.vendors import plug_in_musa

STOCK = dict.fromkeys(["pins", "toolchain", "import", "matmul", "train-step"], "passed")
TOO_FEW_NODES = {"kubernetes": "anti-affinity", "slurm": "PartitionNodeLimit"}
WORKLOAD = """python -c 'import json, os; assert os.environ["RIG_CARDS"]
print(json.dumps({"samples": 100, "seconds": 1, "loss": 1.0}))'"""


# A kind's tests run together. Kubernetes is last, since its cluster stays up until this file's end.
@pytest.fixture(scope="module", params=sorted(["docker", *KINDS], key=lambda kind: kind == "kubernetes"))
def kind(request):
    return request.param


@pytest.fixture
def site(kind, request):
    yield from with_cards(request.getfixturevalue(f"{kind}_site"))


@pytest.fixture
def user(kind, site, real):
    """One home for each kind, so that the image is brought over once."""
    project = Project(real["folder"] / f"user-of-{kind}")
    project.env |= site.env
    # Each run would inflate torch again from a compressed SIF. test_apptainer.py uses the default compression.
    project.env["APPTAINER_MKSQUASHFS_ARGS"] = "-noI -noD -noF -noX -no-duplicates"
    return project


def test_a_sound_image_passes(user, site, pushed):
    reply = user("test", pushed.ref, "--engine", site.address)
    assert statuses(reply) == STOCK
    assert check(reply, "matmul")["detail"].endswith(" on musa:0")
    (host,) = reply["hosts"]
    assert (host["driver"], host["devices"], host["result"]) == ("3.3.5-server", ["MTT S5000"], "passed")
    assert user("show", pushed.ref)["evidence"][-1]["host"] == host["host"]


@pytest.mark.parametrize(
    ("fault", "failing", "said"),
    [
        ("wrong-product", "matmul", "relative error 5.0e-02"),
        ("nan-gradients", "train-step", "gradients hold NaN"),
        ("crash", "matmul", "killed by signal 6"),
    ],
)
def test_each_fault_fails_its_own_check(user, site, pushed, fault, failing, said):
    plug_in_musa(site, fault=fault)
    reply = user("test", pushed.ref, "--engine", site.address, code=1)
    assert statuses(reply) == STOCK | {failing: "failed"}
    assert said in check(reply, failing)["detail"]


def test_a_failed_import_is_diagnosed(user, site, pushed):
    plug_in_musa(site, fault="load:libmusa.so.1.0: undefined symbol: PVRSRVGetDevInfo")
    result = check(user("test", pushed.ref, "--engine", site.address, "--check=import", code=1), "import")
    assert "does not fit the host's driver" in result["cause"]


@pytest.fixture(scope="module")
def hanging(pushed):
    checks = [{"name": "hang", "run": "sleep 600", "timeout": 2}, {"name": "next", "run": "echo ok"}]
    return pushed.variant(checks=checks)


def test_a_hang_is_ended_and_the_next_check_still_runs(user, site, hanging):
    reply = user("test", hanging, "--engine", site.address, "--check=hang", "--check=next", code=1)
    assert statuses(reply) == {"hang": "failed", "next": "passed"}
    assert "within 2 s" in check(reply, "hang")["detail"]


def test_ctrl_c_leaves_nothing_behind(user, site, hanging):
    process = user.start("test", hanging, "--engine", site.address, "--check=hang", "--timeout=600")
    wait_until(site.running, "the check to start", 600)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    wait_until(lambda: not site.leftovers(), "the job to go")


def test_with_no_card_the_checks_that_need_one_are_not_run(user, site, pushed):
    site.unplug()
    reply = user("test", pushed.ref, "--engine", site.address, code=3)
    assert statuses(reply) == STOCK | dict.fromkeys(["import", "matmul", "train-step"], "not-run")


def test_run_gives_the_command_its_card_its_words_and_its_exit_code(user, site, pushed):
    words = "a 'b' $(HOME) $$c `d`"
    script = 'mthreads-gmi | grep -c S5000; echo "$WORD"; echo "$0"; exit 7'
    arguments = ["run", pushed.ref, "--engine", site.address, "-e", f"WORD={words}", "--network=none"]
    assert user.text(*arguments, "--", "sh", "-c", script, words, code=7).splitlines() == ["1", words, words]


def test_accept_compares_two_environments(user, site, pushed, hanging):
    reply = user("accept", pushed.ref, hanging, "--engine", site.address, "--run", WORKLOAD, "--rounds=3")
    assert reply["verdict"] == "accepted"


def test_a_cluster_runs_collectives_across_nodes_and_finds_the_faulty_one(user, site, pushed, kind):
    if kind not in TOO_FEW_NODES:
        assert "--nodes" in user.error("test", pushed.ref, "--engine", site.address, "--nodes=2", code=2)
        return
    across = ("test", pushed.over_gloo(), "--engine", site.address, "--check=collectives")
    result = check(user(*across, "--nodes=2"), "collectives")
    assert "2 ranks over gloo" in result["detail"]
    assert sorted(result["data"]["across_nodes"]) == ["n1", "n2"]
    assert sorted(record["host"] for record in user("show", across[1])["evidence"][-2:]) == ["n1", "n2"]
    assert TOO_FEW_NODES[kind] in user.error(*across, "--nodes=3", code=3)

    plug_in_musa(site.nodes["n2"], fault="wrong-product")
    reply = user("test", pushed.ref, "--engine", site.address, "--each-node", "--check=matmul", code=1)
    assert {host["node"]: host["result"] for host in reply["hosts"]} == {"n1": "passed", "n2": "failed"}


def test_bisect_finds_the_culprit_and_leaves_no_trial_or_evidence(user, site, upgrades, two_changes):
    tags = upgrades.tags()
    reply = user("bisect", *two_changes, "--engine", site.address, "--check=versions")
    assert reply["culprits"] == [{"kind": "package", "name": "lib", "old": "1", "new": "2"}]
    assert (reply["pins"], reply["pins_tested"], reply["warnings"]) == (["lib==1", "app==2"], True, [])
    assert upgrades.tags() == tags and not user("show", two_changes[1])["evidence"]
